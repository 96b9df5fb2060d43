import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Box, Grid

sides = st.integers(1, 60)


@given(sides, sides, sides, sides)
def test_patches_cover_every_pixel_once_and_windows_hold_them(width, height, across, down):
    grid = Grid(width, height, across, down)
    whole, covered = Box(0, 0, width, height), np.zeros((height, width), int)
    for row, column in np.ndindex(grid.shape):
        box, window = (
            grid.box(column * across, row * down),
            grid.window(column * across, row * down),
        )
        covered[box.slices(whole)] += 1
        assert window.size == (across, down)
        assert window.intersection(box) == box
        assert window.intersection(whole).size == (min(across, width), min(down, height))
    assert (covered == 1).all()


def test_a_patch_covers_the_same_tissue_at_any_resolution():
    assert Grid.at_scale((5000, 3000), (0.25, 0.25), 512) == Grid(5000, 3000, 512, 512)
    assert Grid.at_scale((5000, 3000), (0.5, 0.125), 512) == Grid(5000, 3000, 256, 1024)

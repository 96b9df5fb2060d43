import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Grid
from qcnet.imaging.heatmap import EXCLUDED, UNJUDGED, cell_side, heatmap, patch_colours
from qcnet.imaging.overlay import colour

grids = st.builds(Grid, *[st.integers(1, 30_000)] * 2, *[st.integers(16, 2000)] * 2)


@given(grids, st.floats(0, 0.999), st.floats(0, 0.999), st.booleans())
def test_a_patch_is_painted_within_a_pixel_of_its_place(grid, across, down, sized):
    box = grid.box(int(across * grid.width), int(down * grid.height))
    size = (grid.width // 15 + 1, grid.height // 15 + 1) if sized else None
    pixels = heatmap(grid, np.array([box[:2]]), np.array([[1, 2, 3]], np.uint8), size)
    steps = np.divide((grid.patch_width, grid.patch_height), cell_side(grid))
    if size:
        assert pixels.shape[1::-1] == size
        steps = np.divide((grid.width, grid.height), size)
    rows, columns = np.nonzero(pixels[..., 3])
    if len(rows):
        found = [[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]
        assert np.abs(found - np.reshape(box.corners, (2, 2)) / steps).max() < 1
        assert (pixels[rows, columns] == (1, 2, 3, 255)).all()
    else:
        assert sized and min(box.size) < 15


def test_every_state_of_every_class_has_its_own_shade():
    classes = np.arange(8)
    sure, pale = (patch_colours(classes, 8, uncertain) for uncertain in (False, True))
    dark = patch_colours(classes, 8, uncertain=True, rejected=True)
    assert sure.tolist() == [list(colour(index)) for index in classes]
    assert len({*map(tuple, np.concatenate([sure, pale, dark])), UNJUDGED, EXCLUDED}) == 26
    others = patch_colours(np.array([-1, 9, 10]), 8, uncertain=True, rejected=True)
    assert list(map(tuple, others)) == [UNJUDGED, EXCLUDED, EXCLUDED]

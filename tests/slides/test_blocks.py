import numpy as np
import pytest
import tifffile

from qcnet.core.geometry import Grid
from qcnet.core.records import Status
from qcnet.formats.pyramid import write_pyramid
from qcnet.slides.blocks import read_windows
from qcnet.slides.reader import Slide


def noise(path):
    write_pyramid(path, np.random.default_rng(0).integers(255, size=(512, 768, 3), dtype="u1"), 0.5)
    return path


def windows(side):
    grid = Grid(768, 512, side, side)
    return [grid.window(x, y) for y in range(0, 512, side) for x in range(0, 768, side)]


@pytest.mark.parametrize(("side", "size"), [(64, 16), (65, 16), (50, 16), (70, 80), (900, 64)])
def test_windows_read_together_equal_windows_read_alone(tmp_path, side, size):
    slide = Slide(noise(tmp_path / "s.tif"))
    status, pixels = read_windows(slide, windows(side), (size, size))
    assert (status == Status.OK).all()
    assert np.array_equal(pixels, [slide.read(window, (size, size)) for window in windows(side)])


def test_damage_costs_only_the_windows_that_touch_it(tmp_path):
    path = noise(tmp_path / "s.tif")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    status, _ = read_windows(Slide(path), windows(256), (256, 256))
    assert status.tolist() == [Status.OK, Status.UNREADABLE, *[Status.OK] * 4]

import numpy as np
import pytest
import tifffile
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Grid
from qcnet.slides.class_mask import tile_classes
from qcnet.slides.reader import Slide

GRID = Grid(112, 64, 32, 32)


@pytest.fixture
def slide(tmp_path):
    Image.new("RGB", (112, 64)).save(tmp_path / "slide.png")
    return Slide(tmp_path / "slide.png", mpp=1)


@pytest.mark.parametrize(("name", "step"), [("m.png", 1), ("m.png", 4), ("m.tif", 1), ("p.png", 1)])
def test_a_tile_takes_the_commonest_class_if_most_of_it_is_annotated(slide, tmp_path, name, step):
    mask = np.full((64, 112), 2, np.uint8)
    mask[:32, :44] = 0  # all of one tile, and 12 of the next one's 32 columns
    mask[32:, 100:] = 1  # most of a clipped tile
    if name != "p.png":
        mask[32:, :44] = 255
    image = Image.fromarray(mask[::step, ::step])
    if name == "p.png":  # with black for the commonest class
        image.putpalette([0, 255, 0, 255, 0, 0, 0, 0, 0])
    image.save(tmp_path / name)
    corner = 2 if name == "p.png" else -1
    expected = [[0, 2, 2, 2], [corner, 2, 2, 1]]
    assert tile_classes(tmp_path / name, slide, GRID, 3).tolist() == expected


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.full((64, 112), 3, np.uint8), "holds the value 3, but there are 3 classes"),
        (np.zeros((64, 112, 3), np.uint8), "one channel"),
        (np.zeros((112, 64), np.uint8), "wrong shape"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(slide, tmp_path, mask, message):
    tifffile.imwrite(tmp_path / "m.tif", mask)
    with pytest.raises(SlideError, match=message):
        tile_classes(tmp_path / "m.tif", slide, GRID, 3)

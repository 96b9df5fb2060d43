import numpy as np
import openslide
import pytest
import tifffile

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box
from qcnet.formats.pyramid import write_pyramid
from qcnet.slides.jpeg_tiles import JpegTiles
from qcnet.slides.reader import Slide


@pytest.fixture
def path(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (600, 900, 3), np.uint8)
    write_pyramid(tmp_path / "slide.tif", pixels, 0.25, jpeg_quality=80)
    return tmp_path / "slide.tif"


def assert_reads_as_openslide(path):
    handle = openslide.OpenSlide(path)
    tiles, (width, height) = JpegTiles.of(path, handle), handle.dimensions
    for box in Box(0, 0, width, height), Box(251, 233, 300, 41), Box(width - 1, height - 1, 1, 1):
        expected = np.asarray(handle.read_region((box.x, box.y), 0, box.size))[..., :3]
        assert np.array_equal(tiles.read(box), expected)
    assert tiles.read(Box(-1, 0, 8, 8)) is None


def test_a_generic_pyramid_has_the_pixels_that_openslide_gives(path):
    assert_reads_as_openslide(path)


def test_an_aperio_slide_has_the_pixels_that_openslide_gives(real_data):
    assert_reads_as_openslide(real_data / "slides/CMU-1-Small-Region.svs")


@pytest.mark.parametrize("richest", [False, True])
def test_a_tile_that_ends_early_is_damage_and_not_grey(path, richest):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        order = [each for each in np.argsort(page.databytecounts) if each in (0, 1, 2, 4, 5, 6)]
        index, other = (order[-1], order[0]) if richest else (order[0], order[-1])
        middle = page.dataoffsets[index] + page.databytecounts[index] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd9")
    slide = Slide(path)
    assert slide.read(Box(other % 4 * 256, other // 4 * 256, 256, 256)).std() > 10
    with pytest.raises(UnreadableRegionError):
        slide.read(Box(index % 4 * 256, index // 4 * 256, 256, 256))

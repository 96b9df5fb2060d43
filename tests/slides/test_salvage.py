import numpy as np
import pytest
import tifffile

from qcnet.core.geometry import Box
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage

NOISE = np.random.default_rng(0).integers(0, 200, (500, 700, 3), np.uint8)


def damaged(path, base=None, **options):
    """A slide whose last level is noise, with its tile from (128, 128) to (256, 256) spoilt."""
    with tifffile.TiffWriter(path, **options) as tiff:
        for kind, level in enumerate([NOISE] if base is None else [base, NOISE]):
            tiff.write(level, tile=(128, 128), compression="zlib", subfiletype=kind)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[-1].dataoffsets[7]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    return Slide(path, mpp=0.5)


@pytest.mark.parametrize("ome", [False, True])
@pytest.mark.parametrize("box", [Box(0, 0, 700, 500), Box(-20, 100, 171, 33)])
def test_only_the_damaged_tile_is_blank(tmp_path, ome, box):
    rgb, lost = read_around_damage(damaged(tmp_path / "a.tif", ome=ome), box, box.size)
    expected = np.pad(NOISE, ((0, 0), (20, 0), (0, 0)), constant_values=255)
    expected[128:256, 148:276] = 255
    assert np.array_equal(rgb, expected[box.slices(Box(-20, 0, 0, 0))])
    assert np.array_equal(lost[:, 20:], rgb[:, 20:, 0] == 255) and not lost[:, :20].any()


def test_so_it_is_on_an_inexact_level(tmp_path):
    slide = damaged(tmp_path / "a.tif", np.zeros((1003, 1403, 3), np.uint8))
    rgb, lost = read_around_damage(slide, slide.box, (700, 500))
    assert lost[130:254, 130:254].all() and lost.sum() <= 130**2
    assert (rgb[~lost].min(axis=1) > 250).mean() < 0.01

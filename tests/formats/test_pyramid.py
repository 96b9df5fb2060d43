import numpy as np
import openslide
import pytest

from qcnet.core.errors import QcnetError
from qcnet.formats.pyramid import write_pyramid


@pytest.mark.parametrize("channels", [3, 4])
def test_openslide_reads_back_every_pixel_level_and_resolution(tmp_path, channels):
    pixels = np.random.default_rng(0).integers(256, size=(301, 700, channels), dtype=np.uint8)
    if channels == 4:
        pixels[..., 3] = 255
        pixels[:50] = 0
    write_pyramid(tmp_path / "a.tif", pixels, (0.5, 0.25))
    with openslide.OpenSlide(tmp_path / "a.tif") as slide:
        assert slide.level_dimensions == ((700, 301), (350, 151), (175, 76))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.5)
        assert float(slide.properties["openslide.mpp-y"]) == pytest.approx(0.25)
        found = np.asarray(slide.read_region((0, 0), 0, (700, 301)))
    assert np.array_equal(found[..., :channels], pixels)


def test_jpeg_tiles_keep_their_colours(tmp_path):
    write_pyramid(tmp_path / "a.tif", np.full((40, 60, 3), (200, 90, 150), np.uint8), 1, 90)
    with openslide.OpenSlide(tmp_path / "a.tif") as slide:
        found = slide.read_region((10, 10), 0, (1, 1)).getpixel((0, 0))
    assert found == pytest.approx((200, 90, 150, 255), abs=3)


def test_transparency_is_never_dropped_silently(tmp_path):
    with pytest.raises(QcnetError, match="transparency"):
        write_pyramid(tmp_path / "a.tif", np.zeros((8, 8, 4), np.uint8), 1, 90)
    assert not list(tmp_path.iterdir())

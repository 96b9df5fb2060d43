import numpy as np
import pytest

from qcnet.formats.pyramid import write_pyramid
from qcnet.slides.reader import Slide
from qcnet.slides.scale import resolution_doubt

EVERYWHERE = np.mgrid[:2048:256, :2048:256].reshape(2, -1).T


@pytest.mark.parametrize("size", [(1, 1), (3, 300), (300, 300)])
def test_without_nuclei_there_is_no_doubt(tmp_path, size):
    write_pyramid(tmp_path / "a.tif", np.full((*size, 3), (230, 160, 200), np.uint8), 0.25)
    for corners in EVERYWHERE[:1], EVERYWHERE[:0]:
        assert resolution_doubt(Slide(tmp_path / "a.tif"), corners) is None


@pytest.mark.parametrize(
    ("mpp", "look"), [(None, None), (0.25, "small"), (1.0, "large"), (25_400 / 9600, "large")]
)
def test_a_real_slide_is_doubted_at_any_resolution_but_its_own(real_data, mpp, look):
    doubt = resolution_doubt(Slide(real_data / "slides/CMU-1-Small-Region.svs", mpp), EVERYWHERE)
    assert f"too {look}" in doubt if look else doubt is None

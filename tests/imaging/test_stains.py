import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import arrays

from qcnet.imaging.resize import resize_mask
from qcnet.imaging.stains import EOSIN, HAEMATOXYLIN, concentrations, restain


@given(arrays(np.uint8, (5, 7, 3)))
def test_no_jitter_is_the_identity(rgb):
    assert np.array_equal(restain(rgb, (1, 1), (0, 0)), rgb)


def test_restaining_follows_beer_and_lambert():
    def stained(haematoxylin, eosin):
        light = 256 * np.exp(-haematoxylin * HAEMATOXYLIN - eosin * EOSIN) - 1
        return np.full((2, 2, 3), light.round(), np.uint8)

    assert np.allclose(concentrations(stained(0.8, 0.3))[0, 0], (0.8, 0.3, 0), atol=0.02)
    changed = restain(stained(0.8, 0.3), scale=(1.25, 1), shift=(0, 0.1))
    assert np.abs(changed.astype(int) - stained(1.0, 0.4)).max() <= 1


def test_halving_a_mask_keeps_its_share():
    y, x = np.mgrid[:512, :512]
    mask = (x % 37 - 18) ** 2 + (y % 41 - 20) ** 2 < 60
    assert abs(resize_mask(mask, (256, 256)).mean() / mask.mean() - 1) < 0.01

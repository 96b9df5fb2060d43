import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.color import rgb2hed
from skimage.filters import threshold_otsu

from qcnet.imaging.stains import concentrations
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.metrics import dice


def test_a_seed_fixes_the_picture():
    first, again, other = (draw_tissue((200, 120), 0.5, seed) for seed in (1, 1, 2))
    assert np.array_equal(first[0], again[0]) and np.array_equal(first[1], again[1])
    assert not np.array_equal(first[0], other[0])


def test_labels_lie_on_haematoxylin_and_glass_surrounds_the_tissue():
    rgb, labels = draw_tissue((640, 480), 0.5)
    haematoxylin = rgb2hed(rgb)[..., 0]
    assert haematoxylin[labels > 0].mean() > 2 * haematoxylin[labels == 0].mean()
    assert rgb[:20, :20].min() > 235 and not labels[:20, :20].any()


def test_nuclei_keep_their_size_in_microns():
    for mpp in (0.25, 0.5, 1.0):
        _, labels = draw_tissue((round(200 / mpp), round(150 / mpp)), mpp, glass=False)
        assert 20 < np.median(np.bincount(labels.ravel())[1:]) * mpp**2 < 90


def test_neither_threshold_wins_everywhere():
    rgb, labels = draw_tissue((1024, 768), 0.5)
    light = np.exp(-concentrations(rgb)[..., 0])
    level = threshold_otsu(light[rgb.min(axis=2) < 220])
    boxes = [
        np.s_[y : y + 128, x : x + 128] for y in range(0, 768, 128) for x in range(0, 1024, 128)
    ]
    low, high = (
        np.array([dice(light[box] <= gain * level, labels[box] > 0) for box in boxes])
        for gain in (0.7, 1.0)
    )
    assert (low > high + 0.05).mean() > 0.15 and (high > low + 0.05).mean() > 0.15


@settings(max_examples=20)
@given(st.integers(1, 90), st.integers(1, 90), st.floats(0.1, 4), st.integers(0, 99))
def test_any_size_and_scale_can_be_drawn(width, height, mpp, seed):
    rgb, labels = draw_tissue((width, height), mpp, seed)
    assert rgb.shape == (height, width, 3) and labels.shape == (height, width)

import numpy as np

from qcnet.imaging.synthetic import draw_tissue
from qcnet.imaging.variation import Staining, recorded, refocused, restained

RGB, LABELS = draw_tissue((200, 160), 0.5, seed=3, glass=False)
TRUTH = LABELS > 0


def test_colours_vary_widely_while_nuclei_stay_darker():
    rng, staining = np.random.default_rng(0), Staining.of(RGB, TRUTH)
    images = [recorded(refocused(restained(RGB, staining, rng), rng), rng) for _ in range(40)]
    assert np.ptp([image.mean() for image in images]) > 50
    assert all(image[TRUTH, 0].mean() < image[~TRUTH, 0].mean() for image in images)


def test_a_dim_photograph_is_restained_like_a_bright_scan():
    bright, dim = (
        restained(image, Staining.of(image, TRUTH), np.random.default_rng(1)).astype(int)
        for image in (RGB, RGB // 2)
    )
    assert np.abs(bright - dim).mean() < 12

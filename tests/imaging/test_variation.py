import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.imaging.synthetic import draw_tissue
from qcnet.imaging.variation import reframed, rescanned, restained
from qcnet.nuclei.metrics import dice

RGB, LABELS = draw_tissue((200, 160), 0.5, seed=3, glass=False)
TRUTH = LABELS > 0


@given(st.integers(0, 1000))
def test_reframing_moves_the_image_and_its_nuclei_together(seed):
    painted = np.dstack([TRUTH * np.uint8(255)] * 3)
    rgb, truth = reframed(painted, TRUTH, 64, np.random.default_rng(seed))
    assert truth.shape == (64, 64) and dice(rgb[..., 0] > 127, truth) > 0.99


def test_colours_vary_widely_while_nuclei_stay_darker():
    rng = np.random.default_rng(0)
    images = [rescanned(restained(RGB, TRUTH, 0.5, rng), 0.5, rng) for _ in range(40)]
    assert np.ptp([image.mean() for image in images]) > 50
    assert all(image[TRUTH, 0].mean() < image[~TRUTH, 0].mean() for image in images)

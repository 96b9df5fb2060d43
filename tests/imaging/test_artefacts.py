import numpy as np
import pytest

from qcnet.imaging.artefacts import CAUSES, with_artefact
from qcnet.imaging.synthetic import draw_tissue

RGB = draw_tissue((96, 96), 0.5, seed=3, glass=False)[0]


@pytest.mark.parametrize("cause", CAUSES)
def test_an_artefact_changes_the_image_where_it_is_marked(cause):
    drawn = [with_artefact(RGB, RGB[::-1], cause, np.random.default_rng(n)) for n in range(12)]
    images, where = map(np.array, zip(*drawn, strict=True))
    change = np.abs(images.astype(int) - RGB).max(3)
    assert where.min() >= 0 and where.max() <= 1 and change[where > 0.5].mean() > 15
    if cause not in ("stripe", "stain"):  # which cover everything
        assert np.median(change[where == 0]) == 0

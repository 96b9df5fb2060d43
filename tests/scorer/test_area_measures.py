import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays

from qcnet.nuclei.metrics import dice
from qcnet.scorer.area_measures import MEASURES, belief, expected_dice, measures

masks = arrays(bool, (12, 10))


def certain(truth):
    return torch.from_numpy(np.where(truth, 30.0, -30.0))[None].float()


@given(masks.filter(np.any), masks)
def test_with_certain_nuclei_the_estimate_is_the_dice(mask, truth):
    found = expected_dice(belief(certain(truth)), torch.from_numpy(mask)[None].float())
    assert found.item() == pytest.approx(dice(mask, truth), abs=1e-5)


def test_an_empty_mask_is_right_only_where_there_is_no_nucleus():
    logits = torch.full((2, 256, 256), -3.0)
    logits[1, :12, :12] = 3
    assert expected_dice(belief(logits), torch.zeros(2, 256, 256)).tolist() == pytest.approx(
        [1, 0], abs=0.01
    )


@given(masks, masks)
def test_measures_are_finite_and_ignore_mirroring(mask, truth):
    image = torch.randn(1, 3, 12, 10, generator=torch.Generator().manual_seed(0))
    maps = image, torch.from_numpy(mask)[None].float(), certain(truth)
    found = measures(*maps)
    assert found.shape == (1, MEASURES) and found.isfinite().all()
    assert torch.allclose(found, measures(*(each.flip(-1) for each in maps)), atol=1e-5)

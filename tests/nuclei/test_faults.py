import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.faults import FAULTS, random_candidate, thresholded
from qcnet.nuclei.metrics import dice

MPP = 0.25
RGB, LABELS = draw_tissue((320, 256), MPP, seed=3, glass=False)
TRUTH = LABELS > 0


def made(kind, severity=0.5):
    return FAULTS[kind](LABELS, MPP, severity, np.random.default_rng(0))


def pieces(mask):
    return ndimage.label(mask)[1]


@pytest.mark.parametrize("kind", sorted(FAULTS.keys() - {"empty"}))
def test_a_more_severe_fault_agrees_less(kind):
    assert 1 > dice(made(kind, 0.2), TRUTH) > dice(made(kind, 1.0), TRUTH)


@pytest.mark.parametrize("kind", ["missed", "split", "shrunk", "empty"])
def test_faults_that_only_remove(kind):
    assert not (made(kind) & ~TRUTH).any()


@pytest.mark.parametrize("kind", ["spurious", "merged", "grown"])
def test_faults_that_only_add(kind):
    assert made(kind)[TRUTH].all()


def test_missed_nuclei_go_whole():
    kept = ndimage.mean(made("missed"), LABELS, np.unique(LABELS[TRUTH]))
    assert set(kept) == {0, 1}


def test_splitting_and_merging_change_the_count():
    assert pieces(made("merged")) < pieces(TRUTH) < pieces(made("split"))


def test_growth_is_measured_in_microns():
    assert ndimage.distance_transform_edt(~TRUTH)[made("grown", 0.8)].max() * MPP == pytest.approx(
        2, abs=0.1
    )


def test_a_higher_gain_marks_more():
    low, high = (thresholded(RGB, MPP, gain, np.random.default_rng(0)) for gain in (0.7, 1.1))
    assert high[low].all() and 0 < low.sum() < high.sum()


def test_random_candidates_span_every_quality():
    rng = np.random.default_rng(0)
    scores = [dice(random_candidate(RGB, TRUTH, MPP, rng), TRUTH) for _ in range(100)]
    assert np.histogram(scores, bins=5, range=(0, 1))[0].min() > 0


@given(st.sampled_from(sorted(FAULTS)), st.integers(0, 1), st.floats(0, 1), st.integers(1, 20))
def test_blank_and_full_references_are_accepted(kind, label, severity, height):
    labels = np.full((height, 9), label, np.int32)
    mask = FAULTS[kind](labels, 0.5, severity, np.random.default_rng(0))
    assert mask.shape == labels.shape and mask.dtype == np.bool_

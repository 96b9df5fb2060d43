"""Runs of pixels and the metrics on them, against plain arithmetic on whole images."""

from functools import partial

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Box
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei import instance_faults as faults
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.metrics import Matching, Tally, dice
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.polygonise import polygonise
from qcnet.nuclei.verdicts import Verdict

TRUTH = draw_tissue((160, 128), 0.5, seed=3, glass=False)[1]
BOX = Box(0, 0, 160, 128)
seeds = st.integers(0, 2**31)


def spoilt(seed):
    rng, labels = np.random.default_rng(seed), TRUTH
    for fault in faults.INSTANCE_FAULTS:
        labels = fault(labels, 0.5, rng.uniform(0, 0.4), rng)
    return labels


def stack(labels):
    return np.array([labels.ravel() == each for each in np.unique(labels[labels > 0])], float)


@given(seeds)
def test_metrics_equal_their_definitions(seed):
    found = spoilt(seed)
    own, true = stack(found), stack(TRUTH)
    shared = own @ true.T
    union = own.sum(1)[:, None] + true.sum(1) - shared
    iou = shared / union
    tally = Matching.of_labels(found, TRUTH).tally()
    assert tally.pq == pytest.approx(2 * iou[iou > 0.5].sum() / (len(own) + len(true)))
    assert tally.dice == pytest.approx(dice(found > 0, TRUTH > 0))
    hit, best = iou.max(0) > 0, iou.argmax(0)
    pairs = best[hit], np.flatnonzero(hit)
    rest = true[~hit].sum() + np.delete(own, best[hit], 0).sum()
    assert tally.aji == pytest.approx(shared[pairs].sum() / (union[pairs].sum() + rest))


@given(seeds)
def test_overlapping_outlines_with_holes_share_the_pixels_whose_centres_they_share(seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(-5, 45, (12, 2))), rng.uniform(3, 9, 12))
    discs[0] = discs[0].difference(discs[0].buffer(-2))
    discs[1] = discs[1].union(shapely.box(30.2, 2.2, 36.2, 6.2))
    y, x = np.mgrid[3:33, 2:42] + 0.5
    inside = np.array([shapely.contains_xy(each, x, y).ravel() for each in discs], float)
    drawn = Footprints.of(discs, Box(2, 3, 40, 30))
    first, second, pixels = drawn.shared()
    table = np.diag(drawn.areas)
    table[first, second] = pixels
    np.testing.assert_array_equal(table, np.triu(inside @ inside.T))
    np.testing.assert_array_equal(drawn.mask().ravel(), inside.any(0))
    maps = rng.integers(256, size=(30, 40, 2), dtype=np.uint8)
    means = inside @ maps.reshape(-1, 2) / np.maximum(inside.sum(1), 1)[:, None]
    np.testing.assert_allclose(drawn.means([maps[..., 0], maps[..., 1]]), means)


def test_the_tallies_of_parts_add_up_to_the_whole():
    found, truth = (Nuclei.of(polygonise(each)) for each in (spoilt(0), TRUTH))
    matching = Matching.within(found, truth, BOX)
    left, true_left = found.centres[:, 0] < 80, truth.centres[:, 0] < 80
    parts = matching.tally(left, true_left) + matching.tally(~left, ~true_left)
    assert vars(parts) == pytest.approx(vars(Matching.of_labels(spoilt(0), TRUTH).tally()))


def test_nothing_found_is_right_only_where_there_is_nothing():
    assert Matching.within(Nuclei.of(), Nuclei.of(), BOX).tally() == Tally()
    assert Tally().pq == 1
    assert Matching.of_labels(0 * TRUTH, TRUTH).tally().pq == 0


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (faults.with_split, Verdict.SPLIT),
        (partial(faults.with_merged, gap_um=8), Verdict.MERGED),
        (faults.with_spurious, Verdict.SPURIOUS),
        (faults.with_bad_outlines, Verdict.OUTLINE),
    ],
)
def test_each_planted_fault_is_named(fault, verdict):
    named = Matching.of_labels(fault(TRUTH, 0.5, 0.7, np.random.default_rng(0)), TRUTH).verdicts
    assert np.bincount(named[named != Verdict.RIGHT]).argmax() == verdict


def test_dropped_nuclei_are_the_missed_ones():
    found = faults.with_missed(TRUTH, 0.5, 0.5, np.random.default_rng(0))
    gone = ~np.isin(np.unique(TRUTH)[1:], found)
    np.testing.assert_array_equal(Matching.of_labels(found, TRUTH).missed, gone)

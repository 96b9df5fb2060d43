import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.nuclei.fusion import fuse, greedy
from qcnet.nuclei.verdicts import Expected, Overlaps, Verdicts


def verdicts(candidate, confidence, *overlaps):
    """Overlaps are (first, second, share). The tissue holds two nuclei."""
    confidence, count = np.float32(confidence), len(candidate)
    first, second, share = np.reshape(overlaps, (-1, 3)).T
    return Verdicts(
        np.uint8(candidate),
        np.zeros((count, 2)),
        np.ones(count, np.float32),
        np.column_stack([confidence, *[(1 - confidence) / 4] * 4]),
        np.full(count, 0.8, np.float32),
        Overlaps(np.int32(first), np.int32(second), share, share),
        Expected(np.zeros((2, 2)), np.ones(2), np.zeros((2, max(candidate) + 1), bool)),
    )


@given(st.integers(0, 2**31))
def test_greedy_keeps_what_one_by_one_would(seed):
    rng = np.random.default_rng(seed)
    priority, among = rng.integers(5, size=30).astype(float), rng.random(30) < 0.8
    pairs = rng.integers(30, size=(40, 2))
    pairs, kept = pairs[pairs[:, 0] != pairs[:, 1]], np.zeros(30, bool)
    for row in np.argsort(-priority, kind="stable"):
        kept[row] = among[row] and not kept[pairs[(pairs == row).any(axis=1)]].any()
    np.testing.assert_array_equal(greedy(priority, among, *pairs.T), kept)


def test_the_likelier_version_stays_and_the_unlikely_go():
    found = verdicts([0, 1, 0, 1], [0.7, 0.9, 0.9, 0.1], (0, 1, 0.9))
    assert fuse(found).tolist() == [False, True, True, False]
    assert fuse(found, forced=found.candidate == 0).tolist() == [True, False, True, False]
    assert fuse(found, allowed=found.candidate == 1, forced=True).tolist() == [
        False,
        True,
        False,
        True,
    ]


def test_a_candidate_may_overlap_itself_a_little():
    found = verdicts([0, 0, 0, 1], [0.9, 0.8, 0.7, 0], (0, 1, 0.1), (0, 2, 0.8))
    assert fuse(found).tolist() == [True, True, False, False]


def test_a_lone_candidate_keeps_everything_unless_a_threshold_is_set():
    found = verdicts([0, 0], [0.9, 0.01], (0, 1, 0.9))
    assert fuse(found).all()
    assert fuse(found, allowed=found.confidence >= 0.5).tolist() == [True, False]


def test_a_nucleus_that_would_raise_only_its_own_candidate_s_pq_goes():
    found = verdicts([0, 1, 1], [1, 1, 0.36])
    found.expected.counts[:] = 1.5
    merged, more = (found.estimates(np.array([True, True, each])).pq[0] for each in (False, True))
    assert found.estimates(found.candidate == 1).pq[0] / 2 < 0.36 * 0.8 and more < merged
    assert fuse(found).tolist() == [True, True, False]

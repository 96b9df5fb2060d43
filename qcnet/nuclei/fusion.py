"""One set of nuclei from several candidates, each nucleus taken whole."""

import numpy as np
from numpy.typing import NDArray

from qcnet.nuclei.verdicts import Floats, Verdicts

type Flags = NDArray[np.bool_]

_OWN_OVERLAP = 0.2
"""Some segmenters let their own neighbouring outlines overlap. Beyond this share, one must go."""


def fuse(verdicts: Verdicts, allowed: Flags | bool = True, forced: Flags | bool = False) -> Flags:
    """Which nuclei to keep, for the highest expected PQ. No two candidates' outlines overlap.

    A lone candidate has nothing to be merged with, so it keeps all that it is allowed.

    Args:
        allowed: Those that may be kept.
        forced: Those of them that a person chose. They are kept however unlikely, and give way
            only to another candidate's that was chosen too.
    """
    forced = np.broadcast_to(forced & allowed, len(verdicts))
    allowed = np.full(len(verdicts), allowed)
    if verdicts.expected.missed_by.shape[1] == 1:
        return allowed
    first, second, _, share = verdicts.overlaps
    siblings = verdicts.candidate[first] == verdicts.candidate[second]
    clash = ~siblings | ((share > _OWN_OVERLAP) & ~(forced[first] & forced[second]))
    candidates = range(verdicts.expected.missed_by.shape[1])
    gains = expected_gains(verdicts, *(verdicts.candidate == each for each in candidates))
    kept = greedy(gains + 2 * forced, forced | allowed & (gains > 0), first[clash], second[clash])
    # The merged set has the higher PQ, so its least likely nuclei no longer pay.
    return kept & (forced | (expected_gains(verdicts, kept) > 0))


def expected_gains(verdicts: Verdicts, *sets: Flags) -> Floats:
    """The IoU that each is expected to add, less half the best set's PQ. Above zero, it pays."""
    pq = max(verdicts.estimates(each).pq[0] for each in sets)
    return verdicts.confidence * verdicts.iou - np.float32(pq / 2)


def greedy(
    priority: NDArray[np.floating],
    among: Flags,
    first: NDArray[np.integer],
    second: NDArray[np.integer],
) -> Flags:
    """Keep the best, drop those that clash with it, and so on: in a few passes over all the pairs.

    Args:
        first, second: The pairs that clash.
    """
    swap = (priority[first] < priority[second]) | (
        (priority[first] == priority[second]) & (first > second)
    )
    better, worse = np.where(swap, second, first), np.where(swap, first, second)
    kept, undecided = np.zeros(len(among), bool), among.copy()
    while undecided.any():
        live = undecided[better] & undecided[worse]
        better, worse, unbeaten = better[live], worse[live], undecided.copy()
        unbeaten[worse] = False
        kept |= unbeaten
        undecided &= ~unbeaten
        undecided[worse[unbeaten[better]]] = False
    return kept

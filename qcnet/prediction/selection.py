"""Which of a slide's judged nuclei are kept."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.nuclei.versions import SAME_NUCLEUS
from qcnet.prediction.decisions import LABEL, Decisions
from qcnet.prediction.settings import Policy
from qcnet.study.marks import Mark
from qcnet.study.task import Flags


def select(
    verdicts: Verdicts, decisions: Decisions, policy: Policy, marks: Iterable[Mark] = ()
) -> Flags:
    """Merge nucleus by nucleus where a patch is open, and take its choice whole where it is not.

    A patch is settled by a person's answer, or by choosing per patch or per slide.

    Args:
        marks: This slide's. An answer about a nucleus keeps or drops it, unless it is an audit's.
    """
    settled = (decisions.source == LABEL) | (policy.choose_per != "nucleus")
    chosen = decisions.choice[:, None] == np.arange(len(decisions.task.classes))
    admits = np.where(settled[:, None], chosen, decisions.allowed) & decisions.usable[:, None]
    admits = np.pad(admits, ((0, 1), (0, 0)))  # `NOTHING`, which is glass, picks the last row
    patch, candidate = decisions.patches_at(verdicts.centres), verdicts.candidate
    allowed = admits[patch, candidate]

    # Each of two versions of a nucleus may be centred in the patch that chose the other.
    first, second, _, share = verdicts.overlaps
    astride = (share > SAME_NUCLEUS) & ~allowed[first] & ~allowed[second]
    first, second = first[astride], second[astride]
    crossed = admits[patch[first], candidate[second]] & admits[patch[second], candidate[first]]
    allowed[first[crossed]] = allowed[second[crossed]] = True

    if policy.min_confidence != "auto":
        answered = np.append(decisions.source == LABEL, False)[patch]
        allowed &= answered | (verdicts.confidence >= policy.min_confidence)
    forced = np.append(settled, False)[patch]
    for mark in (each for each in marks if each.verdict is not None and not each.probe.audit):
        if (row := mark.probe.nuclei[0].row(verdicts, decisions.task.classes)) is not None:
            allowed[row] = mark.verdict == Verdict.RIGHT and admits[patch[row], candidate[row]]
            forced[row] = True
            if mark.verdict == Verdict.SPURIOUS:  # then so is any other outline of that thing
                allowed[_same_outlines(verdicts, row)] = False
    return fuse(verdicts, allowed, forced)


def _same_outlines(verdicts: Verdicts, row: int) -> NDArray[np.int32]:
    first, second, iou, _ = verdicts.overlaps
    pairs = np.flatnonzero(((first == row) | (second == row)) & (iou > MATCH_IOU))
    return np.r_[first[pairs], second[pairs]]

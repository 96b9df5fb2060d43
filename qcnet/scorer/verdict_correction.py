"""What answers about single nuclei and fields teach of the verdicts on all the others.

One shift moves a nucleus's log odds of being right. It is linear in the evidence on that nucleus,
as the verdict network's first layer combines it, so the answers say whom to believe and when: the
belief or the other candidates, the larger outline or the smaller.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.nuclei.fusion import greedy
from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Floats, Verdict, Verdicts
from qcnet.scorer.judged import Block, JudgedBlocks
from qcnet.scorer.recalibration import Answered, Recalibration
from qcnet.scorer.weights import Weights
from qcnet.study.marks import Mark
from qcnet.study.slide import TiledSlide
from qcnet.study.splits import manifest_split
from qcnet.study.study import Study

# Chosen on TNBC and NuInsSeg, with other outlines, segmenters and beliefs than the verdicts knew.
_LEVEL_SPREAD, _SLOPE_SPREAD, _UNIT_SPREAD, _OFFSET_SPREAD = 0.7, 0.15, 0.18, 0.3
_IOU_SHARE = 0.35
"""What is likelier to match also matches better: the log odds of its IoU take this of the shift."""

_PRIOR_NUCLEI = 40
"""The expected count is trusted as much as fields that hold so many."""
_EDGE_UM = 1.0
"""Nearer a field's edge, a nucleus's true centre may lie outside."""
_CLICK_UM = 1.0
"""How far beyond a disc of its area a click may still be on a nucleus."""


@dataclass(frozen=True)
class VerdictCorrection:
    """With no answers it changes nothing.

    Attributes:
        odds: The weights of `_described`, and an offset for each candidate and slide.
        information: (D, D), what the answers have added to the precision of those weights.
        count: The true nuclei for each one that was expected.
        answers: How many it learnt from.
    """

    odds: Recalibration = field(default_factory=Recalibration)
    information: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0)))
    count: float = 1
    answers: int = 0

    @classmethod
    def fit(cls, study: Study, weights: Weights, marks: Sequence[Mark]) -> Self:
        """To the answers that are not held out, and whose slides and nuclei are still there."""
        by_slide, answers, used = defaultdict(list), list[Answered](), 0
        for mark in marks:
            by_slide[mark.probe.slide].append(mark)
        true = expected = float(_PRIOR_NUCLEI)
        held_out = manifest_split(study)
        for slide in study.slides:
            if not (own := by_slide[slide.id]) or held_out[study.rows(slide.id)].any():
                continue
            with suppress(SlideError):  # an earlier slide, whose file has gone
                judged = JudgedBlocks(slide, weights, np.array([_place(each) for each in own]))
                answers += (found := list(_about_nuclei(judged, own, study.classes)))
                used += len(found)
                for mark in (each for each in own if each.verdict is None):
                    answers += _about_field(judged, mark, study.classes)
                    places, used = judged.verdicts.expected, used + 1
                    # The clicks, and the right ones among those that were shown.
                    true += len(mark.clicks) + mark.probe.expected
                    expected += float(places.counts[mark.probe.box.holds(places.centres)].sum())
        if not answers:
            return cls(count=true / expected, answers=used)
        odds = Recalibration.fit(answers, [*_spreads(weights), _OFFSET_SPREAD, _OFFSET_SPREAD])
        return cls(odds, odds.information(answers), true / expected, used)

    def stored(self) -> str:
        return json.dumps([self.odds.stored(), self.information.tolist(), self.count, self.answers])

    @classmethod
    def restored(cls, stored: Any, weights: Weights) -> Self:
        """Undo `stored`. Raises `ValueError` or `TypeError` if that is not what it is given."""
        odds, known, count, answers = json.loads(stored)
        odds = Recalibration.restored(odds, len(_spreads(weights)))
        size = len(odds.weights)
        return cls(odds, np.array(known, float).reshape(size, size), float(count), int(answers))


class CorrectedSlide:
    """A `JudgedSlide` whose verdicts are as answers have taught them.

    Args:
        preferred: A further shift for each candidate, from answers about patches.
    """

    def __init__(
        self,
        slide: TiledSlide,
        weights: Weights,
        correction: VerdictCorrection,
        preferred: NDArray[np.floating],
    ):
        self._judged = JudgedBlocks(slide, weights, slide.corners)
        self._correction, self._preferred = correction, preferred

    @property
    def blocks(self) -> list[Block]:
        return self._judged.blocks

    @cached_property
    def verdicts(self) -> Verdicts:
        verdicts, slide, odds = self._judged.verdicts, self._judged.slide, self._correction.odds
        verdicts.expected.counts[:] *= self._correction.count
        offsets = odds.offsets(slide.identity, list(slide.entry.candidates)) + self._preferred
        if odds.weights.any() or offsets.any():
            for block in self.blocks:  # in place, since a slide may have millions
                shifts = offsets[verdicts.candidate[block.rows]]
                if odds.weights.any():
                    shifts += _described(block) @ odds.weights.astype(np.float32)
                _shift(verdicts.chances[block.rows], verdicts.iou[block.rows], shifts)
        return verdicts

    def contrasts(self, rows: NDArray[np.intp]) -> Floats:
        precision = np.diag(_spreads(self._judged.weights) ** -2.0)
        if self._correction.information.size:
            precision += self._correction.information
        root = np.linalg.cholesky(np.linalg.inv(precision))
        return (_described_rows(self._judged, rows) @ root).astype(np.float32)


def _spreads(weights: Weights) -> NDArray[np.float64]:
    """The prior deviation of each weight."""
    return np.array(
        [_LEVEL_SPREAD, _SLOPE_SPREAD, *[_UNIT_SPREAD] * len(weights.verdicts["bias0"])]
    )


def _described(block: Block, which: NDArray[np.intp] | slice = slice(None)) -> Floats:
    """(N, D): one, the log odds of being right, and the first layer's sums, which are near ±1."""
    features, chances = (each[which] for each in block.read("features", "chances"))
    layers = block.weights.verdicts
    sums = features.astype(np.float32) @ layers["weight0"].T + layers["bias0"]
    return np.column_stack(
        [np.ones_like(chances[:, 0]), _log_odds(chances[:, Verdict.RIGHT]), sums]
    )


def _described_rows(judged: JudgedBlocks, rows: NDArray[np.intp]) -> Floats:
    described = np.empty((len(rows), len(_spreads(judged.weights))), np.float32)
    numbers = np.searchsorted([block.rows.stop for block in judged.blocks], rows, "right")
    for number in np.unique(numbers):
        block, own = judged.blocks[number], numbers == number
        described[own] = _described(block, rows[own] - block.rows.start)
    return described


def _log_odds(chances: Floats) -> Floats:
    chances = chances.clip(1e-4, 1 - 1e-4)
    return np.log(chances / (1 - chances))


def _shift(chances: Floats, iou: Floats, shifts: NDArray[np.floating]) -> None:
    factors = np.exp(shifts.clip(-8, 8))
    chances[:, Verdict.RIGHT] *= factors
    chances /= chances.sum(axis=1, keepdims=True)
    above = (iou - MATCH_IOU) * factors**_IOU_SHARE
    iou[:] = MATCH_IOU + (1 - MATCH_IOU) * above / (above + 1 - iou)


def _place(mark: Mark) -> tuple[int, int]:
    """A point in the patch that it is about."""
    x, y = mark.probe.box[:2] if mark.verdict is None else mark.probe.nuclei[0].centre
    return int(x), int(y)


def _about_nuclei(
    judged: JudgedBlocks, marks: Sequence[Mark], names: tuple[str, ...]
) -> Iterator[Answered]:
    verdicts = judged.verdicts
    said = {
        row: mark.verdict == Verdict.RIGHT
        for mark in marks
        if mark.verdict is not None
        and (row := mark.probe.nuclei[0].row(verdicts, names)) is not None
    }
    described = _described_rows(judged, np.fromiter(said, np.intp))
    for (row, right), own in zip(said.items(), described, strict=True):
        yield Answered(own, own[1], names[verdicts.candidate[row]], judged.slide.identity, right)


def _about_field(judged: JudgedBlocks, mark: Mark, names: tuple[str, ...]) -> list[Answered]:
    """Where only a nucleus that was left out lies, a click says it is real, and none spurious.

    Beside a nucleus that was shown, it is too unsure what a click or the lack of one is about.
    """
    verdicts, probe, mpp = judged.verdicts, mark.probe, np.array(judged.slide.mpp)
    rows = np.flatnonzero(probe.box.grown(-round(_EDGE_UM / mpp.min())).holds(verdicts.centres))
    centres, radii = verdicts.centres[rows], np.sqrt(verdicts.areas_um2[rows] / np.pi)

    def gaps(points: Any) -> NDArray[np.float64]:
        """In µm, from each nucleus's disc to each point."""
        ways = (centres[:, None] - np.reshape(points, (-1, 2))) * mpp
        return np.asarray(np.linalg.norm(ways, axis=2) - radii[:, None])

    shown = np.sqrt([each.area_um2 / np.pi for each in probe.nuclei])
    alone = (gaps([each.centre for each in probe.nuclei]) > shown).all(axis=1)
    # One answer for each place, however many candidates found it.
    same = np.nonzero((gaps(centres) < 0) & ~np.eye(len(rows), dtype=bool))
    chosen = greedy(verdicts.confidence[rows], alone, *same)
    rows, clicked = rows[chosen], (gaps(mark.clicks) < _CLICK_UM).any(axis=1)[chosen]
    real = -_log_odds(verdicts.chances[rows, Verdict.SPURIOUS])
    about = _described_rows(judged, rows), real, verdicts.candidate[rows], clicked
    return [
        Answered(own, odds, names[candidate], judged.slide.identity, yes)
        for own, odds, candidate, yes in zip(*about, strict=True)
    ]

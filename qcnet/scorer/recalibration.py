"""What answers about single nuclei teach: a correction to the log odds that each is right.

It is a logistic model on top of the pretrained verdicts, with a weight for each candidate and an
offset for each slide. All start at zero and move only as far as the answers warrant.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Floats, Verdict, Verdicts
from qcnet.scorer.judged import JudgedBlocks
from qcnet.scorer.weights import Weights
from qcnet.study.marks import Mark
from qcnet.study.study import Study

_SPREADS = np.array([0.7, 0.15, 0.3, 0.3, 0.3, 0.3, 1.5, 0.3])
"""Prior deviations of the weights of `features`."""

_CANDIDATE_SPREAD, _SLIDE_SPREAD = 0.3, 0.4
_SLIPS = 0.04  # the share of answers that are given by mistake
_TYPICAL_UM2 = 30


class Answered(NamedTuple):
    """One nucleus that a person judged, with its row of `features`."""

    features: Floats
    candidate: str
    slide: str
    right: bool


@dataclass(frozen=True)
class Recalibration:
    """With no answers it changes nothing.

    Attributes:
        candidates, slides: Offsets by name and by content identity.
    """

    weights: NDArray[np.float64] = field(default_factory=lambda: np.zeros(len(_SPREADS)))
    candidates: Mapping[str, float] = field(default_factory=dict)
    slides: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, answers: Sequence[Answered]) -> Self:
        if not answers:
            return cls()
        own, candidates, slides, right = map(np.array, zip(*answers, strict=True))
        names, candidate = np.unique(candidates, return_inverse=True)
        identities, slide = np.unique(slides, return_inverse=True)
        spreads = np.r_[
            _SPREADS, [_CANDIDATE_SPREAD] * len(names), [_SLIDE_SPREAD] * len(identities)
        ]
        cuts, sign = np.cumsum([len(_SPREADS), len(names)]), np.where(right, 1, -1)

        def cost(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            weights, of_candidate, of_slide = np.split(scaled * spreads, cuts)
            odds = own[:, 1] + own @ weights + of_candidate[candidate] + of_slide[slide]
            meant = scipy.special.expit(sign * odds)
            said = _SLIPS + (1 - 2 * _SLIPS) * meant
            pull = sign * (1 - 2 * _SLIPS) * meant * (1 - meant) / said
            gradient = np.r_[pull @ own, np.bincount(candidate, pull), np.bincount(slide, pull)]
            return scaled @ scaled / 2 - np.log(said).sum(), scaled - gradient * spreads

        best = scipy.optimize.minimize(cost, np.zeros(len(spreads)), jac=True, method="L-BFGS-B").x
        weights, of_candidate, of_slide = np.split(best * spreads, cuts)
        return cls(
            weights,
            dict(zip(names.tolist(), of_candidate.tolist(), strict=True)),
            dict(zip(identities.tolist(), of_slide.tolist(), strict=True)),
        )

    def stored(self) -> str:
        return json.dumps([self.weights.tolist(), self.candidates, self.slides])

    @classmethod
    def restored(cls, stored: Any) -> Self:
        """Undo `stored`. Raises `ValueError` or `TypeError` if that is not what it is given."""
        weights, candidates, slides = json.loads(stored)
        offsets = (
            {name: float(value) for name, value in dict(each).items()}
            for each in (candidates, slides)
        )
        return cls(np.array(weights, float).reshape(len(_SPREADS)), *offsets)

    def offsets(self, slide: str, candidates: Sequence[str]) -> NDArray[np.float64]:
        """Each of a slide's candidates' own."""
        return np.array([self.candidates.get(name, 0.0) for name in candidates]) + self.slides.get(
            slide, 0
        )


def answered(study: Study, weights: Weights, marks: Sequence[Mark]) -> list[Answered]:
    """The nuclei that these answers judged, unless they are held out or have changed."""
    by_slide, found = defaultdict(list), list[Answered]()
    for mark in marks:
        if mark.verdict is not None:
            by_slide[mark.probe.slide].append((mark.probe.nuclei[0], mark.verdict))
    for slide in study.slides:
        own = by_slide[slide.id]
        if not own or slide.entry.split == "test":
            continue
        points = np.array([(nucleus.x, nucleus.y) for nucleus, _ in own], np.int64)
        with suppress(SlideError):  # an earlier slide, whose file has gone
            verdicts = JudgedBlocks(slide, weights, points).verdicts
            described = features(verdicts)
            for nucleus, verdict in own:
                if (row := nucleus.row(verdicts, study.classes)) is not None:
                    name, right = study.classes[verdicts.candidate[row]], verdict == Verdict.RIGHT
                    found.append(Answered(described[row], name, slide.identity, right))
    return found


def corrected(
    verdicts: Verdicts, weights: NDArray[np.float64], offsets: NDArray[np.float64]
) -> Verdicts:
    """The verdicts under a recalibration's weights, and a shift in each candidate's log odds."""
    if not (weights.any() or offsets.any()):
        return verdicts
    chances = verdicts.chances.copy()
    shifts = features(verdicts) @ weights + offsets[verdicts.candidate]
    chances[:, Verdict.RIGHT] *= np.exp(shifts.clip(-8, 8))
    return replace(verdicts, chances=chances / chances.sum(axis=1, keepdims=True))


def features(verdicts: Verdicts) -> Floats:
    """(N, 8): one, the log odds of being right, the faults' shares, size, and agreement."""
    right, faults = verdicts.confidence.clip(1e-4, 1 - 1e-4), verdicts.chances[:, 1:4]
    size = np.log(verdicts.areas_um2 / _TYPICAL_UM2).clip(-3, 3)
    first, second, iou, _ = verdicts.overlaps
    same = (iou > MATCH_IOU / 2) & (verdicts.candidate[first] != verdicts.candidate[second])
    own, other = np.r_[first[same], second[same]], np.r_[second[same], first[same]]
    versions = np.bincount(own, minlength=len(verdicts))
    # Laboratories differ in how tightly they outline, so which version is the larger matters.
    larger = np.bincount(own, size[own] - size[other], len(verdicts)) / (versions + 1)
    found_by = (versions + 1) / verdicts.expected.missed_by.shape[1]
    columns = np.log(right / (1 - right)), faults / (1 - right[:, None]) - 0.25, size, larger
    return np.column_stack([np.ones(len(right)), *columns, found_by.clip(max=1) - 0.8]).astype(
        np.float32
    )

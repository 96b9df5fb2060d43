"""What answers teach: corrections to the log odds that a nucleus is right, or a patch unusable.

Each is a logistic model on top of the pretrained one, with an offset for each slide and for each
kind: a nucleus's candidate, or a patch's likeliest cause. All start at zero, and move only as far
as the answers warrant.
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
from qcnet.core.records import ARTEFACT, NONE
from qcnet.imaging.artefacts import CAUSES
from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Floats, Verdict, Verdicts
from qcnet.scorer.judged import JudgedBlocks
from qcnet.scorer.weights import Weights
from qcnet.study.marks import Mark
from qcnet.study.splits import manifest_split
from qcnet.study.standing import Standing
from qcnet.study.study import Study

NUCLEUS_SPREADS = (0.7, 0.15, 0.3, 0.3, 0.3, 0.3, 1.5, 0.3, 0.3, 0.4)
ARTEFACT_SPREADS = (0.5, 0.1, 1.0, 1.0, 1.0, 1.5, 1.5)
"""Prior deviations: of each feature's weight, and then of a kind's and of a slide's offset."""

_SLIPS = 0.04  # the share of answers that are given by mistake
_TYPICAL_UM2 = 30


class Answered(NamedTuple):
    """One nucleus or patch that a person judged.

    Attributes:
        features: Of which the second is the pretrained log odds of `yes`.
        worth: How many independent answers it counts as.
    """

    features: Floats
    kind: str
    slide: str
    yes: bool
    worth: float = 1


@dataclass(frozen=True)
class Recalibration:
    """With no answers it changes nothing.

    Attributes:
        kinds, slides: Offsets by name and by content identity.
    """

    weights: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    kinds: Mapping[str, float] = field(default_factory=dict)
    slides: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, answers: Sequence[Answered], prior: Sequence[float]) -> Self:
        if not answers:
            return cls()
        own, kinds, slides, yes, worth = map(np.array, zip(*answers, strict=True))
        names, kind = np.unique(kinds, return_inverse=True)
        identities, slide = np.unique(slides, return_inverse=True)
        spreads = np.r_[prior[:-2], [prior[-2]] * len(names), [prior[-1]] * len(identities)]
        cuts, sign = np.cumsum([len(prior) - 2, len(names)]), np.where(yes, 1, -1)

        def cost(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            weights, of_kind, of_slide = np.split(scaled * spreads, cuts)
            odds = own[:, 1] + own @ weights + of_kind[kind] + of_slide[slide]
            meant = scipy.special.expit(sign * odds)
            said = _SLIPS + (1 - 2 * _SLIPS) * meant
            pull = worth * sign * (1 - 2 * _SLIPS) * meant * (1 - meant) / said
            gradient = np.r_[pull @ own, np.bincount(kind, pull), np.bincount(slide, pull)]
            return scaled @ scaled / 2 - worth @ np.log(said), scaled - gradient * spreads

        best = scipy.optimize.minimize(cost, np.zeros(len(spreads)), jac=True, method="L-BFGS-B").x
        weights, of_kind, of_slide = np.split(best * spreads, cuts)
        return cls(
            weights,
            dict(zip(names.tolist(), of_kind.tolist(), strict=True)),
            dict(zip(identities.tolist(), of_slide.tolist(), strict=True)),
        )

    def stored(self) -> str:
        return json.dumps([self.weights.tolist(), self.kinds, self.slides])

    @classmethod
    def restored(cls, stored: Any, prior: Sequence[float]) -> Self:
        """Undo `stored`. Raises `ValueError` or `TypeError` if that is not what it is given."""
        weights, kinds, slides = json.loads(stored)
        offsets = (
            {name: float(value) for name, value in dict(each).items()} for each in (kinds, slides)
        )
        return cls(np.array(weights, float).reshape(len(weights) and len(prior) - 2), *offsets)

    def offsets(self, slide: str, kinds: Sequence[str]) -> NDArray[np.float64]:
        """Of each kind on one slide."""
        return np.array([self.kinds.get(name, 0.0) for name in kinds]) + self.slides.get(slide, 0)


def answered(study: Study, weights: Weights, marks: Sequence[Mark]) -> list[Answered]:
    """The nuclei that these answers judged, unless they are held out or have changed."""
    by_slide, found = defaultdict(list), list[Answered]()
    for mark in marks:
        if mark.verdict is not None:
            by_slide[mark.probe.slide].append((mark.probe.nuclei[0], mark.verdict))
    held_out = manifest_split(study)
    for slide in study.slides:
        own = by_slide[slide.id]
        if not own or held_out[study.rows(slide.id)].any():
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
    shifts = offsets[verdicts.candidate] + (features(verdicts) @ weights if weights.any() else 0)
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


def answered_patches(
    study: Study, answers: Standing, tissue: Floats, worth: NDArray[np.floating]
) -> list[Answered]:
    """Patches called `artefact`, or given a candidate, with their (N, T) `TISSUE_COLUMNS`."""
    causes, described = tissue[:, : len(CAUSES)].argmax(axis=1), _artefact_features(tissue)
    slides, said = study.slide_of[answers.rows], np.array(study.answers)[answers.labels]
    return [
        Answered(
            described[n],
            CAUSES[causes[n]],
            study.slides[slides[n]].identity,
            said[n] == ARTEFACT,
            worth[n],
        )
        for n in np.flatnonzero((said != NONE) & (worth > 0))
    ]


def corrected_tissue(tissue: Floats, learnt: Recalibration, slide: str) -> Floats:
    """(N, T) `TISSUE_COLUMNS`, with the chances of artefacts as answers have taught them."""
    if not learnt.weights.any():
        return tissue
    chances, described = tissue[:, : len(CAUSES)], _artefact_features(tissue)
    odds = described[:, 1] + described @ learnt.weights
    odds += learnt.offsets(slide, CAUSES)[chances.argmax(axis=1)]
    scale = scipy.special.expit(odds) / scipy.special.expit(described[:, 1])
    return np.hstack([chances * scale[:, None], tissue[:, len(CAUSES) :]], dtype=np.float32)


def _artefact_features(tissue: Floats) -> Floats:
    """(N, 5): one, the log odds of any artefact, and novelty and both stains about their usual."""
    chance = tissue[:, : len(CAUSES)].max(axis=1).clip(1e-3, 1 - 1e-3)
    columns = np.ones(len(chance)), np.log(chance / (1 - chance)), tissue[:, len(CAUSES) :] - 0.35
    return np.column_stack(columns).astype(np.float32)

"""What answers teach: corrections to the log odds that a nucleus is right, or a patch unusable.

Each is a logistic model on top of the pretrained one, with an offset for each slide and for each
kind: a nucleus's candidate, or a patch's likeliest cause. All start at zero, and move only as far
as the answers warrant.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from qcnet.core.records import ARTEFACT, NONE
from qcnet.imaging.artefacts import CAUSES
from qcnet.nuclei.verdicts import Floats
from qcnet.study.standing import Standing
from qcnet.study.study import Study

ARTEFACT_SPREADS = (0.5, 0.1, 1.0, 1.0, 1.0, 1.5, 1.5)
"""Prior deviations: of each feature's weight, and then of a kind's and of a slide's offset."""

_SLIPS = 0.04  # the share of answers that are given by mistake


class Answered(NamedTuple):
    """One nucleus or patch that a person judged.

    Attributes:
        odds: The pretrained log odds of `yes`.
        worth: How many independent answers it counts as.
    """

    features: Floats
    odds: float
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
        own, before, kinds, slides, yes, worth = map(np.array, zip(*answers, strict=True))
        names, kind = np.unique(kinds, return_inverse=True)
        identities, slide = np.unique(slides, return_inverse=True)
        spreads = np.r_[prior[:-2], [prior[-2]] * len(names), [prior[-1]] * len(identities)]
        cuts, sign = np.cumsum([len(prior) - 2, len(names)]), np.where(yes, 1, -1)

        def cost(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            weights, of_kind, of_slide = np.split(scaled * spreads, cuts)
            odds = before + own @ weights + of_kind[kind] + of_slide[slide]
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

    def information(self, answers: Sequence[Answered]) -> NDArray[np.float64]:
        """(D, D): what these answers tell of the weights, by Fisher's measure."""
        own, before, kinds, slides, _, worth = map(np.array, zip(*answers, strict=True))
        offsets = [self.kinds[k] + self.slides[s] for k, s in zip(kinds, slides, strict=True)]
        meant = scipy.special.expit(before + own @ self.weights + offsets)
        said = _SLIPS + (1 - 2 * _SLIPS) * meant
        each = worth * ((1 - 2 * _SLIPS) * meant * (1 - meant)) ** 2 / (said * (1 - said))
        return np.asarray(own.T * each @ own)

    def stored(self) -> str:
        return json.dumps([self.weights.tolist(), self.kinds, self.slides])

    @classmethod
    def restored(cls, stored: Any, size: int) -> Self:
        """Undo `stored`. Raises `ValueError` or `TypeError` if that is not what it is given."""
        weights, kinds, slides = json.loads(stored)
        offsets = (
            {name: float(value) for name, value in dict(each).items()} for each in (kinds, slides)
        )
        return cls(np.array(weights, float).reshape(len(weights) and size), *offsets)

    def offsets(self, slide: str, kinds: Sequence[str]) -> NDArray[np.float64]:
        """Of each kind on one slide."""
        return np.array([self.kinds.get(name, 0.0) for name in kinds]) + self.slides.get(slide, 0)


def answered_patches(
    study: Study, answers: Standing, tissue: Floats, worth: NDArray[np.floating]
) -> list[Answered]:
    """Patches called `artefact`, or given a candidate, with their (N, T) `TISSUE_COLUMNS`."""
    causes, described = tissue[:, : len(CAUSES)].argmax(axis=1), _artefact_features(tissue)
    slides, said = study.slide_of[answers.rows], np.array(study.answers)[answers.labels]
    return [
        Answered(
            described[n],
            described[n, 1],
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

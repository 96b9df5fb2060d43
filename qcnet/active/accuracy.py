"""Precision, recall and F1, measured from a random sample of nuclei and fields.

Each total is the model's over the whole cohort, plus the weighted sum of its errors in the sample.
So a good model narrows the interval, and a bad one widens it but does not bias the figure.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.active.audit import share_interval
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.study.labels import FIELD, NUCLEUS, Frame, LabelStore
from qcnet.study.marks import Fields, Mark
from qcnet.study.sampling import population
from qcnet.study.slide import TiledSlide

RESULT = ""
"""Among the candidates' names, the merged nuclei."""

type Floats = NDArray[np.float64]

_FEWEST_NUCLEI, _FEWEST_FIELDS = 10, 5
_CAUGHT_UP = 0.25
"""A slide that was open to a smaller share of the draws is not yet measured."""
_EMPTY_FIELD = 0.5
"""In nuclei: a field where the model expects none may still hold some."""


class Interval(NamedTuple):
    """A measured share, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


class Measured(NamedTuple):
    """A figure is None while there are too few answers for it."""

    precision: Interval | None = None
    recall: Interval | None = None
    f1: Interval | None = None


@dataclass(frozen=True)
class Evidence:
    """All that one slide adds to an `Accuracy`, in plain numbers.

    Attributes:
        population: As `sampling.population`. Only the draws from all of it count.
        found, right: For the result and then each candidate, its nuclei and how many the model
            expects to be right.
        true, field_count: The true nuclei that it expects, and the fields that they lie in.
        nuclei: For each audited one: its chance of being drawn, whether it is right, the model's
            error on it then if it was in that day's result, its confidence now, and whether it is
            in each set.
        fields: For each audited one: its chance of being drawn, the true nuclei that the answer
            implies, how many the model expects, and the clicks.
    """

    population: list[str]
    found: list[int]
    right: list[float]
    true: float
    field_count: int
    nuclei: list[list[float]]
    fields: list[list[float]]

    @classmethod
    def of(
        cls,
        slide: TiledSlide,
        verdicts: Verdicts,
        kept: NDArray[np.bool_],
        marks: Iterable[Mark],
        usable: NDArray[np.bool_] | bool = True,
    ) -> Self:
        """From a slide's result, and the patches of it that are to be measured."""
        names, inside = tuple(slide.entry.candidates), np.zeros(len(slide) + 1, bool)
        inside[:-1] = usable  # and the last stands for no patch
        counted, places = inside[slide.indices(verdicts.centres)], verdicts.expected
        sets = np.array([kept, *(verdicts.candidate == k for k in range(len(names)))]) & counted
        true = places.counts * inside[slide.indices(places.centres)]
        nuclei, fields, whole = [], [], population(slide)
        for mark in marks:
            probe, box = mark.probe, mark.probe.box
            if probe.slide != slide.id or probe.draw is None or not whole <= (probe.frame or set()):
                continue
            point = (box.x, box.y) if probe.kind == FIELD else probe.nuclei[0].centre
            if not inside[slide.indices(np.array([point]))[0]]:
                continue
            if probe.kind == FIELD:
                within = (places.centres >= box[:2]) & (places.centres < box.corners[2:])
                clicks, expected = len(mark.clicks), float(true[within.all(axis=1)].sum())
                fields.append([probe.draw, probe.expected + clicks, expected, clicks])
                continue
            row = probe.nuclei[0].row(verdicts, names)
            now = (
                [0] * (1 + len(sets)) if row is None else [verdicts.confidence[row], *sets[:, row]]
            )
            right = mark.verdict == Verdict.RIGHT
            error = probe.kept * (right - probe.expected)
            nuclei.append([probe.draw, *map(float, (right, error, *now))])
        return cls(
            sorted(whole),
            sets.sum(axis=1).tolist(),
            [float(verdicts.confidence[each].sum(dtype=float)) for each in sets],
            float(true.sum(dtype=float)),
            int(Fields(slide).real.reshape(len(slide), -1)[inside[:-1]].sum()) if len(slide) else 0,
            nuclei,
            fields,
        )

    def stored(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored)


@dataclass(frozen=True)
class Accuracy:
    """What a person's answers say of the result and of each candidate.

    Attributes:
        sets: By candidate, and `RESULT`.
        nuclei, fields: How many were audited.
        answers: Those, and the clicks in the fields.
        unreached: Slides that joined, or whose candidates changed, too late to be measured yet.
    """

    sets: dict[str, Measured]
    nuclei: int
    fields: int
    answers: int
    unreached: int

    @classmethod
    def of(
        cls, evidence: Sequence[Evidence], names: Sequence[str], store: LabelStore
    ) -> Self | None:
        """From each slide's evidence, and the store whose answers are in it."""
        history = store.history((NUCLEUS, FIELD))
        drawn = {
            (each.said.place, each.said.draw): each.said for each in history if not each.undone
        }
        frames = Counter((said.kind, said.frame) for said in drawn.values() if said.frame)
        return cls.weighed(evidence, names, frames)

    @classmethod
    def weighed(
        cls,
        evidence: Sequence[Evidence],
        names: Sequence[str],
        frames: Mapping[tuple[str, Frame], int],
    ) -> Self | None:
        """As `of`, given how many questions of each kind were drawn from each set of slides."""

        def draws(kind: str, slide: Evidence) -> int:
            own = set(slide.population)
            return sum(n for (k, frame), n in frames.items() if k == kind and own <= frame)

        def sample(kind: str, width: int) -> Floats:
            rows = [
                [1 / (chance * draws(kind, slide)), *rest]
                for slide in slides
                for chance, *rest in (slide.fields if kind == FIELD else slide.nuclei)
            ]
            return np.array(rows, float).reshape(-1, width).T

        reached = [draws(NUCLEUS, each) for each in evidence]
        least = max(1, _CAUGHT_UP * max(reached, default=0))
        slides = [each for each, count in zip(evidence, reached, strict=True) if count >= least]
        weights, right, errors, confidence, *sets = sample(NUCLEUS, 5 + len(names))
        if not len(weights):
            return None
        fields, true = sample(FIELD, 4), None
        if fields.shape[1] >= _FEWEST_FIELDS and all(draws(FIELD, each) for each in slides):
            true = _true_nuclei(slides, fields, weights * errors)
        found = np.sum([each.found for each in slides], axis=0).tolist()
        expected = np.sum([each.right for each in slides], axis=0)
        measured = {
            name: _measured(found[k], expected[k], weights * sets[k], right - confidence, true)
            for k, name in enumerate([RESULT, *names])
        }
        counts = len(weights), fields.shape[1]
        return cls(
            measured, *counts, sum(counts) + int(fields[3].sum()), len(evidence) - len(slides)
        )

    def more_answers(self, half_width: float) -> int | None:
        """About how many more would bring the result's F1 to within this much either way."""
        if (f1 := self.sets[RESULT].f1) is None:
            return None
        return max(0, math.ceil(self.answers * (((f1.high - f1.low) / 2 / half_width) ** 2 - 1)))

    def sentences(self, half_width: float = 0.03) -> list[str]:
        """The result's figures, in words."""
        names = "precision", "recall", "F1"
        figures = [f"{n} {each}" for n, each in zip(names, self.sets[RESULT], strict=True) if each]
        sample = f"{self.nuclei} nuclei and {self.fields} fields drawn at random"
        if not figures:
            return [f"{sample} are too few to measure the result."]
        found = [
            f"Measured on {sample}, the result has {', '.join(figures)}, with 95% intervals.",
            "Right is the judgement of the person who answered.",
        ]
        if more := self.more_answers(half_width):
            found.append(f"About {more} more answers would bring F1 within ±{half_width:g}.")
        if self.unreached:
            found.append(f"It says nothing of {self.unreached} slides added or changed since.")
        return found


class _Total(NamedTuple):
    """An estimate, each audited nucleus's part in its error, and the variance from the fields."""

    value: float
    parts: Floats
    variance: float


def _true_nuclei(slides: Sequence[Evidence], fields: Floats, errors: Floats) -> _Total:
    """A field holds the clicks, and the right nuclei shown, which the audited ones correct."""
    weights, implied, expected, _ = fields
    total, sizes = sum(each.true for each in slides), expected + _EMPTY_FIELD
    size = total + _EMPTY_FIELD * sum(each.field_count for each in slides)
    weights = weights * size / (weights @ sizes)
    excess = weights @ (implied - expected)
    parts = weights * (implied - expected - excess / size * sizes)
    variance = _variance(parts) + _unseen(weights) ** 2
    return _Total(total + excess + errors.sum(), errors - errors.mean(), variance)


def _measured(
    found: int, expected: float, weights: Floats, errors: Floats, true: _Total | None
) -> Measured:
    if (count := int(np.count_nonzero(weights))) < _FEWEST_NUCLEI:
        return Measured()
    weights = weights * found / weights.sum()
    excess = weights @ errors
    right = float(np.clip(expected + excess, 0, found))
    parts, unseen = weights * (errors - excess / found), _unseen(weights)

    def ratio(scale: float, denominator: float, of_true: float) -> Interval:
        """`scale` times the right nuclei, over a sum that holds the true ones `of_true` times."""
        value = min(scale * right / max(denominator, 1), 1)
        own, variance = scale * parts, (scale * unseen) ** 2
        if true and of_true:
            own, variance = own - value * true.parts, variance + value**2 * true.variance
        return _interval(value, (_variance(own, count) + variance) / max(denominator, 1) ** 2)

    precision = ratio(1, found, 0)
    if true is None:
        return Measured(precision)
    return Measured(precision, ratio(1, true.value, 1), ratio(2, found + true.value, 1))


def _variance(parts: Floats, count: int | None = None) -> float:
    count = count or len(parts)
    return float(parts @ parts) * count / (count - 2)  # as Student's t has, being itself estimated


def _unseen(weights: Floats) -> float:
    """Doubt of nearly one more mistake, or a sample with none would seem to prove the model."""
    return 0.7 * float(weights @ weights / weights.sum())


def _interval(value: float, variance: float) -> Interval:
    edge = min(math.sqrt(variance), 0.5)
    inner = min(max(value, edge), 1 - edge)
    return Interval(float(value), *share_interval(value, inner * (1 - inner) / variance))

"""Precision, recall and F1, measured from a random sample of nuclei and fields."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.active.estimation import Floats, Interval, Total, deviation
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.study.labels import FIELD, NUCLEUS, LabelStore
from qcnet.study.marks import Fields, Mark, Probe
from qcnet.study.sampling import population
from qcnet.study.slide import TiledSlide

RESULT = ""
"""Among the candidates' names, the merged nuclei."""
SHARED_WORTH = 0.5
"""What a draw among all the candidates' nuclei counts for in the result's figures. Fields come
this much less often among such draws, so that both kinds weigh each day's result alike."""

_FEWEST_NUCLEI, _FEWEST_FIELDS = 10, 5
_CAUGHT_UP = 0.25
"""A slide that was open to a smaller share of the draws is not yet measured."""
_EMPTY_FIELD = 0.5
"""In nuclei: a field where the model expects none may still hold some."""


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
        found, right, deviations: For the result and then each candidate, its nuclei, how many the
            model expects to be right, and the sum of `deviation` over them.
        true, field_count: The true nuclei that it expects, and the fields that they lie in.
        nuclei, fields: A row for each audited one, down the slide, from its `Probe.draw` and
            `of_result`. A nucleus's goes on with whether it is right, the model's error on it then
            if it was in that day's result, and its outline's confidence now in each set, or -1. A
            field's has the true nuclei that the answer implies and the model expects, and clicks.
    """

    population: list[str]
    found: list[int]
    right: list[float]
    deviations: list[float]
    true: float
    field_count: int
    nuclei: list[list[float]]
    fields: list[list[float]]

    @staticmethod
    def of(
        slide: TiledSlide,
        verdicts: Verdicts,
        kept: NDArray[np.bool_],
        marks: Iterable[Mark],
        usable: NDArray[np.bool_] | bool = True,
    ) -> Evidence:
        """From a slide's result, and the patches of it that are to be measured."""
        return SlideResult(slide, verdicts, kept, usable).evidence(marks)

    def stored(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored)


class SlideResult:
    """One slide's result, which looks each answer up among its nuclei only once."""

    def __init__(
        self,
        slide: TiledSlide,
        verdicts: Verdicts,
        kept: NDArray[np.bool_],
        usable: NDArray[np.bool_] | bool,
    ):
        self._slide, self._verdicts, self._kept = slide, verdicts, kept
        self._inside = inside = np.zeros(len(slide) + 1, bool)
        inside[:-1] = usable  # and the last stands for no patch
        own = (verdicts.candidate == k for k in range(len(slide.entry.candidates)))
        self._sets = np.array([kept, *own]) & inside[slide.indices(verdicts.centres)]
        self._true = verdicts.expected.counts * inside[slide.indices(verdicts.expected.centres)]
        self._rows: dict[Mark, list[float]] = {}
        self._totals = Evidence(
            sorted(population(slide)),
            self._sets.sum(axis=1).tolist(),
            [float(verdicts.confidence[each].sum(dtype=float)) for each in self._sets],
            [float(deviation(verdicts.confidence[each]).sum()) for each in self._sets],
            float(self._true.sum(dtype=float)),
            int(Fields(slide).real.reshape(len(slide), -1)[inside[:-1]].sum()) if len(slide) else 0,
            [],
            [],
        )

    def evidence(self, marks: Iterable[Mark]) -> Evidence:
        rows: dict[str, list[list[float]]] = {NUCLEUS: [], FIELD: []}
        for mark in sorted(marks, key=lambda each: (each.probe.box.y, each.probe.box.x)):
            if mark not in self._rows:
                self._rows[mark] = self._row(mark)
            if row := self._rows[mark]:
                rows[mark.probe.kind].append(row)
        return replace(self._totals, nuclei=rows[NUCLEUS], fields=rows[FIELD])

    @cached_property
    def _originals(self) -> NDArray[np.intp]:
        return originals(self._verdicts, self._kept)

    def _row(self, mark: Mark) -> list[float]:
        """Empty unless it was drawn from all this slide's nuclei, and lies in usable tissue."""
        slide, verdicts, probe = self._slide, self._verdicts, mark.probe
        whole = probe.frame and probe.frame.issuperset(self._totals.population)
        if probe.slide != slide.id or probe.draw is None or not whole:
            return []
        point = probe.box[:2] if probe.kind == FIELD else probe.nuclei[0].centre
        if not self._inside[slide.indices(np.array([point]))[0]]:
            return []
        drawn = probe.draw, float(probe.of_result)
        if probe.kind == FIELD:
            expected = float(self._true[probe.box.holds(verdicts.expected.centres)].sum())
            return [*drawn, probe.expected + len(mark.clicks), expected, len(mark.clicks)]
        row, same = probe.nuclei[0].row(verdicts, tuple(slide.entry.candidates)), self._originals
        copies = np.flatnonzero(same == (-1 if row is None else same[row]))
        now = np.where(self._sets[:, copies], verdicts.confidence[copies], -1)
        right = mark.verdict == Verdict.RIGHT
        error = probe.kept * (right - probe.expected)
        return [*drawn, *map(float, (right, error, *now.max(axis=1, initial=-1)))]


def originals(verdicts: Verdicts, kept: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each nucleus, one row for all with its very outline: the result's, if that has it."""
    first, second, iou, _ = verdicts.overlaps
    first, second, count = first[iou >= 1], second[iou >= 1], len(verdicts)
    ranks = np.arange(count) + count * ~kept
    np.minimum.at(ranks, np.r_[first, second], ranks[np.r_[second, first]])
    return ranks % max(count, 1)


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
            (each.said.place, each.said.draw): each.said
            for each in history
            if each.said.frame and not each.undone
        }
        return cls.weighed(evidence, names, [Mark.of(said, "").probe for said in drawn.values()])

    @classmethod
    def weighed(
        cls, evidence: Sequence[Evidence], names: Sequence[str], drawn: Iterable[Probe]
    ) -> Self | None:
        """As `of`, given every question of the audit that has an answer."""
        frames = Counter((each.kind, each.of_result, each.frame or frozenset()) for each in drawn)

        def draws(slide: Evidence, kind: str, of_result: float = 1, shared: float = 1) -> float:
            """Those open to a slide, each counted at the worth of its aim."""
            own = set(slide.population)
            return sum(
                count * (of_result if alone else shared)
                for (asked, alone, frame), count in frames.items()
                if asked == kind and own <= frame
            )

        def weights(kind: str, of_result: float = 1, shared: float = 1) -> Floats:
            found: list[float] = []
            for slide in slides:
                count = draws(slide, kind, of_result, shared)
                for chance, alone, *_ in slide.fields if kind == FIELD else slide.nuclei:
                    worth = of_result if alone else shared
                    found.append(worth and worth / (chance * count))
            return np.array(found, float)

        reached = [draws(each, NUCLEUS) for each in evidence]
        least = max(1, _CAUGHT_UP * max(reached, default=0))
        slides = [each for each, count in zip(evidence, reached, strict=True) if count >= least]
        if not (nuclei := [row for each in slides for row in each.nuclei]):
            return None
        _, _, right, errors, *confidences = np.array(nuclei).T
        fields = np.reshape([row for each in slides for row in each.fields], (-1, 5))
        of_result, true = weights(NUCLEUS, shared=SHARED_WORTH), None
        of_candidates = weights(NUCLEUS, of_result=0) if len(names) > 1 else of_result
        if len(fields) >= _FEWEST_FIELDS and all(draws(each, FIELD) for each in slides):
            true = _true_nuclei(slides, weights(FIELD), fields, of_result * errors)
        measured = dict.fromkeys([RESULT, *names], Measured())
        for k, (name, confidence) in enumerate(zip(measured, confidences, strict=True)):
            own = (of_candidates if k else of_result) * (confidence >= 0)
            if np.count_nonzero(own) >= _FEWEST_NUCLEI:
                sums = np.sum([(s.found[k], s.right[k], s.deviations[k]) for s in slides], axis=0)
                total = Total.of(sums[1], sums[2], own, right - confidence, deviation(confidence))
                measured[name] = _measured(sums[0], total, true)
        counts = len(nuclei), len(fields)
        answers = sum(counts) + int(fields[:, -1].sum())
        return cls(measured, *counts, answers, len(evidence) - len(slides))

    def more_answers(self, half_width: float) -> int | None:
        """About how many more would bring the result's F1 to within this much either way."""
        if (f1 := self.sets[RESULT].f1) is None:
            return None
        return max(0, math.ceil(self.answers * ((f1.half_width / half_width) ** 2 - 1)))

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
        if not any(any(each) for name, each in self.sets.items() if name != RESULT):
            found.append("The candidates are not measured: that needs questions aimed at them.")
        if self.unreached:
            found.append(f"It says nothing of {self.unreached} slides added or changed since.")
        return found


def _true_nuclei(
    slides: Sequence[Evidence], weights: Floats, fields: Floats, errors: Floats
) -> Total:
    """A field holds the clicks, and the right nuclei shown, which the audited ones correct."""
    _, _, implied, expected, _ = fields.T
    total = sum(each.true for each in slides)
    size = total + _EMPTY_FIELD * sum(each.field_count for each in slides)
    seen = Total.of(total, size, weights, implied - expected, expected + _EMPTY_FIELD)
    return Total(seen.value + errors.sum(), errors - errors.mean(), len(errors), seen.variance)


def _measured(found: float, right: Total, true: Total | None) -> Measured:
    """The true count leans on the same audited nuclei as the right one, so their errors offset."""

    def share(scale: float, known: float, true: Total | None = None) -> Interval:
        """`scale` times the right nuclei, over a known count and any true one."""
        count = min(max(right.value, 0), found)
        whole = max(known + (max(true.value, count) if true else 0), 1)
        value = scale * count / whole
        parts, doubt = scale * right.parts, scale**2 * right.doubt
        if true:
            parts, doubt = parts - value * true.parts, doubt + value**2 * true.doubt
        return Interval.of(value, Total(0, parts, right.draws, doubt).variance / whole**2)

    if true is None:
        return Measured(share(1, found))
    return Measured(share(1, found), share(1, 0, true), share(2, found, true))

"""What the slides' summaries say together: the leaderboard, the advice and the groups."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcnet.active.accuracy import Accuracy
from qcnet.core.records import SlideEntry
from qcnet.prediction.advice import SlideAdvice, advise
from qcnet.prediction.intervals import explained, mean_over_slides
from qcnet.prediction.plan import Plan
from qcnet.prediction.summary import FAILED, RESULT, Figures, Summary, quartiles
from qcnet.prediction.wording import listed, percent

COUNTS = ("nuclei", "missed", "spurious", "merged", "split")
"""The figures that add up over slides. The others are averaged."""

MOST_GROUPS = 30
"""A column of the manifest with more values than this is taken for notes, not for a grouping."""

CLOSE = 0.02
"""Estimates without labels do not reliably order sets of nuclei that differ by less."""

_BATCH_SHARE, _BATCH_CHANCE = 0.2, 0.01


@dataclass(frozen=True)
class Cohort:
    """The slides of one run, or one group of them."""

    plan: Plan
    slides: Sequence[Summary]

    @cached_property
    def entries(self) -> dict[str, SlideEntry]:
        return {entry.id: entry for entry in self.plan.entries}

    @cached_property
    def failed(self) -> list[Summary]:
        return [slide for slide in self.slides if slide.status == FAILED]

    @cached_property
    def advice(self) -> dict[str, SlideAdvice]:
        return advise(self.slides, self.plan.policy.advice)

    def topics(self, action: str) -> list[tuple[str, int]]:
        """The commonest grounds for one kind of advice, and how many slides each applies to."""
        given = (each for each in self.advice.values() if each.action == action)
        return Counter(topic for each in given for topic in each.reasons).most_common(4)

    def total(self, name: str) -> float:
        """The sum of one of the summaries' numbers."""
        return sum(getattr(slide, name) or 0 for slide in self.slides)

    def totals(self, name: str) -> dict[str, float]:
        """The sums of one of the summaries' tables, largest first."""
        sums = Counter[str]()
        for slide in self.slides:
            sums.update(getattr(slide, name))
        return dict(sums.most_common())

    @cached_property
    def result(self) -> Figures:
        return self._figures(RESULT)

    @cached_property
    def leaderboard(self) -> dict[str, Figures]:
        """Each candidate's figures, best first. Truth has no say in the order."""
        board = {name: self._figures(name) for name in self.plan.task.candidates}
        chosen = self.totals("chosen")
        order = sorted(board, key=lambda n: (-board[n].get(self.metric, 0), -chosen.get(n, 0)))
        return {name: board[name] for name in order}

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """What the audit of nuclei measures of this very result."""
        evidence = [slide.evidence for slide in self.slides if slide.evidence]
        return Accuracy.of(evidence, self.plan.task.classes, self.plan.marks_store)

    @cached_property
    def metric(self) -> str:
        """The estimate that orders the candidates, if the model gives any."""
        return "pq" if self.plan.settings.metric == "pq" and "pq" in self.result else "dice"

    @cached_property
    def recommendation(self) -> str:
        """Which candidate is best and how plainly, if there are several to estimate."""
        if len(self.leaderboard) < 2 or self.metric not in self.result:
            return ""
        (best, top), (next_best, below), *_ = self.leaderboard.items()
        ahead, behind = (self._values(self.metric, name) for name in (best, next_best))
        gaps = [ahead[slide] - behind[slide] for slide in ahead]
        lead = mean_over_slides(gaps, [self._patient(slide) for slide in ahead])
        unit = "PQ" if self.metric == "pq" else "Dice"
        figures = f"estimated {unit} {top[self.metric]:.2f} against {below[self.metric]:.2f}"
        if lead.mean < CLOSE:
            return f"{best} and {next_best} are too close to call without labels ({figures})."
        if gaps[1:]:
            figures += f", and ahead on {np.sum(np.greater(gaps, 0)):,} of {len(gaps):,} slides"
        verb = "leads" if lead.mean > (lead.margin or np.inf) else "seems to lead"
        return f"Of the candidates, {best} {verb} {next_best} ({figures})."

    @cached_property
    def sizes(self) -> dict[str, list[int]]:
        """The cohort's counts of nuclear area, for each set that has any nuclei."""
        rows = defaultdict(list)
        for slide in self.slides:
            for name, counts in slide.sizes.items():
                rows[name].append(counts)
        return {name: np.sum(each, axis=0).tolist() for name, each in rows.items() if np.any(each)}

    @cached_property
    def area_warning(self) -> str:
        """What mixing does to the sizes of nuclei, if that is enough to bias morphometry."""
        best, sizes = next(iter(self.leaderboard), None), self.sizes
        mixed = sum(count > 0 for count in self.totals("kept").values()) > 1
        if not (mixed and best in sizes and RESULT in sizes):
            return ""
        ours, theirs = quartiles(sizes[RESULT]), quartiles(sizes[best or ""])
        most = np.abs(shifts := ours / theirs - 1).argmax()
        if abs(shifts[most]) <= self.plan.policy.advice.area_shift:
            return ""
        return (
            f"Mixing candidates shifts nuclear area: its "
            f"{('lower quartile', 'median', 'upper quartile')[most]} is {ours[most]:.1f} µm², "
            f"against {theirs[most]:.1f} µm² for {best} alone "
            f"({abs(shifts[most]):.0%} {'more' if shifts[most] > 0 else 'less'}). "
            "For morphometry, use one candidate throughout."
        )

    @cached_property
    def groups(self) -> dict[str, dict[str, Cohort]]:
        """For each of the manifest's other columns that groups slides, those with each value."""
        found: defaultdict[str, defaultdict[str, list[Summary]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for slide in self.slides:
            for column, value in self.entries[slide.slide].groups.items():
                found[column][value].append(slide)
        return {
            column: {value: Cohort(self.plan, values[value]) for value in sorted(values)}
            for column, values in found.items()
            if 1 < len(values) <= MOST_GROUPS and max(map(len, values.values())) > 1
        }

    def batch_effects(self, column: str) -> str:
        """Which of the slides' figures differ with a grouping, beyond chance and by much."""
        measures = defaultdict(list)
        for value, group in self.groups[column].items():
            for slide in group.slides:
                own = {"estimated PQ": slide.pq, "tissue left out": slide.lost_share}
                for name, number in (own | slide.traits).items() if slide.patches else ():
                    if number is not None:
                        measures[name].append((number, value))
        found = {name: explained(*zip(*pairs, strict=True)) for name, pairs in measures.items()}
        effects = [
            f"{percent(share)} in {name.partition(' (')[0]}"
            for name, (share, chance) in sorted(found.items(), key=lambda each: -each[1][0])
            if share >= _BATCH_SHARE and chance < _BATCH_CHANCE
        ]
        if not effects:
            return ""
        return f"Of the variation between slides, {column} explains {listed(effects)}."

    def trait(self, name: str) -> float | None:
        """The median slide's."""
        values = [slide.traits[name] for slide in self.slides if name in slide.traits]
        return float(np.median(values)) if values else None

    def _figures(self, name: str) -> Figures:
        figures = {}
        for key in {key: None for slide in self.slides for key in slide.figures.get(name, {})}:
            values = self._values(key, name)
            figures[key] = sum(values.values()) / (1 if key in COUNTS else len(values))
        if values := self._values("pq", name):
            patients = [self._patient(slide) for slide in values]
            pq, margin = mean_over_slides(list(values.values()), patients, self.plan.saved.pq_error)
            if margin is not None:
                figures |= {"pq_low": max(0, pq - margin), "pq_high": min(1, pq + margin)}
        if name in self.sizes:
            figures["median_area_um2"] = float(quartiles(self.sizes[name])[1])
        return figures

    def _values(self, key: str, name: str) -> dict[str, float]:
        return {s.slide: value for s in self.slides if (value := s.figure(key, name)) is not None}

    def _patient(self, slide: str) -> tuple[str, str]:
        patient = self.entries[slide].patient
        return ("patient", patient) if patient else ("slide", slide)

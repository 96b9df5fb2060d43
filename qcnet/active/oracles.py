"""Oracles, which answer in a person's place in simulations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Box
from qcnet.core.progress import say
from qcnet.core.records import TIE, TIE_MARGIN, PatchId, Status
from qcnet.nuclei.candidate import Candidate
from qcnet.nuclei.metrics import Matching, dice
from qcnet.study.cache import Extractor, Values
from qcnet.study.class_truth import class_truth
from qcnet.study.settings import Metric
from qcnet.study.slide import OpenSources, Sources
from qcnet.study.standing import UNLABELLED, Codes, standing
from qcnet.study.study import Study

type OracleKind = Literal["auto", "truth", "labels"]


@dataclass(frozen=True)
class Oracle:
    """The answers for a study's rows, `UNLABELLED` where it has none.

    Attributes:
        answers: What it says when asked.
        reference: What accuracy is measured against, which leaves out near-ties.
        scores: If there are reference nuclei, each candidate's (rows, K) true "dice", and its "pq"
            if that is the study's metric.
    """

    answers: Codes
    reference: Codes
    scores: dict[str, NDArray[np.float32]] = field(default_factory=dict)

    def erring(self, rate: float, classes: int, rng: np.random.Generator) -> Oracle:
        """One that names a wrong class at random for this share of the rows."""
        slips = (self.answers != UNLABELLED) & (rng.random(len(self.answers)) < rate)
        wrong = (self.answers + rng.integers(1, classes + (self.answers >= classes))) % classes
        return replace(self, answers=np.where(slips, wrong, self.answers).astype(np.int16))

    def labels(self, study: Study, patches: Sequence[PatchId]) -> dict[PatchId, str]:
        """What it says of these patches."""
        return {patch: study.answers[self.answers[study.row(patch)]] for patch in patches}


class TrueScores(Extractor):
    """Each candidate's Dice or PQ against the reference nuclei, both cropped to the patch."""

    def __init__(self, metric: Metric):
        self.name = metric

    def key(self, sources: Sources) -> object:
        return sources.entry.truth is None, sources.truth_key

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        status = np.full(len(windows), Status.UNPROCESSED, np.uint8)
        scores = np.zeros((len(windows), len(sources.candidates)), np.float32)
        truth = sources.truth
        for index, window in enumerate(windows):
            if truth and all(each.processed(window) for each in (truth, *sources.candidates)):
                scores[index] = self._scores(sources.candidates, truth, window)
                status[index] = Status.OK
        return status, scores

    def _scores(self, candidates: Sequence[Candidate], truth: Candidate, box: Box) -> list[float]:
        if self.name == "dice":
            mask = truth.mask(box)
            return [dice(each.mask(box), mask) for each in candidates]
        true, *found = (c.nuclei(box).footprints(box) for c in (truth, *candidates))
        return [Matching(each, true).tally().pq for each in found]


def oracle_of(study: Study, kind: OracleKind, tie_margin: float) -> Oracle:
    """The oracle of this kind. "auto" reads the truth if there is any."""
    if kind == "labels":
        return label_oracle(study)
    if not study.task.candidates:
        return Oracle(classes := class_truth(study), classes)
    has_truth = kind == "truth" or any(slide.entry.truth for slide in study.slides)
    return truth_oracle(study, tie_margin) if has_truth else label_oracle(study)


def checked_oracle(study: Study, kind: OracleKind, tie_margin: float) -> Oracle:
    """As `oracle_of`, saying what it would answer, and refusing if that teaches nothing."""
    oracle = oracle_of(study, kind, tie_margin)
    counts = np.bincount(oracle.answers[oracle.answers >= 0], minlength=len(study.answers))
    tally = ", ".join(f"{name} {n}" for name, n in zip(study.answers, counts, strict=True) if n)
    require(
        np.count_nonzero(counts[: len(study.classes)]) >= 2,
        f"The oracle's answers ({tally}) hold at most one class, so there is nothing to learn. "
        "Add slides on which another candidate is best.",
    )
    say(f"{len(study)} patches from {len(study.slides)} slides. The oracle's answers: {tally}.")
    return oracle


def truth_oracle(study: Study, tie_margin: float = TIE_MARGIN) -> Oracle:
    """Prefers the best by the study's metric, and says `tie` when all are within `tie_margin`.

    A patch is scored only if its best candidate leads the runner-up by that margin.
    """
    require(
        any(slide.entry.truth for slide in study.slides),
        "The truth oracle needs reference nuclei. Give the manifest a truth column.",
    )
    require(len(study.classes) >= 2, "A simulation needs at least two candidates to choose from.")
    metrics: tuple[Metric, ...] = "dice", study.metric
    tables = {metric: study.table(TrueScores(metric)) for metric in metrics}
    known = tables["dice"].ok & tables[study.metric].ok
    require(known.any(), "No patch has usable reference nuclei. Check the truth column's files.")
    scores = {str(metric): table[np.arange(len(study))] for metric, table in tables.items()}
    ranked, best = np.sort(scores[study.metric]), scores[study.metric].argmax(axis=1)

    def against(rival: int) -> Codes:
        tied = ranked[:, -1] - ranked[:, rival] < tie_margin
        codes = np.where(tied, study.answers.index(TIE), best)
        return np.where(known, codes, UNLABELLED).astype(np.int16)

    return Oracle(against(0), against(-2), scores)


def label_oracle(study: Study) -> Oracle:
    """Repeats the labels that the study holds: the manifest's, and a person's answers.

    One that was given without all of today's candidates on offer is left out.
    """
    held = standing(study)
    labels = held[held.complete].codes
    require(
        (labels != UNLABELLED).any(),
        "A simulation needs answers to draw on. Add a truth, label or regions column.",
    )
    return Oracle(labels, labels)

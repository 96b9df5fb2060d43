"""Oracles, which answer in a person's place in simulations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Box
from qcnet.core.records import TIE, TIE_MARGIN, Status
from qcnet.nuclei.metrics import dice
from qcnet.study.cache import Extractor, Values
from qcnet.study.class_truth import class_truth
from qcnet.study.manifest_labels import UNLABELLED, Codes, current_labels, given_labels
from qcnet.study.slide import OpenSources, Sources
from qcnet.study.study import Study


@dataclass(frozen=True)
class Oracle:
    """The answers for a study's rows, `UNLABELLED` where it has none.

    Attributes:
        answers: What it says when asked.
        reference: What accuracy is measured against, which leaves out near-ties.
        dice: (rows, K), each candidate's true Dice, if there are reference nuclei.
    """

    answers: Codes
    reference: Codes
    dice: NDArray[np.float32] | None = None


class TrueDice(Extractor):
    """Each candidate's Dice against the reference nuclei, at the slide's full resolution."""

    name = "dice"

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
                reference = truth.mask(window)
                scores[index] = [dice(each.mask(window), reference) for each in sources.candidates]
                status[index] = Status.OK
        return status, scores


def oracle_of(study: Study, kind: Literal["auto", "truth", "labels"], tie_margin: float) -> Oracle:
    """The oracle of this kind. "auto" reads the truth if there is any."""
    if kind == "labels":
        return label_oracle(study)
    if study.tiles:
        return Oracle(classes := class_truth(study), classes)
    has_truth = kind == "truth" or any(slide.entry.truth for slide in study.slides)
    return truth_oracle(study, tie_margin) if has_truth else label_oracle(study)


def truth_oracle(study: Study, tie_margin: float = TIE_MARGIN) -> Oracle:
    """Prefers the highest Dice, and says `tie` when all are within `tie_margin` of it.

    A patch is scored only if its best candidate leads the runner-up by that margin.
    """
    require(
        any(slide.entry.truth for slide in study.slides),
        "The truth oracle needs reference nuclei. Give the manifest a truth column.",
    )
    require(len(study.classes) >= 2, "A simulation needs at least two candidates to choose from.")
    table = study.table(TrueDice())
    require(table.ok.any(), "No patch has usable reference nuclei. Check the truth column's files.")
    scores = table[np.arange(len(study))]
    ranked, best, tie = np.sort(scores), scores.argmax(axis=1), study.answers.index(TIE)

    def against(rival: int) -> Codes:
        codes = np.where(ranked[:, -1] - ranked[:, rival] < tie_margin, tie, best)
        return np.where(table.ok, codes, UNLABELLED).astype(np.int16)

    return Oracle(against(0), against(-2), scores)


def label_oracle(study: Study) -> Oracle:
    """Repeats the labels that the study holds: the manifest's, and a person's answers."""
    labels = current_labels(study, given_labels(study), study.labels)
    require(
        (labels != UNLABELLED).any(),
        "A simulation needs answers to draw on. Add a truth, label or regions column.",
    )
    return Oracle(labels, labels)

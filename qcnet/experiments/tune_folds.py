"""Scoring a trial's settings on a fold of patients."""

import zlib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from qcnet.active.loop import Loop
from qcnet.active.oracles import Oracle, checked_oracle, oracle_of
from qcnet.core.errors import EmptyPoolError, TooFewLabelsError, require
from qcnet.core.files import digest
from qcnet.experiments.tune_settings import TuneSettings
from qcnet.learn.data import Simulation
from qcnet.study.memory import study_entries
from qcnet.study.settings import StudySettings
from qcnet.study.splits import patient_split, patients
from qcnet.study.standing import UNLABELLED
from qcnet.study.study import Study

UNSEEN = -1
"""The fold of the patients that the search never sees."""

_ROUNDS = 5


class PatientFolds:
    """Each slide's fold of patients."""

    def __init__(self, inputs: list[Path], study: Study, settings: TuneSettings):
        self.inputs, self.folder = inputs, study.folder
        oracle = checked_oracle(study, settings.oracle, settings.tie_margin)
        self._opened = {self._layout(settings): (study, oracle)}
        self.key = zlib.crc32(oracle.answers.tobytes() + oracle.reference.tobytes())
        patient, scored = patients(study), _scored(study, oracle)
        unseen = patient_split(study, scored, settings.seed, settings.folds + 1)
        seen = np.unique(patient[scored & ~unseen])
        require(
            len(seen) >= 2 and (scored & unseen).any(),
            "Tuning needs answers from three patients: two to search on, and one to check it.",
        )
        self.count, fold = min(settings.folds, len(seen)), np.full(patient.max() + 1, UNSEEN)
        fold[np.random.default_rng(settings.seed).permutation(seen)] = np.arange(len(seen))
        fold[seen] %= self.count
        slides, firsts = np.unique(study.slide_of, return_index=True)
        self._of = {
            study.slides[s].id: fold[p] for s, p in zip(slides, patient[firsts], strict=True)
        }

    def hits(self, settings: TuneSettings, fold: int) -> NDArray[np.float64]:
        """The (2, patients) patches right and scored in a fold, after fitting to the others."""
        if (layout := self._layout(settings)) not in self._opened:
            # Not `Study.open`, which would have the folder remember a trial's settings.
            study = Study(study_entries(self.inputs, self.folder, settings), self.folder, settings)
            self._opened[layout] = study, oracle_of(study, settings.oracle, settings.tie_margin)
        study, oracle = self._opened[layout]
        folds = np.array([self._of.get(slide.id, UNSEEN) for slide in study.slides])[study.slide_of]
        askable = (oracle.answers != UNLABELLED) & (folds != fold) & (folds != UNSEEN)
        reference = np.where(folds == fold, oracle.reference, UNLABELLED).astype(np.int16)
        with TemporaryDirectory(dir=self.folder) as scratch:
            simulation = Simulation(Path(scratch), askable, reference, settings.seed)
            data = settings.learner.data(study, settings.trainer, simulation)
            loop = Loop(data, settings.strategy)
            rounds = np.array_split(range(settings.labels), _ROUNDS) if settings.labels else []
            for size in map(len, rounds):
                with suppress(EmptyPoolError, TooFewLabelsError):
                    loop.submit(oracle.labels(study, loop.propose(size)), "oracle")
                    loop.train()
            if not rounds:
                everything = [study.patch(row) for row in data.pool().tolist()]
                loop.submit(oracle.labels(study, everything), "oracle")
                loop.train()
            rows, targets = data.test_set()
            right, patient = loop.probabilities(rows).argmax(axis=1) == targets, data.patients
        return np.array([np.bincount(patient[rows], w, patient.max() + 1) for w in (right, None)])

    @staticmethod
    def _layout(settings: StudySettings) -> str:
        return digest([getattr(settings, each.name) for each in fields(StudySettings)])


def _scored(study: Study, oracle: Oracle) -> NDArray[np.bool_]:
    return np.asarray((oracle.reference >= 0) & (oracle.reference < len(study.classes)))

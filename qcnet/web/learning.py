"""The model's side of the loop, which runs in a thread of its own while labelling goes on."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qcnet.active.advice import Advice
from qcnet.active.audit import Audit, audit_of
from qcnet.active.loop import Loop, Question
from qcnet.active.strategies import Random
from qcnet.core.errors import EmptyPoolError, QcnetError, TooFewLabelsError
from qcnet.core.locks import exclusive
from qcnet.learn.model import Model
from qcnet.learn.scoring import SlideScores, score_slides
from qcnet.prediction.decisions import Decisions, decide
from qcnet.prediction.settings import Policy
from qcnet.study.memory import remember, remembered
from qcnet.study.slide import TiledSlide
from qcnet.web.labelling import REVIEW, Labelling
from qcnet.web.preparation import Preparation
from qcnet.web.problems import described
from qcnet.web.questions import Asked, AskedPatch, contenders
from qcnet.web.settings import LabelSettings

QUICK_BATCH, SLOW_BATCH = 5, 40

_REST = 4
"""After growing the study, wait this many times as long as it took before growing it again."""


class Scored(NamedTuple):
    """One model's scores for a slide, and its own decisions, whatever the labels say."""

    model: Model
    scores: SlideScores
    decisions: Decisions


class Learning:
    """Takes in prepared slides, refits the model, scores patches and keeps the queues full.

    Attributes:
        batch: Answers between refits, or 0 for none unless requested.
        scored: By slide id. While slides are being scored again, some are the last model's.
        policy: How the export turns scores into results.
        note: Why the last refit did not happen, if it did not.
        publications: How often the scores have changed.
    """

    def __init__(
        self, labelling: Labelling, preparation: Preparation, folder: Path, settings: LabelSettings
    ):
        self._labelling, self._preparation = labelling, preparation
        self._folder, self._settings = folder, settings
        usual = QUICK_BATCH if settings.learner.quick else SLOW_BATCH
        self.batch = usual if settings.refit_every is None else settings.refit_every
        self.scored: dict[str, Scored] = {}
        self.policy = Policy()
        self.audit: Audit | None = None
        self.advice: Advice | None = None
        self.note: str | None = None
        self.publications = 0
        self._working = threading.Lock()
        self._request: Future[None] | None = None
        self._slides = self._tried = self._noted = 0
        self._rested = 0.0
        self._fitting = self._resumed = False
        self._trouble: str | None = None

    @property
    def busy(self) -> bool:
        """A refit is due or under way, or the last slides are still being taken in."""
        with self._labelling.lock:
            return self._fitting or self._due or (self._preparation.finished and not self._resumed)

    @property
    def _due(self) -> bool:
        labelling = self._labelling
        hurry = labelling.urgent and self._settings.learner.quick
        enough = hurry or labelling.unlearnt - self._tried >= self.batch
        return bool(self._request or (self.batch and enough))

    def refit(self) -> Future[None]:
        """Ask for a round on the labels as they stand. The future ends when it has been tried."""
        with self._labelling.lock:
            request = self._request = self._request or Future()
        self._labelling.work.set()
        return request

    def is_behind(self) -> bool:
        """Whether the study's last round is not what its learner and labels would now give."""
        loop = self._labelling.loop
        data, card = loop.data, loop.model and loop.model.card
        if card and card.round is not None:
            return (card.kind, card.answers) != (data.learner.name, data.answers_key)
        return bool(len(data.labelled().rows) or data.checkpoint or data.learner.origin)

    def change_classes(self, change: Callable[[], None]) -> None:
        """Make a change to the classes that the study remembers, between rounds and answers."""
        with self._working, self._labelling.lock:
            change()
            self._preparation.settings = replace(self._preparation.settings, classes=None)
            self.scored, self.audit = {}, None
            self._open(self._slides)
        self.refit().result()

    def step(self) -> None:
        """Wait a moment for work, and do it."""
        self._labelling.work.wait(1)
        self._labelling.work.clear()
        try:
            with self._working:
                self._work()
        except (QcnetError, OSError) as error:
            if not self.publications:
                raise
            self.note = self._trouble = described(error)  # a disk may recover, so try again
            time.sleep(1)
        else:
            if self.note == self._trouble:
                self.note = None

    def _work(self) -> None:
        labelling, preparation = self._labelling, self._preparation
        finished, ready = preparation.finished, len(preparation.ready)
        if ready > self._slides and (finished or time.monotonic() > self._rested):
            self._grow(ready)
        if not labelling.is_ready:
            return
        if finished and not self._resumed:
            if self.batch and self.is_behind():
                self.refit()
            self._resumed = True
        if self._due:
            self._fit()
        elif labelling.queues[REVIEW].low:
            self._ask(labelling.loop)
        elif labelling.urgent and not (
            self.batch and self._settings.learner.quick
        ):  # no round follows the change
            labelling.urgent = False
            self.audit = labelling.loop.audit()
        if self._noted != (answered := labelling.answered):
            labelling.loop.study.note_shown()
            self._noted = answered

    def _open(self, count: int, model: Model | None = None) -> Loop:
        """Go on with so many of the prepared slides, and this model or else the study's latest."""
        settings, preparation = self._settings, self._preparation
        study = preparation.study_of(preparation.ready[:count])
        data = settings.learner.data(study, settings.trainer)
        loop = Loop(data, settings.strategy, settings.audit_share)
        loop.model = model = model or data.latest_model()
        if not self._slides:
            study.remember()
            remember(self._folder, background=settings.background)
        judges = bool(model and model.judges_nuclei)
        self.policy = Policy.of(settings.for_export(), remembered(self._folder), judges)
        preparation.failures.update(study.failures)
        self._labelling.adopt(loop)
        self._slides = count
        return loop

    def _grow(self, count: int) -> None:
        start, first = time.monotonic(), not self._slides
        loop = self._open(count, None if first else self._labelling.loop.model)
        self._rested = start + (1 + _REST) * (time.monotonic() - start)
        if first and not self._settings.learner.quick:  # its scores may be a long time coming
            self._ask(Loop(loop.data, Random(), loop.audit_share))
        self._publish(loop.audit() if self._preparation.finished else None)

    def _fit(self) -> None:
        labelling, loop = self._labelling, self._labelling.loop
        with labelling.lock:
            self._fitting, request, self._request = True, self._request, None
            self._tried, labelling.urgent = labelling.unlearnt, False
        try:
            with exclusive(self._folder, "training"):
                loop.train()
            with labelling.lock:
                labelling.unlearnt, self._tried = labelling.unlearnt - self._tried, 0
            self.note = None
            self._publish(audit_of(self._folder))
        except TooFewLabelsError:
            self.note = "The model needs more answers, naming at least two of the choices."
            if loop.model is None:  # any earlier one was fitted on answers since taken back
                self.scored = {}
            self._publish(None)
        except Exception as error:  # labelling goes on, and the next batch tries again
            self.note = f"The refit failed. {described(error)}"
        finally:
            self._fitting = False
            if request:
                request.set_result(None)

    def _publish(self, audit: Audit | None) -> None:
        """Score every slide, then pick the next questions."""
        labelling, loop = self._labelling, self._labelling.loop
        hurried = bool(self.batch) and self._settings.learner.quick
        if hurried and labelling.painted:  # the slide on show does not wait for the whole cohort
            self._score([labelling.slides[labelling.painted]], lambda: False)
            self.publications += 1
        if self._score(loop.study.slides, lambda: hurried and labelling.urgent):
            self.publications += 1
            self.audit = audit
            self._ask(loop)
            self.advice = self.advice if hurried and labelling.urgent else loop.advice()

    def _score(self, slides: Sequence[TiledSlide], stop: Callable[[], bool]) -> bool:
        """Returns False if told to stop, since the next round will then score them."""
        study, model = self._labelling.loop.study, self._labelling.loop.model
        due = [slide for slide in slides if not self._is_scored(slide, model)]
        for scores in score_slides(model, study, due) if model else ():
            assert model is not None
            decisions = decide(study.task, scores, exclude_unusable=self.policy.exclude_unusable)
            self.scored[scores.slide.id] = Scored(model, scores, decisions)
            if stop():
                return False
        return True

    def _is_scored(self, slide: TiledSlide, model: Model | None) -> bool:
        return slide.id in self.scored and self.scored[slide.id].model is model

    def _ask(self, loop: Loop) -> None:
        labelling, study = self._labelling, loop.study
        queue, chances = labelling.queues[REVIEW], None
        with labelling.lock:
            taken, reopenings = queue.taken().values(), queue.reopenings
        if all(self._is_scored(slide, labelling.loop.model) for slide in study.slides):
            chances = np.concatenate(
                [self.scored[s.id].decisions.probabilities for s in study.slides]
            )

        def asked(question: Question) -> Asked:
            own = None if chances is None else chances[study.row(question.patch)]
            return AskedPatch.of(
                loop, question, contenders(len(study.task.candidates), own, question.patch)
            )

        exclude = [each.question.patch for each in taken if isinstance(each, AskedPatch)]
        try:
            questions = list(map(asked, loop.questions(queue.depth, exclude, chances)))
        except EmptyPoolError:
            questions = []
        with labelling.lock:
            queue.refill(questions, reopenings)
            labelling.touch()

"""The model's side of the loop, which runs in a thread of its own while labelling goes on."""

import threading
import time
from concurrent.futures import Future
from pathlib import Path

from qcnet.active.audit import Audit, audit_of
from qcnet.active.loop import Loop
from qcnet.active.strategies import Random
from qcnet.classical.skops_import import import_skops
from qcnet.core.card import Card
from qcnet.core.errors import EmptyPoolError, QcnetError, TooFewLabelsError
from qcnet.core.locks import exclusive
from qcnet.study.manifest_labels import UNLABELLED
from qcnet.web.desk import Desk
from qcnet.web.preparation import Preparation
from qcnet.web.problems import described
from qcnet.web.queue import DEPTH
from qcnet.web.scores import ScoredLoop
from qcnet.web.settings import LabelSettings

QUICK_BATCH, SLOW_BATCH = 5, 40

_REST = 4
"""After growing the study, wait this many times as long as it took before growing it again."""


class Coach:
    """Takes in prepared slides, refits the model, scores patches and keeps the queue full.

    Attributes:
        batch: Answers between refits, or 0 for none unless requested.
        card: Describes the model whose scores are on show.
        note: Why the last refit did not happen, if it did not.
        publications: How often the scores have changed.
    """

    def __init__(self, desk: Desk, preparation: Preparation, folder: Path, settings: LabelSettings):
        self._desk, self._preparation = desk, preparation
        self._folder, self._settings = folder, settings
        usual = QUICK_BATCH if settings.learner.quick else SLOW_BATCH
        self.batch = usual if settings.refit_every is None else settings.refit_every
        self.card: Card | None = None
        self.audit: Audit | None = audit_of(folder)
        self.note: str | None = None
        self.fitting = False
        self.publications = 0
        self._wake = threading.Event()
        self._request: Future[None] | None = None
        self._slides = self._tried = self._rounds = 0
        self._rested = 0.0
        self._resumed = self._fitted_early = False
        self._trouble: str | None = None
        desk.changed = self.wake

    @property
    def busy(self) -> bool:
        return self.fitting or self._request is not None

    def wake(self) -> None:
        self._wake.set()

    def refit(self) -> Future[None]:
        """Ask for a round on the labels as they stand. The future ends when it has been tried."""
        with self._desk.lock:
            request = self._request = self._request or Future()
        self.wake()
        return request

    def step(self) -> None:
        """Wait a moment for work, and do it."""
        self._wake.wait(1)
        self._wake.clear()
        try:
            self._work()
        except (QcnetError, OSError) as error:
            if not self._desk.is_ready:
                raise
            self.note = self._trouble = described(error)  # a disk may recover, so try again
            time.sleep(1)
        else:
            if self.note == self._trouble:
                self.note = None

    def _work(self) -> None:
        desk, preparation = self._desk, self._preparation
        finished, ready = preparation.finished, len(preparation.ready)
        if ready > self._slides and (finished or time.monotonic() > self._rested):
            self._grow(ready)
        if not desk.is_ready:
            return
        if finished and not self._resumed:
            self._resumed = True
            if self.batch and self._behind():
                self.refit()
        if self._due():
            self._fit()
        elif desk.queue.low:
            self._ask(desk.loop)

    def _grow(self, count: int) -> None:
        start, desk, settings = time.monotonic(), self._desk, self._settings
        study = self._preparation.study_of(self._preparation.ready[:count])
        data = settings.learner.rounds(study, settings.trainer)
        loop = ScoredLoop(data, settings.strategy, settings.audit_share)
        loop.scores = {}
        if first := not desk.is_ready:
            study.remember()
            loop.model  # noqa: B018 (a damaged checkpoint ends the command, by name)
            if study.tiles:  # now, so that the first click does not wait for it
                import_skops()
        else:
            loop.model, loop.scores = desk.loop.model, desk.loop.scores
            late_labels = (data.labels()[len(desk.loop.study) :] != UNLABELLED).any()
            self._fitted_early |= bool(self._rounds and late_labels)
        for slide, message in study.failures.items():
            self._preparation.failures.setdefault(slide, message)
        desk.adopt(loop)
        self._slides, self._rested = count, start + (1 + _REST) * (time.monotonic() - start)
        if first and not settings.learner.quick:  # its scores may be a long time coming
            self._ask(Loop(data, Random(), settings.audit_share))
        self._publish()

    def _behind(self) -> bool:
        """Whether there may be labels, from an earlier run or a late slide, that no round saw."""
        data = self._desk.loop.data
        if not len(data.labelled().rows):
            return False
        suited = self.card and self.card.kind == data.learner.name
        if data.checkpoint is None or not suited or self._fitted_early:
            return True
        store = data.store.path
        return store.exists() and store.stat().st_mtime > data.checkpoint.stat().st_mtime

    def _due(self) -> bool:
        desk = self._desk
        watched = desk.redrawn and self._settings.learner.quick
        enough = watched or desk.unlearnt - self._tried >= self.batch
        return self._request is not None or bool(self.batch and enough)

    def _fit(self) -> None:
        desk = self._desk
        with desk.lock:
            self.fitting, request, self._request = True, self._request, None
            self._tried, desk.redrawn = desk.unlearnt, False
        try:
            with exclusive(self._folder, "training"):
                desk.loop.train()
            with desk.lock:
                desk.unlearnt, self._tried = desk.unlearnt - self._tried, 0
            self.note, self._rounds = None, self._rounds + 1
            self._publish()
        except TooFewLabelsError:
            self.note = "The model needs more answers, naming at least two of the choices."
            self._publish()
        except Exception as error:  # labelling goes on, and the next batch tries again
            self.note = f"The refit failed. {described(error)}"
        finally:
            self.fitting = False
            if request:
                request.set_result(None)

    def _publish(self) -> None:
        desk, loop = self._desk, self._desk.loop
        hurried = loop.study.tiles and self._settings.learner.quick and self.batch > 0
        if hurried and desk.painted:  # the slide on show does not wait for the rest of the cohort
            loop.score_one(desk.slides[desk.painted])
            self.publications += 1
        if not loop.score(stop=lambda: hurried and desk.redrawn):
            return  # another click has come, and its round will score them
        self.publications += 1
        self.card = loop.model.card if loop.model else None
        self.audit = audit_of(self._folder)
        self._ask(loop)

    def _ask(self, loop: Loop) -> None:
        desk = self._desk
        with desk.lock:
            taken, reopenings = desk.queue.taken(), desk.queue.reopenings
        try:
            questions = loop.questions(DEPTH, exclude=taken)
        except EmptyPoolError:
            questions = []
        with desk.lock:
            desk.queue.refill(questions, reopenings)
            desk.touch()

"""A person's side of the loop: questions, answers and taking them back."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qcnet.active.loop import Question
from qcnet.core.errors import QcnetError, require
from qcnet.core.records import PatchId
from qcnet.study.manifest_labels import UNLABELLED, Codes
from qcnet.study.slide import TiledSlide
from qcnet.web.queue import Queue
from qcnet.web.scores import ScoredLoop


class Step(NamedTuple):
    """Something a tab did. A skip has no action, and an edit on the slide no question."""

    action: int | None
    question: Question | None


class Desk:
    """Threads may share it. Each change is in the label store before its method returns.

    Attributes:
        source: What the store records as the origin of these answers.
        slides: Those that may be labelled, by id.
        revision: Rises whenever the labels, slides or scores change.
        unlearnt: Changes to the labels since the last fit began.
        redrawn: One of those was made on the slide, in sight of the heatmap.
        painted: The id of the slide that was last drawn on.
        changed: Called after anything that may make work for the learner.
    """

    source = "page"

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.queue = Queue(self._is_open)
        self.revision = self.unlearnt = 0
        self.redrawn = False
        self.painted = ""
        self.changed: Callable[[], None] = lambda: None
        self.slides: dict[str, TiledSlide] = {}
        self._loop: ScoredLoop | None = None
        self._labels: Codes = np.empty(0, np.int16)
        self._steps: dict[str, list[Step]] = defaultdict(list)

    @property
    def is_ready(self) -> bool:
        return self._loop is not None

    @property
    def loop(self) -> ScoredLoop:
        if self._loop is None:
            raise QcnetError("No slide is ready yet. Wait for the first to be prepared.")
        return self._loop

    def adopt(self, loop: ScoredLoop) -> None:
        """Carry on over a study that has grown."""
        with self.lock:
            self._labels, self._loop = loop.data.labels().copy(), loop
            self.slides = {slide.id: slide for slide in loop.study.slides}
            self.queue.reopen()
            self.touch()

    def touch(self) -> None:
        """Have the open tabs look again."""
        with self.lock:
            self.revision += 1

    def labels(self, slide: TiledSlide | None = None) -> Codes:
        """A copy of the labels as they stand, of one slide or of all."""
        with self.lock:
            return self._labels[self.loop.study.rows(slide.id)] if slide else self._labels.copy()

    def questions(self, tab: str) -> tuple[list[PatchId], bool]:
        """What a tab is to ask next, audits unmarked, and whether the pool has run out."""
        with self.lock:
            hand, exhausted = self.queue.deal(tab), self.queue.exhausted
        self.changed()
        return [question.patch for question in hand], exhausted

    def answer(self, tab: str, patch: PatchId, label: str) -> None:
        """Answer a question, or correct an earlier answer."""
        with self.lock:
            question = self.queue.held(tab, patch)
            audit = [patch] if question and question.audit else []
            self._steps[tab].append(Step(self._submit([patch], label, audit), question))
        self.changed()

    def paint(self, tab: str, patches: Sequence[PatchId], label: str) -> None:
        """Label patches chosen on the slide, as one action."""
        with self.lock:
            self._steps[tab].append(Step(self._submit(patches, label, []), None))
            self.redrawn, self.painted = True, patches[0].slide
        self.changed()

    def skip(self, tab: str, patch: PatchId) -> None:
        with self.lock:
            if question := self.queue.held(tab, patch):
                self.queue.skipped.add(patch)
                self._steps[tab].append(Step(None, question))

    def ask_skipped(self) -> None:
        with self.lock:
            self.queue.skipped.clear()
            self.queue.reopen()
        self.changed()

    def undo(self, tab: str, action: int | None = None) -> int:
        """Take back an action, by default the tab's own latest. Returns how many patches it had."""
        with self.lock:
            steps = self._steps[tab]
            require(steps or action is not None, "This tab has nothing to undo. See Answers.")
            step = steps[-1] if action is None else Step(action, None)
            count = 1
            if step.action is not None:
                count = len(self.loop.data.store.undo(self.source, step.action))
                self._labels = self.loop.data.labels().copy()
                self._note(count)
                self.redrawn |= step.question is None
                self.queue.reopen()
            if action is None:
                steps.pop()
            else:
                steps[:] = [each for each in steps if each.action != action]
            if step.question:
                self.queue.put_back(tab, step.question)
        self.changed()
        return count

    def _submit(self, patches: Sequence[PatchId], label: str, audit: Sequence[PatchId]) -> int:
        study = self.loop.study
        action = self.loop.submit(dict.fromkeys(patches, label), self.source, audit)
        self._labels[np.array([study.row(patch) for patch in patches])] = study.answers.index(label)
        self._note(len(patches))
        return action

    def _note(self, changes: int) -> None:
        self.unlearnt += changes
        self.touch()

    def _is_open(self, patch: PatchId) -> bool:
        row = self.loop.study.row(patch)
        return row is not None and self._labels[row] == UNLABELLED

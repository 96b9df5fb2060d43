"""A person's side of the loop: answering, drawing, undoing and redoing."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from qcnet.active.loop import Loop
from qcnet.core.errors import QcnetError, require
from qcnet.core.geometry import Box
from qcnet.core.records import PatchId
from qcnet.study.marks import Probe
from qcnet.study.marks import marks as marks_of
from qcnet.study.slide import TiledSlide
from qcnet.study.standing import UNLABELLED, Codes, history
from qcnet.web.questions import (
    SOURCE,
    Asked,
    AskedPatch,
    AskedProbe,
    Marks,
    asked_again,
    probe_history,
)
from qcnet.web.queue import QuestionQueue

REVIEW, NUCLEI = "review", "nuclei"
"""The views that ask questions: about patches, and about single nuclei and fields."""


class Caller(NamedTuple):
    """A browser tab, and the name of the person at it if they gave one."""

    tab: str
    who: str | None


@dataclass(frozen=True)
class Step:
    """Something that a tab did, in words and with its place. A skip has no action.

    Attributes:
        asked: The view that asked, and its question, unless the person chose the place.
    """

    name: str
    slide: str
    box: Box
    action: int | None
    asked: tuple[str, Asked] | None = None

    @classmethod
    def at(cls, said: str, slide: str, box: Box, action: int | None) -> Step:
        return cls(f"{said} on {slide} at x {box.x}, y {box.y}", slide, box, action)


@dataclass
class _Tab:
    done: list[Step] = field(default_factory=list)
    undone: list[Step] = field(default_factory=list)


class Labelling:
    """Threads may share it. Each change is in the label store before its method returns.

    Attributes:
        slides: Those that may be labelled, by id.
        revision: Rises whenever the labels, slides or scores change.
        answered, undos: Rise whenever the labels do, and whenever one is taken back.
        unlearnt: Changes to the labels since the last fit began.
        urgent: One of those was an undo, or was made in sight of the heatmap.
        painted: The id of the slide that was last drawn on.
        work: Set after anything that may make work for the learner.
    """

    def __init__(self) -> None:
        self.lock, self.work = threading.RLock(), threading.Event()
        self.queues = {
            REVIEW: QuestionQueue(self._is_open, 200),
            NUCLEI: QuestionQueue(self._is_open, 40),
        }
        self.revision = self.answered = self.undos = self.unlearnt = 0
        self.urgent = False
        self.painted = ""
        self.slides: dict[str, TiledSlide] = {}
        self._loop: Loop | None = None
        self._labels: Codes = np.empty(0, np.int16)
        self._probed: set[tuple[str, bool]] = set()
        self._tabs: dict[str, _Tab] = defaultdict(_Tab)

    @property
    def is_ready(self) -> bool:
        return self._loop is not None

    @property
    def loop(self) -> Loop:
        if self._loop is None:
            raise QcnetError("No slide is ready yet. Wait for the first to be prepared.")
        return self._loop

    def adopt(self, loop: Loop) -> None:
        """Carry on over a study that has more slides or other classes."""
        with self.lock:
            self._read_labels(loop)
            self.slides = {slide.id: slide for slide in loop.study.slides}
            self.touch()

    def touch(self) -> None:
        """Have the open tabs look again."""
        with self.lock:
            self.revision += 1

    def labels(self, slide: TiledSlide | None = None) -> Codes:
        """A copy of the patches' labels as they stand, of one slide or of all."""
        with self.lock:
            return self._labels[self.loop.study.rows(slide.id)] if slide else self._labels.copy()

    def answer(self, caller: Caller, view: str, key: str, choice: int, marks: Marks) -> None:
        """Answer one of the questions that a tab holds."""
        with self.lock:
            question = self._held(caller, view, key)
            self._note(
                caller,
                replace(self._submit(caller, question, choice, marks), asked=(view, question)),
            )

    def correct(self, caller: Caller, question: Asked, choice: int, marks: Marks) -> None:
        """Answer a question again."""
        with self.lock:
            self.urgent = True
            self._note(caller, self._submit(caller, question, choice, marks))

    def skip(self, caller: Caller, view: str, key: str) -> None:
        with self.lock:
            question = self.queues[view].skipped[key] = self._held(caller, view, key)
            step = Step.at("a skip", question.slide.id, question.box, None)
            self._note(caller, replace(step, asked=(view, question)))

    def paint(self, caller: Caller, patches: Sequence[PatchId], label: str) -> None:
        """Label patches chosen on one slide, as one action."""
        with self.lock:
            labels = dict.fromkeys(patches, label)
            action = self.loop.submit(labels, SOURCE, who=caller.who, defer=True)
            self._set_labels(patches, label)
            self.urgent, self.painted = True, patches[0].slide
            self._note(caller, self._step(action, patches, label))

    def undo(self, caller: Caller, action: int | None = None) -> Step:
        """Take back an action, by default the tab's own latest step."""
        with self.lock:
            own = self._tabs[caller.tab]
            require(own.done or action is not None, "This tab has nothing to undo. See Answers.")
            step = own.done[-1] if action is None else self._stored_step(action)
            stood = step.action is None or self.loop.data.store.undo(
                SOURCE, step.action, caller.who
            )
            own.done = _without(step, own.done)
            require(stood, f"{step.name[0].upper()}{step.name[1:]} has been undone already.")
            own.undone.append(step)
            self.undos += step.action is not None
            self._follow_store(step)
            if step.asked:
                self.queues[step.asked[0]].put_first(caller.tab, step.asked[1])
            return step

    def redo(self, caller: Caller, action: int | None = None) -> tuple[Step, Step]:
        """Give an action again, by default the tab's last undone. Returns it as it was, and is."""
        with self.lock:
            own = self._tabs[caller.tab]
            require(own.undone or action is not None, "This tab has nothing to redo.")
            step = again = own.undone[-1] if action is None else self._stored_step(action)
            if step.action is not None:
                again = replace(
                    step, action=self.loop.data.store.redo(SOURCE, step.action, caller.who)
                )
            elif step.asked:
                self.queues[step.asked[0]].skipped[step.asked[1].key] = step.asked[1]
            own.undone = _without(step, own.undone)
            own.done.append(again)
            self._follow_store(step)
            return step, again

    def _held(self, caller: Caller, view: str, key: str) -> Asked:
        question = self.queues[view].held(caller.tab, key)
        if question is None:
            raise QcnetError("That question has been answered, or has moved to another tab.")
        return question

    def _submit(self, caller: Caller, question: Asked, choice: int, marks: Marks) -> Step:
        action, said = question.submit(self.loop, choice, marks, caller.who)
        if isinstance(question, AskedPatch):
            self._set_labels([question.question.patch], question.choices(self.loop)[choice])
        elif isinstance(question, AskedProbe):
            self._probed |= _closed_by([question.probe])
            self._changed(int(not question.probe.audit))  # the audit's are never learnt from
        return Step.at(said, question.slide.id, question.box, action)

    def _set_labels(self, patches: Sequence[PatchId], label: str) -> None:
        study = self.loop.study
        self._labels[np.array([study.row(patch) for patch in patches])] = study.answers.index(label)
        self._changed(len(patches))

    def _note(self, caller: Caller, step: Step) -> None:
        self._tabs[caller.tab].done.append(step)
        self._tabs[caller.tab].undone.clear()

    def _changed(self, count: int) -> None:
        self.unlearnt += count
        self.answered += 1
        self.touch()
        self.work.set()

    def _follow_store(self, step: Step) -> None:
        if step.action is not None:
            self._read_labels(self.loop)
            self.urgent = True
            self._changed(1)

    def _read_labels(self, loop: Loop) -> None:
        self._labels, self._loop = loop.data.labels().copy(), loop
        self._probed = _closed_by([mark.probe for mark in marks_of(loop.study)])
        for queue in self.queues.values():
            queue.reopen()

    def _stored_step(self, action: int) -> Step:
        for answer in probe_history(self.loop.study):
            if answer.action == action:
                box = asked_again(self.loop, answer)[0].box
                return Step.at(f"“{answer.label}”", answer.patch.slide, box, action)
        found = [each for each in history(self.loop.study) if each.action == action]
        found = [each for each in found if each.patch.slide in self.slides]
        require(found, f"No slide that is open has an answer from action {action}.")
        labels = {each.label for each in found}
        return self._step(action, [each.patch for each in found], "”, “".join(sorted(labels)))

    def _step(self, action: int, patches: Sequence[PatchId], label: str) -> Step:
        slide, grid = patches[0].slide, self.slides[patches[0].slide].grid
        corners = np.array([patch[1:] for patch in patches if patch.slide == slide])
        sides = np.ptp(corners, axis=0) + np.array([grid.patch_width, grid.patch_height])
        box = Box(*corners.min(axis=0).tolist(), *sides.tolist())
        if len(patches) == 1:
            return Step.at(f"“{label}”", slide, box, action)
        others = " and others" * (len(corners) < len(patches))
        return Step(f"“{label}” on {len(patches):,} patches of {slide}{others}", slide, box, action)

    def _is_open(self, question: Asked) -> bool:
        if isinstance(question, AskedProbe):
            # The audit may ask again about what the model chose, or it would lack those.
            return (question.key, question.probe.audit) not in self._probed
        assert isinstance(question, AskedPatch)
        row = self.loop.study.row(question.question.patch)
        return row is not None and self._labels[row] == UNLABELLED


def _closed_by(answered: Sequence[Probe]) -> set[tuple[str, bool]]:
    return {(repr(each.key), audit) for each in answered for audit in {False, each.audit}}


def _without(step: Step, steps: list[Step]) -> list[Step]:
    return [s for s in steps if s is not step and (s.action is None or s.action != step.action)]

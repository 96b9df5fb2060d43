"""What was decided about each patch of a slide, by a model and by people."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.files import atomic
from qcnet.core.geometry import Grid
from qcnet.core.records import ARTEFACT, NONE, Status
from qcnet.imaging.heatmap import patch_colours
from qcnet.learn.model import PROBABILITY, QUALITY, REJECTION, Scores
from qcnet.learn.scoring import SlideScores
from qcnet.study.task import Flags, Task, uncertainty

NOTHING = -1
"""In place of a choice, a label or a patch."""

SOURCES = ("model", "label", "slide")
MODEL, LABEL, SLIDE = range(len(SOURCES))

PQ, CAUSE, NOVELTY, STAIN = "pq:", "artefact:", "novelty", "stain:"


@dataclass(frozen=True)
class Decisions:
    """The N patches of tissue in one slide.

    Attributes:
        corners: (N, 2), each patch's top left level-0 x and y.
        status: Each patch's `Status`.
        scores: The model's columns, NaN where a patch is not OK.
        label: A person's answer, as a position in the task's `answers`, or `NOTHING`.
        allowed: (N, K), the classes that the answer leaves possible.
        choice: The outcome, as `label`. It is never `tie`.
        source: Who made the choice, as a position in `SOURCES`.
    """

    task: Task
    grid: Grid
    corners: NDArray[np.int64]
    status: NDArray[np.uint8]
    scores: Scores = field(repr=False)
    label: NDArray[np.int16]
    allowed: Flags
    choice: NDArray[np.int16]
    source: NDArray[np.uint8]

    def unanimous(self, weights: NDArray[np.float32]) -> Decisions:
        """The same with one class throughout: the likeliest on average, labels counting as sure.

        Patches that are left out have no say, and stay as they are.
        """
        usable = self.usable
        votes = self.probabilities[usable]
        stated = self.source[usable] == LABEL
        votes[stated] = np.eye(len(self.task.classes))[self.choice[usable][stated]]
        choice, source = self.choice.copy(), self.source.copy()
        choice[usable], source[usable] = np.argmax(weights[usable] @ votes), SLIDE
        return replace(self, choice=choice, source=source)

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def usable(self) -> Flags:
        """The patches whose choice is one of the classes."""
        return (self.choice >= 0) & (self.choice < len(self.task.classes))

    @cached_property
    def unusable(self) -> NDArray[np.str_]:
        """Each patch's cause if it is an artefact, else empty. A person need not name a cause."""
        causes = {ARTEFACT: np.full(len(self), 0.5, np.float32)} | _causes(self.scores)
        likeliest = np.array(list(causes))[np.argmax(list(causes.values()), axis=0)]
        return np.where(self.chose(ARTEFACT), likeliest, "")

    @property
    def probabilities(self) -> NDArray[np.float32]:
        """(N, K), the model's own, whatever the labels say."""
        return np.stack([self.scores[PROBABILITY + name] for name in self.task.classes], axis=1)

    @cached_property
    def uncertainty(self) -> NDArray[np.float32]:
        """The model's own, from 0 to 1."""
        return uncertainty(self.probabilities)

    @property
    def quality(self) -> NDArray[np.float32] | None:
        """The chosen candidate's estimated Dice."""
        return self.of_choice(QUALITY)

    @property
    def unanswered(self) -> Flags:
        """The usable patches that only the model has judged."""
        return self.usable & (self.label == NOTHING)

    @property
    def rejected(self) -> Flags:
        """The patches where no candidate is acceptable, to a person or else to the model."""
        return self.chose(NONE) | self.unanswered & (self.scores.get(REJECTION, 0) > 0.5)

    def uncertain(self, above: float) -> Flags:
        """The patches that the model is unsure of, and nobody has answered."""
        return self.unanswered & self.task.unsure(self.probabilities, above)

    def chose(self, verdict: str) -> Flags:
        """The patches whose choice is `none`, or is `artefact`."""
        if verdict not in self.task.verdicts:
            return np.zeros(len(self), bool)
        return self.choice == self.task.answers.index(verdict)

    def of_choice(self, prefix: str) -> NDArray[np.float32] | None:
        """The chosen class's score of one kind, or NaN, if the model gives such scores."""
        if prefix + self.task.classes[0] not in self.scores:
            return None
        columns = np.stack([self.scores[prefix + name] for name in self.task.classes])
        chosen = columns[self.choice * self.usable, np.arange(len(self))]
        return np.where(self.usable, chosen, np.float32("nan"))

    def patches_at(self, points: NDArray[np.float64]) -> NDArray[np.intp]:
        """The patch that holds each of (M, 2) level-0 points, or `NOTHING`."""
        rows, columns = self.grid.shape
        patches = np.full((rows + 1, columns + 1), NOTHING)  # the last of each is off the slide
        patches[self.grid.cells(self.corners)] = np.arange(len(self))
        row, column = self.grid.cells(np.floor(points).astype(np.int64))
        return patches[row.clip(-1, rows), column.clip(-1, columns)]

    def colours(self, uncertain_above: float) -> NDArray[np.uint8]:
        """(N, 3), for a heatmap."""
        pale, dark = self.task.shading(self.uncertain(uncertain_above), self.rejected)
        return patch_colours(self.choice, len(self.task.classes), pale, dark)

    def save(self, path: Path) -> None:
        """Write an `.npz` file that `load` reads."""
        with atomic(path) as draft:
            np.savez(
                draft,
                grid=list(vars(self.grid).values()),
                names=list(self.scores),
                scores=list(self.scores.values()),
                **{name: getattr(self, name) for name in _ARRAYS},
            )

    @classmethod
    def load(cls, path: Path, task: Task) -> Decisions:
        with np.load(path) as stored:
            return cls(
                task,
                Grid(*stored["grid"].tolist()),
                scores=dict(zip(stored["names"].tolist(), stored["scores"], strict=True)),
                **{name: stored[name] for name in _ARRAYS},
            )


_ARRAYS = ("corners", "status", "label", "allowed", "choice", "source")


def decide(
    task: Task,
    scored: SlideScores,
    label: NDArray[np.int16] | None = None,
    allowed: Flags | None = None,
    exclude_unusable: bool = True,
) -> Decisions:
    """Take the likeliest class that each patch's answer allows, or else the answer itself.

    An answer speaks only of what was shown, so a candidate that was not may still be chosen.

    Args:
        exclude_unusable: Call an unanswered patch an artefact if the model finds a cause.
    """
    slide, status, scores = scored
    label = np.full(len(status), NOTHING, np.int16) if label is None else label
    allowed = np.ones((len(status), len(task.classes)), bool) if allowed is None else allowed
    chances = np.stack([scores[PROBABILITY + name] for name in task.classes], axis=1)
    choice = np.where(allowed.any(axis=1), np.where(allowed, chances, -1).argmax(axis=1), label)
    source = np.where(choice == label, LABEL, MODEL).astype(np.uint8)
    if exclude_unusable and (causes := _causes(scores)):
        found = np.max(list(causes.values()), axis=0) > 0.5
        choice[found & (label == NOTHING)] = task.answers.index(ARTEFACT)
    choice[status != Status.OK], source[status != Status.OK] = NOTHING, MODEL
    outcome = label, allowed, choice.astype(np.int16), source
    return Decisions(task, slide.grid, slide.corners, status, scores, *outcome)


def _causes(scores: Scores) -> Scores:
    return {name.removeprefix(CAUSE): scores[name] for name in scores if name.startswith(CAUSE)}

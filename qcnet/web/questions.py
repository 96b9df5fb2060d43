"""The questions that the page asks: what each shows, and what a choice in it means."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import numpy as np
from numpy.typing import NDArray

from qcnet.active.loop import Loop, Question
from qcnet.core.errors import require
from qcnet.core.geometry import Box
from qcnet.nuclei.verdicts import Verdict
from qcnet.study.labels import FIELD, NUCLEUS, PATCH, Answer
from qcnet.study.marks import Mark, Point, Probe
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

type Json = dict[str, Any]
type Marks = tuple[Point, ...]

SOURCE = "page"
"""What the store records as the origin of these answers."""

_MOST_PANELS = 3
_CONTENDING = 0.1
"""With more candidates than panels, a third is shown only if it is this likely to be best."""
_SURROUND = 0.1
"""A question shows this share of its side around it."""


@dataclass(frozen=True)
class Asked(ABC):
    """A question as it is shown. Nothing that the page is told of it gives away a model's guess."""

    slide: TiledSlide

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def key(self) -> str:
        """Names what it is about, however that is shown."""

    @property
    @abstractmethod
    def box(self) -> Box:
        """What is judged."""

    @abstractmethod
    def display(self) -> tuple[Box, int, str]:
        """The box to show, in how many panels, and the route of their outlines under its slide."""

    @abstractmethod
    def submit(self, loop: Loop, choice: int, marks: Marks, who: str | None) -> tuple[int, str]:
        """Store the choice at this position. Returns the action, and words for what was said."""

    def json(self, number: int) -> Json:
        view, panels, outlines = self.display()
        return {
            "kind": self.kind,
            "key": self.key,
            "id": self.slide.id,
            "box": self.box,
            "view": view,
            "mpp": self.slide.mpp[0],
            "panels": panels,
            "pictureRoute": f"slides/{number}/{route('picture', view)}",
            "outlinesRoute": f"slides/{number}/{outlines}",
        }


@dataclass(frozen=True)
class AskedPatch(Asked):
    """Which candidate is best on a patch, or which class a tile has.

    Attributes:
        shown: The candidate in each panel, as a position in the study's order.
    """

    question: Question
    shown: tuple[int, ...]

    @classmethod
    def of(cls, loop: Loop, question: Question, offered: Sequence[int]) -> AskedPatch:
        """With these candidates shuffled, the same way whenever this patch is shown."""
        name, x, y = question.patch
        rng = np.random.default_rng([loop.data.seed, x, y, *name.encode()])
        shown = rng.permutation(sorted(offered)).tolist()
        return cls(loop.study.slide(name), question, tuple(shown))

    @property
    def kind(self) -> str:
        return PATCH

    @property
    def key(self) -> str:
        return "/".join(map(str, self.question.patch))

    @property
    def box(self) -> Box:
        return self.slide.grid.box(*self.question.patch[1:])

    def display(self) -> tuple[Box, int, str]:
        view = surroundings(self.slide.grid.window(*self.question.patch[1:]))
        return view, len(self.shown), route("differences", view, candidate=self.shown)

    def choices(self, loop: Loop) -> list[str]:
        """The label behind each choice."""
        task = loop.study.task
        return [*([task.classes[each] for each in self.shown] or task.classes), *task.verdicts]

    def submit(self, loop: Loop, choice: int, marks: Marks, who: str | None) -> tuple[int, str]:
        choices, panels = self.choices(loop), len(self.shown)
        require(choice < len(choices), f"There are only {len(choices)} choices.")
        labels = {self.question.patch: choices[choice]}
        action = loop.submit(labels, SOURCE, [self.question], who, choices[:panels], defer=True)
        # An undone question is asked again, so its candidates must stay unnamed.
        return action, f"outlines {choice + 1}" if choice < panels else f"“{choices[choice]}”"


@dataclass(frozen=True)
class AskedProbe(Asked):
    """What one nucleus is, or which nuclei in a field have no right outline."""

    probe: Probe

    @property
    def kind(self) -> str:
        return self.probe.kind

    @property
    def key(self) -> str:
        return repr(self.probe.key)

    @property
    def box(self) -> Box:
        return self.probe.box

    @property
    def drawn(self) -> dict[str, list[float]]:
        """Its nuclei, as the routes take them."""
        names, nuclei = list(self.slide.entry.candidates), self.probe.nuclei
        nuclei = tuple(each for each in nuclei if each.candidate in names)
        return {
            "candidate": [names.index(each.candidate) for each in nuclei],
            "centre": [axis for each in nuclei for axis in (each.x, each.y)],
        }

    def display(self) -> tuple[Box, int, str]:
        view = surroundings(surroundings(self.box)) if self.kind == FIELD else self.box
        return view, 1, route("picked", view, **self.drawn)

    def submit(self, loop: Loop, choice: int, marks: Marks, who: str | None) -> tuple[int, str]:
        require(choice < len(Verdict), f"There are only {len(Verdict)} choices.")
        verdict = None if self.kind == FIELD else Verdict(choice)
        said = Mark(self.probe, verdict, marks).said(loop.study)
        return loop.data.store.append([said], SOURCE, who), f"“{said.label}”"


def asked_again(loop: Loop, answer: Answer) -> tuple[Asked, int]:
    """The question behind an answer, and the choice made. For a field, how many were clicked."""
    study = loop.study
    if answer.said.kind == PATCH:
        names = study.task.candidates
        offered = [k for k, name in enumerate(names) if name in (answer.offered or names)]
        question = AskedPatch.of(loop, Question(answer.patch, audit=False), offered)
        return question, question.choices(loop).index(answer.label)
    mark = Mark.of(answer.said, answer.patch.slide)
    choice = len(mark.clicks) if mark.verdict is None else int(mark.verdict)
    return AskedProbe(study.slide(mark.probe.slide), mark.probe), choice


def probe_history(study: Study) -> list[Answer]:
    """Every answer about a nucleus or a field of these slides, under their present names."""
    return [
        answer._replace(patch=answer.patch._replace(slide=slide.id))
        for answer in study.labels.history((NUCLEUS, FIELD))
        if (slide := study.matcher.slide(answer.said.view))
    ]


def contenders(count: int, chances: NDArray[np.float32] | None, seed: object) -> list[int]:
    """The two or three of `count` candidates that are worth comparing: the likeliest to be best.

    Args:
        seed: Picks among equals, and among all if there is no model.
    """
    order = np.random.default_rng(list(str(seed).encode())).permutation(count)
    if chances is None or count <= _MOST_PANELS:
        return order[:_MOST_PANELS].tolist()
    order = order[np.argsort(-chances[order], kind="stable")]
    return order[: _MOST_PANELS if chances[order[2]] >= _CONTENDING else 2].tolist()


def surroundings(box: Box) -> Box:
    return box.grown(round(_SURROUND * box.width))


def route(name: str, box: Box, **more: object) -> str:
    """A route that is about a box of a slide."""
    return f"{name}?{urlencode(box._asdict() | more, doseq=True)}"

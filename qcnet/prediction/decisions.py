"""What was decided about each patch of a slide, by a model and by people."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.active.certainty import uncertain
from qcnet.active.strategies import uncertainty
from qcnet.core.files import atomic
from qcnet.core.geometry import Grid
from qcnet.core.records import TIE, VERDICTS, Status
from qcnet.imaging.heatmap import patch_colours
from qcnet.learn.model import Model
from qcnet.study.cache import Rows, Values

NOTHING = -1
"""In place of a choice or a label."""

SOURCES = ("model", "label", "slide")
MODEL, LABEL, SLIDE = range(len(SOURCES))

PROBABILITY, QUALITY, REJECTION = "p:", "quality:", "rejection"

Scores = dict[str, NDArray[np.float32]]


def model_scores(
    model: Model, classes: Sequence[str], count: int, rows: Rows, batches: Iterable[Values]
) -> Scores:
    """All that a model says of `count` patches. Those not among `rows` get NaN.

    Args:
        batches: The encoder's values for those rows, in order.
    """
    scores = {PROBABILITY + name: np.full(count, np.nan, np.float32) for name in classes}
    for values in batches:
        places, rows = np.split(rows, [len(values)])
        chances = model.probabilities(values)
        found = {PROBABILITY + name: chances[:, k] for k, name in enumerate(classes)}
        if (quality := model.quality(values)) is not None:
            found |= {QUALITY + name: quality[:, k] for k, name in enumerate(classes)}
        if (rejection := model.rejection(values)) is not None:
            found[REJECTION] = rejection
        for name, column in found.items():
            if name not in scores:
                scores[name] = np.full(count, np.nan, np.float32)
            scores[name][places] = column
    return scores


@dataclass(frozen=True)
class Decisions:
    """The N patches of tissue in one slide.

    Attributes:
        corners: (N, 2), each patch's top left level-0 x and y.
        status: Each patch's `Status`.
        scores: Columns of N numbers by name, NaN where a patch is not OK. There is a `p:NAME` for
            each class, and there may be others.
        label: A person's answer, as a position in `answers`, or `NOTHING`.
        choice: The outcome, likewise. It is never `tie`.
        source: Who made the choice, as a position in `SOURCES`.
        tiles: The classes are kinds of tissue, not candidates.
    """

    classes: tuple[str, ...]
    grid: Grid
    corners: NDArray[np.int64]
    status: NDArray[np.uint8]
    scores: Scores = field(repr=False)
    label: NDArray[np.int16]
    choice: NDArray[np.int16]
    source: NDArray[np.uint8]
    tiles: bool = False

    @classmethod
    def of(
        cls,
        classes: tuple[str, ...],
        grid: Grid,
        corners: NDArray[np.int64],
        status: NDArray[np.uint8],
        scores: Scores,
        label: NDArray[np.int16] | None = None,
        tiles: bool = False,
    ) -> Decisions:
        """Take each patch's label, or its likeliest class if it has none or is a tie."""
        label = np.full(len(corners), NOTHING, np.int16) if label is None else label
        ok = status == Status.OK
        stated = ok & (label != NOTHING) & (label != len(classes) + VERDICTS.index(TIE))
        likeliest = np.argmax([scores[PROBABILITY + name] for name in classes], axis=0)
        choice = np.where(stated, label, np.where(ok, likeliest, NOTHING)).astype(np.int16)
        source = np.where(stated, LABEL, MODEL).astype(np.uint8)
        return cls(classes, grid, corners, status, scores, label, choice, source, tiles)

    def unanimous(self, weights: NDArray[np.float32]) -> Decisions:
        """The same with one class throughout: the likeliest on average, labels counting as sure.

        Patches labelled `none` or `artefact` have no say, and stay as they are.
        """
        classed = self.classed
        votes = self.probabilities[classed]
        stated = self.source[classed] == LABEL
        votes[stated] = np.eye(len(self.classes))[self.choice[classed][stated]]
        choice, source = self.choice.copy(), self.source.copy()
        choice[classed], source[classed] = np.argmax(weights[classed] @ votes), SLIDE
        return replace(self, choice=choice, source=source)

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def answers(self) -> tuple[str, ...]:
        return self.classes if self.tiles else self.classes + VERDICTS

    @property
    def classed(self) -> NDArray[np.bool_]:
        """The patches whose choice is one of the classes."""
        return (self.choice >= 0) & (self.choice < len(self.classes))

    @property
    def probabilities(self) -> NDArray[np.float32]:
        """(N, K), the model's own, whatever the labels say."""
        return self._per_class(PROBABILITY)

    @cached_property
    def uncertainty(self) -> NDArray[np.float32]:
        """The model's own, from 0 to 1."""
        return uncertainty(self.probabilities)

    @property
    def quality(self) -> NDArray[np.float32] | None:
        """The chosen candidate's estimated Dice, or NaN, if the model gives such estimates."""
        if QUALITY + self.classes[0] not in self.scores:
            return None
        chosen = self._per_class(QUALITY)[np.arange(len(self)), self.choice * self.classed]
        return np.where(self.classed, chosen, np.float32("nan"))

    @property
    def unanswered(self) -> NDArray[np.bool_]:
        """The patches that only the model has judged."""
        return self.classed & (self.label == NOTHING)

    @property
    def rejected(self) -> NDArray[np.bool_]:
        """The patches where the model finds no candidate acceptable, and nobody has answered."""
        return self.unanswered & (self.scores.get(REJECTION, 0) > 0.5)

    def uncertain(self, above: float) -> NDArray[np.bool_]:
        """The patches that the model is unsure of, and nobody has answered.

        Kinds of tissue go by the two-thirds rule, whatever `above` is.
        """
        unsure = uncertain(self.probabilities) if self.tiles else self.uncertainty > above
        return self.unanswered & unsure

    def colours(self, uncertain_above: float) -> NDArray[np.uint8]:
        """(N, 3), for a heatmap. Uncertain patches are pale, and uncertain tiles dark."""
        unsure = self.uncertain(uncertain_above)
        pale, dark = (False, unsure) if self.tiles else (unsure, self.rejected)
        return patch_colours(self.choice, len(self.classes), pale, dark)

    def save(self, path: Path) -> None:
        """Write an `.npz` file that `load` reads."""
        with atomic(path) as draft:
            np.savez(
                draft,
                classes=self.classes,
                grid=list(vars(self.grid).values()),
                tiles=self.tiles,
                names=list(self.scores),
                scores=list(self.scores.values()),
                **{name: getattr(self, name) for name in _ARRAYS},
            )

    @classmethod
    def load(cls, path: Path) -> Decisions:
        with np.load(path) as stored:
            return cls(
                classes=tuple(stored["classes"].tolist()),
                tiles=bool(stored.get("tiles", False)),
                grid=Grid(*stored["grid"].tolist()),
                scores=dict(zip(stored["names"].tolist(), stored["scores"], strict=True)),
                **{name: stored[name] for name in _ARRAYS},
            )

    def _per_class(self, prefix: str) -> NDArray[np.float32]:
        return np.stack([self.scores[prefix + name] for name in self.classes], axis=1)


_ARRAYS = ("corners", "status", "label", "choice", "source")

"""What a study is for: choosing between candidates, or classifying tiles of tissue."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from qcnet.core.records import VERDICTS

TWO_THIRDS = 2 / 3

type Flags = NDArray[np.bool_]


def uncertainty(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """One less the margin between the two likeliest classes: 0 when sure, 1 for a toss-up."""
    first, second = np.zeros((2, len(probabilities)), np.float32)
    for column in probabilities.T:  # far faster than sorting millions of short rows
        np.maximum(second, np.minimum(first, column), out=second)
        np.maximum(first, column, out=first)
    return 1 - (first - second)


def uncertain(probabilities: NDArray[np.floating], needed: float = TWO_THIRDS) -> Flags:
    """The rule of Homeyer et al. (2011): the rows whose top class has less weight than needed."""
    # 20 votes of 30 are enough, however they were rounded.
    return reduce(np.maximum, probabilities.T) < needed - 1e-6


@dataclass(frozen=True)
class Task(ABC):
    """The question that is asked of every patch, and all that follows from it.

    Attributes:
        classes: The name of each column of masks and probabilities.
        name: For files and the page.
        noun: What the classes are called in messages.
        verdicts: The answers that name no class.
        candidates: The classes that are segmentations, so none if there are no nuclei.
    """

    name: ClassVar[str]
    noun: ClassVar[str]
    verdicts: ClassVar[tuple[str, ...]]

    classes: tuple[str, ...]

    @staticmethod
    def of(classes: Sequence[str], tiles: bool) -> Task:
        """The task that a checkpoint or another file records."""
        return (Classifying if tiles else Choosing)(tuple(classes))

    @property
    def answers(self) -> tuple[str, ...]:
        """Everything that a label may say: the classes, then any verdicts."""
        return self.classes + self.verdicts

    @property
    @abstractmethod
    def candidates(self) -> tuple[str, ...]: ...

    @abstractmethod
    def unsure(self, probabilities: NDArray[np.float32], above: float) -> Flags:
        """The rows of (N, K) probabilities that count as uncertain, given `uncertain_above`."""

    @abstractmethod
    def shading[T](self, unsure: T, rejected: T) -> tuple[T | bool, T]:
        """Which patches a heatmap draws pale, and which dark."""


class Choosing(Task):
    """Which candidate is best on each patch of tissue (Wen et al. 2018)."""

    name, noun, verdicts = "candidates", "candidates", VERDICTS

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.classes

    def unsure(self, probabilities: NDArray[np.float32], above: float) -> Flags:
        return uncertainty(probabilities) > above

    def shading[T](self, unsure: T, rejected: T) -> tuple[T | bool, T]:
        return unsure, rejected


class Classifying(Task):
    """Which kind of tissue each tile of the scanned area shows (Homeyer et al. 2011)."""

    name, noun, verdicts = "tiles", "classes", ()

    @property
    def candidates(self) -> tuple[str, ...]:
        return ()

    def unsure(self, probabilities: NDArray[np.float32], above: float) -> Flags:
        return uncertain(probabilities)

    def shading[T](self, unsure: T, rejected: T) -> tuple[T | bool, T]:
        return False, unsure

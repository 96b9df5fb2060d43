"""Strategies: which patches to ask about next."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from qcnet.study.task import uncertainty as uncertainty


class Pool(Protocol):
    """What a strategy may know of the N unlabelled patches. Each part is computed on first use."""

    def __len__(self) -> int: ...

    @property
    def probabilities(self) -> NDArray[np.float32]:
        """(N, K), from the latest model; uniform before there is one."""

    def contrasts(self, positions: NDArray[np.intp]) -> NDArray[np.float32] | None:
        """`Model.contrasts` for some of the patches."""


class Strategy(Protocol):
    """Picks patches from a pool. Its `repr` must show all of its settings."""

    name: ClassVar[str]

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """The positions of `count` different patches, best first. The pool has at least that."""


def highest(scores: NDArray[np.float32], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """The positions of the highest scores, best first. Chance settles ties, not slide order."""
    contenders = rng.permutation(np.flatnonzero(scores >= np.partition(scores, -count)[-count]))
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


@dataclass(frozen=True)
class Random(Strategy):
    """Any patches: the baseline that every other strategy must beat."""

    name: ClassVar[str] = "random"

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        return rng.choice(len(pool), count, replace=False)


@dataclass(frozen=True)
class Uncertainty(Strategy):
    """The paper's: probability nearest 0.5, or the smallest margin among more classes."""

    name: ClassVar[str] = "uncertainty"

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        return highest(uncertainty(pool.probabilities), count, rng)


@dataclass(frozen=True)
class Informative(Strategy):
    """The batch whose answers would most reduce the model's doubt about the close calls.

    A toss-up between near-identical candidates teaches nothing, and nor does a second question
    like the first. So patches are picked one by one, each for how much of the doubt left by those
    before it would go (greedy V-optimal design). A model that cannot say what an answer would
    teach, as the paper's three cannot, gets `Uncertainty`.

    Args:
        shortlist: How many of the least certain patches are weighed.
    """

    name: ClassVar[str] = "informative"

    shortlist: int = 5000

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        doubt = uncertainty(pool.probabilities)
        shortlist = highest(doubt, min(max(self.shortlist, count), len(pool)), rng)
        contrasts = pool.contrasts(shortlist)
        if contrasts is None:
            return shortlist[:count]
        # The Fisher information of an answer between the two leading candidates.
        margins = 1 - doubt[shortlist].astype(np.float64)
        lessons = contrasts * np.sqrt(1 - margins**2)[:, None] / 2
        stakes = lessons.T @ lessons
        remaining = lessons.copy()  # each lesson times the weights' covariance, as that shrinks
        chosen: list[int] = []
        for _ in range(count):
            noise = 1 + np.einsum("nd,nd->n", remaining, lessons)
            gains = np.einsum("nd,nd->n", remaining @ stakes, remaining) / noise
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            remaining -= np.outer(lessons @ remaining[best], remaining[best]) / noise[best]
        return shortlist[chosen]

"""Strategies: which patches to ask about next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray


class Pool(Protocol):
    """What a strategy may know of the N unlabelled patches. Each part is computed on first use."""

    def __len__(self) -> int: ...

    @property
    def probabilities(self) -> NDArray[np.float32]:
        """(N, K), from the latest model; uniform before there is one."""

    @property
    def slides(self) -> NDArray[np.int32]:
        """(N,), equal for patches of one slide."""

    def contrasts(self, positions: NDArray[np.intp]) -> NDArray[np.float32] | None:
        """`Model.contrasts` for some of the patches."""


class Strategy(Protocol):
    """Picks patches from a pool. Its `repr` must show all of its settings."""

    name: ClassVar[str]

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """The positions of `count` different patches, best first. The pool has at least that."""


def uncertainty(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """One less the margin between the two likeliest classes: 0 when sure, 1 for a toss-up."""
    first, second = np.zeros((2, len(probabilities)), np.float32)
    for column in probabilities.T:  # far faster than sorting millions of short rows
        np.maximum(second, np.minimum(first, column), out=second)
        np.maximum(first, column, out=first)
    return 1 - (first - second)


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

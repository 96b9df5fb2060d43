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

    @property
    def slides(self) -> NDArray[np.int32]:
        """(N,), a number for each one's slide."""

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
    """The batch whose answers would tell the model most about its weights.

    A toss-up between near-identical candidates teaches nothing, and nor does a second question
    like the first on the same slide. So patches are picked one by one, each for the information
    that those before it leave to be gained. A model that cannot say what an answer would teach, as
    the paper's three cannot, gets `Uncertainty`.

    Args:
        shortlist: How many of the least certain patches are weighed.
    """

    name: ClassVar[str] = "informative"

    shortlist: int = 5000

    def select(self, pool: Pool, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        doubt = uncertainty(pool.probabilities)
        shortlist = highest(doubt, min(max(self.shortlist, count), len(pool)), rng)
        if (contrasts := pool.contrasts(shortlist)) is None:
            return shortlist[:count]
        leads = np.ptp(np.log(np.sort(pool.probabilities[shortlist])[:, -2:] + 1e-30), axis=1)
        contrasts, slides = contrasts.astype(np.float64), pool.slides[shortlist]
        chosen: list[int] = []
        for _ in range(count):
            # Doubt about the weights draws the log odds in (MacKay 1992).
            variances = np.vecdot(contrasts, contrasts)
            damping = 1 / (1 + np.pi / 8 * variances)
            fisher = (1 - np.tanh(leads * np.sqrt(damping) / 2) ** 2) / 4
            gains = fisher * damping * variances
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            left, same = np.sqrt(1 + fisher[best] * variances[best]), slides == slides[best]
            learnt = fisher[best] / (left * (1 + left)) * contrasts[best]
            contrasts[same] -= np.outer(contrasts[same] @ contrasts[best], learnt)
        return shortlist[chosen]

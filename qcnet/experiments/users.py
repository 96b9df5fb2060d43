"""The simulated users of Homeyer et al. (2011): which tile each samples, and when each moves on.

Error, Error Min and Uncertainty read the truth, as a person looking at the slide would. That makes
them oracles, not strategies that a real study could run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qcnet.active.strategies import Random, Uncertainty
from qcnet.core.errors import require
from qcnet.study.task import TWO_THIRDS, uncertain

UserName = Literal["random", "error", "error_min", "uncertainty", "margin"]

_BLIND = {"random": Random(), "margin": Uncertainty()}


@dataclass(frozen=True, kw_only=True)
class Rules:
    """When a simulated user leaves an image. All but the last are the paper's.

    Args:
        min_samples: What Random and Margin take from each image, and the least Error Min takes.
        accuracy: Error, Error Min and Uncertainty go on until the image's accuracy is above this.
        uncertainty: Uncertainty also goes on until the share of uncertain tiles is below this.
        certainty: A tile is uncertain if its top class has less weight than this.
        max_samples: Any user gives up on an image after this many.
    """

    min_samples: int = 15
    accuracy: float = 0.92
    uncertainty: float = 0.08
    certainty: float = TWO_THIRDS
    max_samples: int = 500

    def __post_init__(self) -> None:
        require(
            1 <= self.min_samples <= self.max_samples,
            "rules.min_samples must be at least 1, and no more than rules.max_samples.",
        )
        for name in ("accuracy", "uncertainty", "certainty"):
            require(0 <= getattr(self, name) <= 1, f"rules.{name} is a share, from 0 to 1.")


@dataclass(frozen=True)
class View:
    """What a user sees of one image of N tiles. It is classified only if they look.

    Attributes:
        truth: (N,), each tile's class.
        sampled: (N,), the tiles already taken.
        classify: Gives the (N, K) class weights, which are all zero before there is any sample.
    """

    truth: NDArray[np.integer]
    sampled: NDArray[np.bool_]
    classify: Callable[[], NDArray[np.floating]]

    @cached_property
    def weights(self) -> NDArray[np.floating]:
        return self.classify()

    @cached_property
    def wrong(self) -> NDArray[np.bool_]:
        top = self.weights.argmax(axis=1)
        return (top != self.truth) | (self.weights[np.arange(len(top)), top] == 0)


@dataclass(frozen=True)
class User:
    """One of the paper's four strategies, or margin sampling, which reads no truth."""

    name: UserName
    rules: Rules = Rules()

    def satisfied(self, view: View) -> bool:
        """The opposite of the paper's "Training required?"."""
        rules, count = self.rules, len(view.truth)
        enough = bool(np.count_nonzero(view.sampled) >= rules.min_samples)
        if self.name in _BLIND:
            return enough
        accurate = bool(np.count_nonzero(~view.wrong) / count > rules.accuracy)
        if self.name == "uncertainty":
            doubtful = uncertain(view.weights, rules.certainty)
            return accurate and bool(np.count_nonzero(doubtful) / count < rules.uncertainty)
        return accurate and (enough or self.name == "error")

    def select(self, view: View, rng: np.random.Generator) -> int | None:
        """The paper's "Select sample": a tile not yet taken, or None if the image is exhausted."""
        free, taken = np.flatnonzero(~view.sampled), np.count_nonzero(view.sampled)
        if not len(free) or taken >= self.rules.max_samples:
            return None
        if self.name in _BLIND:
            return int(free[_BLIND[self.name].select(_FreeTiles(view, free), 1, rng)[0]])
        faults = [view.wrong]
        if self.name == "uncertainty":
            faults.append(uncertain(view.weights, self.rules.certainty))
        offered = free[np.any(faults, axis=0)[free]]
        if not len(offered):
            if self.name != "error_min" or taken >= self.rules.min_samples:
                return None
            offered = free
        counts = np.max([np.bincount(view.truth, fault) for fault in faults], axis=0)
        rates = counts / np.maximum(np.bincount(view.truth), 1)
        # A class whose faults have all been sampled already gives way to the next.
        classes = np.flatnonzero(np.bincount(view.truth[offered]))
        worst = _any_of(classes[rates[classes] == rates[classes].max()], rng)
        return _any_of(offered[view.truth[offered] == worst], rng)


def _any_of(values: NDArray[np.intp], rng: np.random.Generator) -> int:
    return int(values[rng.integers(len(values))])


@dataclass(frozen=True)
class _FreeTiles:
    """The `Pool` that a query strategy sees: one image's tiles, less those sampled."""

    view: View
    tiles: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.tiles)

    @property
    def probabilities(self) -> NDArray[np.float32]:
        return self.view.weights[self.tiles].astype(np.float32)

    @property
    def slides(self) -> NDArray[np.int32]:
        return np.zeros(len(self), np.int32)

    def contrasts(self, positions: NDArray[np.intp]) -> None:
        return None

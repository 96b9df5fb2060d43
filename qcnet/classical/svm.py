"""A calibrated RBF support vector machine, as plain arrays."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

_KERNEL_VALUES = 1 << 17  # at a time, to stay in the processor's cache


@dataclass(frozen=True)
class SupportVectorMachine:
    """One machine for each pair of classes, and Platt's curves on top.

    Attributes:
        classes: The target that each column of its probabilities stands for.
        mean: With `scale`, what standardises the F features.
        vectors: The (V, F) support vectors, standardised.
        weights: (V + 1, pairs), from `pair_weights`.
        curves: (2, curves), the slope and intercept of the log odds for each column of `margins`.
    """

    classes: NDArray[np.integer]
    mean: Floats
    scale: Floats
    gamma: float
    vectors: Floats
    weights: Floats
    curves: Floats

    def is_sound(self, features: int) -> bool:
        """Whether arrays from a file make a machine over that many features."""
        count, arrays = len(self.classes), (self.mean, self.vectors, self.weights, self.curves)
        return bool(
            self.mean.shape == self.scale.shape == self.vectors.shape[1:] == (features,)
            and self.weights.shape == (len(self.vectors) + 1, count * (count - 1) // 2)
            and self.curves.shape == (2, 1 if count == 2 else count)
            and min(self.gamma, self.scale.min(), count - 1) > 0
            and all(np.isfinite(each).all() for each in (*arrays, self.scale, self.gamma))
        )

    def probabilities(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """The (N, len(classes)) chance of each class."""
        scaled = (features - self.mean) / self.scale
        decided = decisions(scaled, self.vectors, self.weights, self.gamma)
        odds = self.curves[0] * margins(decided, len(self.classes)) + self.curves[1]
        if len(self.classes) == 2:
            odds = np.hstack([-odds, odds])
        logs = -np.logaddexp(0, -odds)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True), np.float32)


def pair_weights(counts: NDArray[np.integer], duals: Floats, intercepts: Floats) -> Floats:
    """Each support vector's weight, then the intercept, for each pair of classes.

    It takes an SVC's `n_support_`, `dual_coef_` and `intercept_`. A positive sum favours the first
    class of the pair.
    """
    owner = np.repeat(np.arange(len(counts)), counts)
    columns = [
        duals[second - 1] * (owner == first) + duals[first] * (owner == second)
        for first, second in combinations(range(len(counts)), 2)
    ]
    weights = np.vstack([np.transpose(columns), intercepts])
    return -weights if len(counts) == 2 else weights  # scikit-learn turns the signs round for two


def decisions(scaled: Floats, vectors: Floats, weights: Floats, gamma: float) -> Floats:
    """The (N, pairs) decision values for standardised features."""
    parts, lengths = [], np.square(vectors).sum(axis=1)
    for rows in np.array_split(scaled, len(scaled) * len(vectors) // _KERNEL_VALUES + 1):
        distances = np.square(rows).sum(axis=1, keepdims=True) - 2 * rows @ vectors.T + lengths
        parts.append(np.exp(-gamma * distances) @ weights[:-1] + weights[-1])
    return np.concatenate(parts)


def votes(decided: Floats, classes: int) -> tuple[Floats, Floats]:
    """How many of its pairs each class wins, and by how much in all. Both are (N, classes)."""
    first, second = np.eye(classes)[np.transpose([*combinations(range(classes), 2)])]
    return (decided > 0) @ first + (decided <= 0) @ second, decided @ (first - second)


def margins(decided: Floats, classes: int) -> Floats:
    """What Platt's curves take, as scikit-learn's `decision_function` defines it."""
    if classes == 2:
        return -decided
    wins, lead = votes(decided, classes)
    return wins + lead / (3 * (np.abs(lead) + 1))

"""Totals and shares from a sample drawn with unequal chances, with a model to narrow them.

A total is the model's over the whole cohort, plus the weighted sum of its errors in the sample.
So a good model narrows the interval, and a bad one widens it but does not bias the figure.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

_Z = 1.959964
_UNSEEN_MISTAKES = 0.7
"""Doubt of nearly one more, or a sample with no mistake would seem to prove the model."""
_UNSAMPLED_ERROR = 0.25
"""The model's mean error, as a deviation, on any part that the sample does not stand for."""


class Interval(NamedTuple):
    """A measured share, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, variance: float) -> Self:
        """Wilson's, for as many equal answers as would be as precise."""
        edge = min(math.sqrt(variance), 0.5)
        inner = min(max(value, edge), 1 - edge)
        pull = _Z**2 * variance / (inner * (1 - inner))
        middle, half = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        ends = np.clip([middle - half, middle + half], 0, 1 + pull) / (1 + pull)
        return cls(float(value), *ends.tolist())

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


class Total(NamedTuple):
    """An estimated count.

    Attributes:
        parts: Each draw's part in its error, in the order of the slides.
        draws: Those that tell of it.
        doubt: Variance that those parts do not show.
    """

    value: float
    parts: Floats
    draws: int
    doubt: float = 0

    @classmethod
    def of(
        cls, expected: float, size: float, weights: Floats, errors: Floats, sizes: Floats
    ) -> Self:
        """The model's count, corrected by its errors in proportion to some known sizes.

        Args:
            size: The sum of `sizes` over the whole cohort.
            weights: How many each draw stands for, or 0.
        """
        covered = weights * sizes
        chance = math.sqrt(len(covered) * covered.var())
        unsampled = max(0, 1 - (covered.sum() + chance) / size)
        weights = weights * size / covered.sum()
        excess = float(weights @ errors)
        doubt = (_UNSEEN_MISTAKES * weights @ weights / weights.sum()) ** 2
        doubt += (_UNSAMPLED_ERROR * unsampled * weights.sum()) ** 2
        parts = weights * (errors - excess / size * sizes)
        return cls(expected + excess, parts, int(np.count_nonzero(weights)), float(doubt))

    @property
    def variance(self) -> float:
        """From neighbours' differences, since the draws are spread evenly over the slides."""
        steps = self.parts - np.roll(self.parts, 1)
        student = self.draws / (self.draws - 2)  # as his t has, being itself estimated
        return float(steps @ steps) / 2 * student + self.doubt


def deviation(confidence: NDArray[np.floating]) -> Floats:
    """Of an answer about a nucleus. A floor has what the model is sure of audited too."""
    chance = confidence.astype(float).clip(0, 1)
    return np.sqrt(chance * (1 - chance)) + 0.1

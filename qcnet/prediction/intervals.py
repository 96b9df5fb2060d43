"""Intervals over a cohort's slides, and how much of their variation a grouping explains."""

from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray


class Mean(NamedTuple):
    """A mean, and half the width of its 95% interval if that can be known."""

    mean: float
    margin: float | None


def mean_over_slides(
    values: Sequence[float], patients: Sequence[Hashable], error: float = 0
) -> Mean:
    """Each slide counts once, but a patient's slides are not independent.

    Args:
        error: The standard error of each value, which all of them may share.
    """
    mean = float(np.mean(values))
    totals = np.bincount(_codes(patients), np.subtract(values, mean) / len(values))
    sampling = 0.0
    if (count := len(totals)) > 1:
        spread = np.sqrt(totals @ totals * count / (count - 1))
        sampling = scipy.special.stdtrit(count - 1, 0.975) * spread
    elif not error:
        return Mean(mean, None)
    return Mean(mean, float(np.hypot(sampling, NormalDist().inv_cdf(0.975) * error)))


def explained(values: Sequence[float], groups: Sequence[Hashable]) -> tuple[float, float]:
    """The share of the variance that lies between groups (ω²), and the p of a one-way ANOVA."""
    codes, gaps = _codes(groups), np.subtract(values, np.mean(values))
    sizes = np.bincount(codes)
    between_df, within_df, total = len(sizes) - 1, len(gaps) - len(sizes), gaps @ gaps
    if min(between_df, within_df) < 1 or total < 1e-12:
        return 0.0, 1.0
    between = np.sum(np.bincount(codes, gaps) ** 2 / sizes)
    noise = max((total - between) / within_df, 1e-12)
    chance = scipy.special.fdtrc(between_df, within_df, between / between_df / noise)
    return float(max(0, (between - between_df * noise) / (total + noise))), float(chance)


def _codes(names: Sequence[Hashable]) -> NDArray[np.intp]:
    known: dict[Hashable, int] = {}
    return np.array([known.setdefault(name, len(known)) for name in names])

"""From each object's named values to columns of numbers."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_MEASUREMENTS = 2_000


def measurement_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[np.float64]]:
    """NaN stands for what is missing or is not a number. A name with no number is left out."""
    names = dict.fromkeys(chain.from_iterable(rows))
    check_measurements(len(names))
    columns = {}
    for name in names:
        values = [row.get(name) for row in rows]
        try:
            column = np.fromiter(values, float, len(values))
        except TypeError, ValueError, OverflowError:
            column = np.array([_number(value) for value in values])
        if not np.isnan(column).all():
            columns[str(name)] = column
    return columns


def check_measurements(count: int) -> None:
    if count > MAX_MEASUREMENTS:
        raise ValueError(f"there are over {MAX_MEASUREMENTS:,} names of measurements")


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan

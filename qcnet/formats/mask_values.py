"""What a mask's values stand for: nuclei's numbers, a smoothed outline, or probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError

type Labels = NDArray[np.integer[Any]]

_BINARY_VALUES = (1, 255, 65535)
_LEAST_RAMPS = 0.2
"""The share of steps between neighbours that carry on the same way, if values are graded.

Numbered nuclei have almost none, since a value holds across a nucleus. Noise has a third.
"""
_WIDEST_EDGE_PX = 10
"""Of a smoothed mask, which is wholly on or off elsewhere. A blur of 2 px gives 9."""


@dataclass(frozen=True)
class Meaning:
    """How to read every part of one mask.

    Attributes:
        cut: For graded values, the one above which a pixel is in a nucleus.
        blanks: Negative values that are background. Any other is a number that wrapped.
        binary: Whether one value marks all nuclei.
    """

    name: str
    cut: float | None = None
    blanks: tuple[int, ...] = (-1,)
    binary: bool = True

    @classmethod
    def of(cls, samples: Sequence[NDArray[Any]], threshold: float | None, name: str) -> Self:
        """Decide from some 2-D parts of the mask."""
        samples = [np.nan_to_num(each) if each.dtype.kind == "f" else each for each in samples]
        lines = [line for each in samples for line in (each, each.T)]
        steps = [line[1:] != line[:-1] for line in lines]
        met = np.concatenate([[0], *(line[1:][s] for line, s in zip(lines, steps, strict=True))])
        values = np.unique(np.concatenate([met, *(each.flat[:1] for each in samples)]))
        fractions, top = bool((values % 1).any()), values[-1]
        # JPEG's noise has few ramps, but keeps to the two ends of the range.
        noisy = top in _BINARY_VALUES and np.mean(np.abs(met / top - 0.5) > 0.35) > 0.9
        least = _LEAST_RAMPS / (5 if noisy else 1)
        if fractions or (len(values) > 3 and _ramps(lines) > least * len(met)):
            return cls(name, _cut(lines, values, fractions, threshold, name))
        negative = values[values < 0].astype(int).tolist()
        # A lone negative value is a filler, or the lines that a watershed draws.
        blanks = (-1, *negative) if len(negative) <= 1 else ()
        marks = np.setdiff1d(values, [0, *blanks])
        return cls(name, None, blanks, len(marks) <= 1 and set(marks) <= set(_BINARY_VALUES))

    def labels(self, values: NDArray[Any]) -> Labels:
        if self.cut is not None or values.dtype.kind == "b":
            return (values > (self.cut or 0)).view(np.uint8)
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, posinf=0, neginf=0)
            if (values != np.floor(values)).any():
                raise SlideError(
                    f"{self.name} holds fractions in places. Save it as whole numbers."
                )
            values = values.clip(-(2**31), 2**31 - 128).astype(np.int32)
        if values.dtype.kind == "i":
            if values.min(initial=0) < 0:
                values = np.where(np.isin(values, self.blanks), 0, values)
            return values.view(values.dtype.str.replace("i", "u"))
        return values


def _ramps(lines: Sequence[NDArray[Any]]) -> int:
    """How many pixels lie strictly between the one above and the one below."""
    count = 0
    for line in lines:
        for step in (line[1:] > line[:-1], line[1:] < line[:-1]):
            count += int(np.count_nonzero(step[1:] & step[:-1]))
    return count


def _cut(
    lines: Sequence[NDArray[Any]],
    values: NDArray[Any],
    fractions: bool,
    threshold: float | None,
    name: str,
) -> float:
    top = 1 if fractions and values[-1] < 2 else 255 if values[-1] < 256 else 65535
    if values[0] < -0.25 * top or values[-1] > 1.25 * top or 256 <= values[-1] < 32768:
        raise SlideError(
            f"{name} has values from {values[0]:g} to {values[-1]:g} that change gradually, so "
            "they do not number nuclei. Resize labels by nearest neighbour, or threshold scores."
        )
    if threshold is not None:
        return threshold * top
    between = sum(np.count_nonzero((line > 1e-3 * top) & (line < 0.999 * top)) for line in lines)
    edges = sum(np.count_nonzero(np.diff(line > top / 2, axis=0)) for line in lines)
    # Each sample is counted twice, once along either axis.
    if values[-1] >= 0.999 * top and between / 2 <= _WIDEST_EDGE_PX * edges:
        return top / 2
    raise SlideError(
        f"{name} is a map of probabilities, not a mask. Say where to cut it, as with threshold 0.5."
    )

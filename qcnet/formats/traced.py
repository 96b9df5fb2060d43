"""Contours that run through the indices of border pixels, as OpenCV gives them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.formats.ragged import Ragged
from qcnet.nuclei.nuclei import Outlines

_LEAST_EDGES = 100
_COARSEST_PIXEL = 4.5


@dataclass(frozen=True)
class Tracing:
    """What some outlines show of how they were made.

    Attributes:
        evident: They step from pixel to pixel: level, upright or, quite often, diagonal.
        pixel: The step that others are multiples of, as some tools scale contours to the slide.
    """

    evident: bool
    pixel: float

    @classmethod
    def of(cls, outlines: Ragged, pixel: float | None) -> Self:
        """Of outlines in a file's own units. `pixel` is in those too, if the reader knows it."""
        steps = np.abs(np.delete(np.diff(outlines.points, axis=0), outlines.rings[1:-1] - 1, 0))
        steps = steps[steps.max(axis=1) > 0.1]
        if len(steps) < _LEAST_EDGES:
            return cls(False, pixel or 1)
        short, long = np.sort(steps).T
        level, diagonal = np.mean(short < 0.05), np.mean(long - short < 0.05)
        shortest = np.quantile(long, 0.02, method="lower")
        fine = bool(shortest < _COARSEST_PIXEL)
        evident = fine and bool(level + diagonal > 0.9 and diagonal > 0.15)
        multiples = np.mean(np.abs(long / shortest - np.rint(long / shortest)) < 0.05) > 0.9
        return cls(evident, pixel or (shortest if fine and multiples else 1))


def cover_pixels(traced: Outlines, simple: NDArray[np.bool_], pixel: float) -> Outlines:
    """Move outlines from the indices of their border pixels to those pixels' outer edges.

    OpenCV's contour of a 10×10 square encloses 81 pixels; this restores the 100.

    Args:
        simple: Which are one valid ring.
    """
    covering = np.full(len(traced), None)
    if simple.any():
        plain = shapely.orient_polygons(shapely.remove_repeated_points(traced[simple]))
        points, owner = shapely.get_coordinates(plain, return_index=True)
        last = np.flatnonzero(np.diff(owner, append=-1))
        first = np.r_[0, last[:-1] + 1]
        after = np.diff(points, axis=0, append=points[:1])
        after[last] = after[first]
        after /= np.hypot(*after.T)[:, None]
        before = np.roll(after, 1, axis=0)
        before[first] = after[last - 1]
        # A level edge moves out by half a pixel and a diagonal one by less, to midway between
        # the pixel centres inside and outside. Each vertex goes where its two edges then meet.
        moves = [np.maximum(*np.abs(edge).T)[:, None] * pixel / 2 for edge in (before, after)]
        turn = before[:, :1] * after[:, 1:] - before[:, 1:] * after[:, :1]
        straight = np.abs(turn) < 1e-6
        corner = (moves[1] * before - moves[0] * after) / np.where(straight, 1, turn)
        shift = np.where(straight, after[:, ::-1] * (1, -1) * moves[1], corner)
        covering[simple] = shapely.set_coordinates(plain, points + shift.clip(-pixel, pixel))
    # Outlines with a spur or neck one pixel wide need GEOS, which is ten times slower.
    awkward = ~shapely.is_valid(covering)
    covering[awkward] = shapely.buffer(
        shapely.make_valid(traced[awkward]), pixel / 2, cap_style="square", join_style="mitre"
    )
    return shapely.transform(covering, lambda points: points + pixel / 2)

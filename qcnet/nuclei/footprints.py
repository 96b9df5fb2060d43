"""The pixels of many nuclei as runs along rows, from which their overlaps follow by sorting.

Unlike a label image, runs let nuclei overlap, and take no memory for the space between them.
A pixel belongs to an outline when its centre lies inside, so areas are unbiased.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.nuclei import Outlines

type Indices = NDArray[np.intp]


class Shared(NamedTuple):
    """Each pair of nuclei that has pixels in common, the lower number first, and how many."""

    first: Indices
    second: Indices
    pixels: NDArray[np.int64]


@dataclass(frozen=True)
class Footprints:
    """`count` nuclei in a picture of `size`. One that lies outside it has no run.

    Attributes:
        owners: Each run's nucleus.
        starts: Each run's first pixel, as row × width + column.
    """

    count: int
    size: Size
    owners: Indices
    starts: Indices
    lengths: Indices

    @classmethod
    def of(cls, outlines: Outlines, box: Box, size: Size | None = None) -> Self:
        """Draw the part of each outline that lies in a box, by default pixel for pixel."""
        width, height = size = size or box.size
        rings, nucleus = owned_rings(outlines)
        points = shapely.get_coordinates(rings)
        ends = np.cumsum(shapely.get_num_coordinates(rings))
        # In these units pixel centres are whole numbers.
        x = (points[:, 0] - box.x) * (width / box.width) - 0.5
        y = (points[:, 1] - box.y) * (height / box.height) - 0.5

        # Find where each edge crosses each row of centres.
        next_row = np.ceil(y).clip(0, height).astype(np.intp)
        rise = np.abs(np.diff(next_row))
        rise[ends[:-1] - 1] = 0
        edges = np.flatnonzero(rise)
        owners = np.repeat(nucleus[np.searchsorted(ends, edges, "right")], rise[edges])
        top = np.minimum(next_row[edges], next_row[edges + 1])
        edge, row = np.repeat(edges, rise[edges]), _ranges(top, rise[edges])
        crossing = x[edge] + (row - y[edge]) * (x[edge + 1] - x[edge]) / (y[edge + 1] - y[edge])
        place = row * width + np.ceil(crossing).clip(0, width).astype(np.intp)

        # Along a row, a nucleus's crossings take turns to enter and to leave it.
        bits = (width * height).bit_length()
        enter, leave = np.sort(owners << bits | place).reshape(-1, 2).T
        enter, lengths = enter[leave > enter], (leave - enter)[leave > enter]
        return cls(len(outlines), size, enter >> bits, enter & (1 << bits) - 1, lengths)

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer[Any]]) -> Self:
        """The nuclei of an (H, W) label image, in the order of their values above zero."""
        fresh = np.ones(labels.shape, bool)
        np.not_equal(labels[:, 1:], labels[:, :-1], out=fresh[:, 1:])
        starts = np.flatnonzero(fresh)
        values, lengths = labels.ravel()[starts], np.diff(starts, append=labels.size)
        present, owners = np.unique(values[values > 0], return_inverse=True)
        size = labels.shape[1], labels.shape[0]
        return cls(len(present), size, owners, starts[values > 0], lengths[values > 0])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The nuclei of several drawings of one picture, numbered on from each other."""
        firsts = np.cumsum([0, *(part.count for part in parts)])
        return cls(
            int(firsts[-1]),
            parts[0].size,
            np.concatenate([part.owners + n for part, n in zip(parts, firsts, strict=False)]),
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def __getitem__(self, which: NDArray[np.bool_]) -> Self:
        runs, numbers = which[self.owners], np.cumsum(which) - 1
        columns = numbers[self.owners[runs]], self.starts[runs], self.lengths[runs]
        return type(self)(int(which.sum()), self.size, *columns)

    @cached_property
    def areas(self) -> NDArray[np.float64]:
        """Each nucleus's count of pixels."""
        return self.totals(self.lengths)

    def totals(self, of_runs: NDArray[Any]) -> NDArray[np.float64]:
        """Each nucleus's sum of a number for each run."""
        return np.bincount(self.owners, of_runs, self.count).astype(float)

    def shared(self) -> Shared:
        """Which nuclei overlap."""
        order = np.argsort(self.starts)
        owners, starts = self.owners[order], self.starts[order]
        stops, own = starts + self.lengths[order], np.arange(len(order))
        within = np.searchsorted(starts, stops) - own - 1  # later runs that start inside each
        earlier, later = np.repeat(own, within), _ranges(own + 1, within)
        one, other = owners[earlier], owners[later]
        pairs, pair = np.unique(
            np.minimum(one, other) * self.count + np.maximum(one, other), return_inverse=True
        )
        pixels = np.bincount(pair, np.minimum(stops[earlier], stops[later]) - starts[later])
        return Shared(*np.divmod(pairs, max(self.count, 1)), pixels.astype(np.int64))

    def means(self, maps: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64]:
        """Each nucleus's (count, C) mean of C (H, W) maps that show the picture at any scale."""
        (height, width), (row, column) = maps[0].shape, np.divmod(self.starts, self.size[0])
        row = (2 * row + 1) * height // (2 * self.size[1])
        start = np.minimum(np.rint(column * (width / self.size[0])).astype(np.intp), width - 1)
        stop = np.rint((column + self.lengths) * (width / self.size[0])).astype(np.intp)
        stop = np.maximum(stop, start + 1)
        above, below, weights = (
            row * (width + 1),
            (row + 1) * (width + 1),
            self.lengths / (stop - start),
        )
        means = []
        for channel in maps:
            sums = cv2.integral(channel).ravel()  # any overflow cancels in the differences
            runs = (
                sums[below + stop] - sums[below + start] - sums[above + stop] + sums[above + start]
            )
            means.append(self.totals(runs * weights))
        return np.stack(means, axis=1) / np.maximum(self.areas, 1)[:, None]

    def mask(self) -> NDArray[np.bool_]:
        """The picture, true on every nucleus."""
        width, height = self.size
        events = np.sort(np.r_[2 * self.starts + 1, 2 * (self.starts + self.lengths)])
        covered = np.r_[False, np.cumsum(2 * (events & 1) - 1) > 0]
        runs = np.diff(events >> 1, prepend=0, append=width * height)
        return np.repeat(covered, runs).reshape(height, width)


def owned_rings(outlines: Outlines) -> tuple[Outlines, Indices]:
    """A geometry for each ring, and the outline that it belongs to.

    A polygon with only one ring stands for it, as making rings is slow.
    """
    plain = (shapely.get_type_id(outlines) == shapely.GeometryType.POLYGON) & (
        shapely.get_num_interior_rings(outlines) == 0
    )
    parts, whole = shapely.get_parts(outlines[~plain], return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    owners = np.r_[np.flatnonzero(plain), np.flatnonzero(~plain)[whole[part]]]
    return np.r_[outlines[plain], rings], owners


def _ranges(firsts: Indices, counts: Indices) -> Indices:
    """`range(first, first + count)` for each pair, end to end."""
    return np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())

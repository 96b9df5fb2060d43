"""The pixels of many nuclei as runs along rows, from which their overlaps follow by sorting.

Unlike a label image, runs let nuclei overlap, and take no memory for the space between them.
A pixel belongs to an outline when its centre lies inside, so areas are unbiased.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.polygonise import Outlines, PixelRuns, ranges

type Indices = NDArray[np.integer[Any]]

_LONGEST_SUM = 257  # bytes whose sum fits 16 bits. A longer run, of no nucleus, goes by its start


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
        counts = shapely.get_num_coordinates(rings)
        # In these units pixel centres are whole numbers.
        x = (points[:, 0] - box.x) * (width / box.width) - 0.5
        y = (points[:, 1] - box.y) * (height / box.height) - 0.5

        # Find where each edge crosses each row of centres.
        next_row = np.ceil(y).clip(0, height).astype(np.intp)
        rise = np.abs(np.diff(next_row))
        rise[np.cumsum(counts[:-1]) - 1] = 0
        edge = np.flatnonzero(rise > 0)
        row = np.minimum(next_row[:-1], next_row[1:])[edge]
        edge, row = edge.repeat(rise := rise[edge]), ranges(row, rise)
        owners, left, top = nucleus.repeat(counts)[edge], x[edge], y[edge]
        crossing = left + (row - top) * (x[1:][edge] - left) / (y[1:][edge] - top)
        place = row * width + np.ceil(crossing).clip(0, width).astype(np.intp)

        # Along a row, a nucleus's crossings take turns to enter and to leave it.
        bits = (width * height).bit_length()
        enter, leave = np.sort(owners << bits | place).reshape(-1, 2).T
        wide = np.flatnonzero(leave > enter)
        enter, lengths = enter[wide], (leave - enter)[wide]
        return cls(len(outlines), size, enter >> bits, enter & (1 << bits) - 1, lengths)

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer[Any]]) -> Self:
        """The nuclei of an (H, W) label image, in the order of their values above zero."""
        runs, (height, width) = PixelRuns.of(labels), labels.shape
        present, owners = np.unique(runs.values, return_inverse=True)
        starts, lengths = runs.rows * width + runs.starts, runs.stops - runs.starts
        return cls(len(present), (width, height), owners, starts, lengths)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The nuclei of several drawings of one picture, numbered on from each other."""
        if len(parts) == 1:
            return parts[0]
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

    @cached_property
    def places(self) -> tuple[Indices, Indices]:
        """Each run's row and first column."""
        rows = self.starts // self.size[0]
        return rows, self.starts - rows * self.size[0]

    def shared(self) -> Shared:
        """Which nuclei overlap."""
        count, own = self.count, np.arange(len(self.starts))
        bits = len(own).bit_length()  # sorting numbers is much faster than finding their order
        keys = np.sort(self.starts << bits | own)
        starts, order = keys >> bits, keys & (1 << bits) - 1
        owners, stops = self.owners[order].astype(np.int32), starts + self.lengths[order]
        within = np.searchsorted(starts, stops) - own - 1  # later runs that start inside each
        later = ranges(own + 1, within)
        pixels = np.minimum(stops.repeat(within), stops[later]) - starts[later]
        ends = np.cumulative_sum(within, dtype=np.int32, include_initial=True)
        of_runs = scipy.sparse.csr_array((pixels, owners[later], ends), (len(own), count))
        sums = (_summing(owners, count, np.ones_like(own)).tocsr() @ of_runs).tocoo()
        pairs, pair = np.unique(
            np.minimum(*sums.coords).astype(np.intp) * count + np.maximum(*sums.coords),
            return_inverse=True,
        )
        first, second = np.divmod(pairs, max(count, 1))
        return Shared(first, second, np.bincount(pair, sums.data).astype(np.int64))

    def means(self, maps: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64]:
        """Each nucleus's (count, C) mean of C (H, W) maps that show the picture at any scale."""
        (height, width), (row, column) = maps[0].shape, self.places
        down = (2 * np.arange(self.size[1]) + 1) * height // (2 * self.size[1]) * width
        across = np.rint(np.arange(self.size[0] + 1) * (width / self.size[0])).astype(np.intp)
        start = np.minimum(across, width - 1)[column]
        lengths = (across[column + self.lengths] - start).clip(1, _LONGEST_SUM)
        start += down[row]
        stop = start + lengths
        summing = _summing(self.owners, self.count, (self.lengths / lengths).astype(np.float32))
        means = []
        for four in batched([*maps, *[maps[0]] * (-len(maps) % 4)], 4, strict=True):
            # Four 16-bit sums run in each number. What carries between them cancels in differences.
            sums = np.zeros(height * width + 1, np.uint64)
            sums[1:].view(np.uint16)[:] = cv2.merge(four).ravel()
            np.cumsum(sums, out=sums)
            runs = (sums[stop] - sums[start]).view(np.uint16).reshape(-1, 4)
            means.append(summing @ runs.astype(np.float32))
        return np.hstack(means)[:, : len(maps)] / np.maximum(self.areas, 1)[:, None]

    def mask(self) -> NDArray[np.bool_]:
        """The picture, true on every nucleus."""
        return self.painted(1).view(bool)

    def painted(self, value: int = 255) -> NDArray[np.uint8]:
        """The picture, with a value on every nucleus and zero elsewhere."""
        width, height = self.size
        edges = np.zeros(2 * len(self.starts) + 2, np.intp)
        edges[2:-1:2], edges[-1] = np.sort(self.starts + self.lengths), width * height
        edges[1:-1:2] = np.maximum(np.sort(self.starts), edges[:-2:2])
        values = np.zeros(len(edges) - 1, np.uint8)
        values[1::2] = value
        return np.repeat(values, np.diff(edges)).reshape(height, width)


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


def _summing(owners: Indices, count: int, weights: NDArray[Any]) -> Any:
    """The (count, runs) matrix that adds up each nucleus's runs."""
    columns = weights, owners, np.arange(len(owners) + 1, dtype=owners.dtype)
    return scipy.sparse.csc_array(columns, (count, len(owners)))

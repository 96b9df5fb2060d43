"""From numbered pixels to polygons that follow their edges exactly, all in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box

type Outlines = NDArray[np.object_]
type Numbers = NDArray[np.integer[Any]]
type Points = NDArray[np.float64]


@dataclass(frozen=True)
class PixelRuns:
    """Stretches of a row that hold one value above zero, each as long as can be, in reading order.

    Attributes:
        stops: The column after each one's last.
    """

    rows: Numbers
    starts: Numbers
    stops: Numbers
    values: Numbers

    @classmethod
    def of(cls, labels: Numbers) -> Self:
        width, flat = max(labels.shape[1], 1), labels.ravel()
        fresh = np.empty(len(flat) + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=fresh[1:-1])
        fresh[::width] = True
        places = np.flatnonzero(fresh)
        values = flat[places[:-1]]
        kept = np.flatnonzero(values > 0)
        starts, stops = places[kept], places[1:][kept]
        rows = starts // width
        return cls(rows, starts - rows * width, stops - rows * width, values[kept])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Numbers | NDArray[np.bool_]) -> Self:
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return type(self)(*(column[rows] for column in vars(self).values()))

    def touching(self, box: Box) -> NDArray[np.bool_]:
        """Which have a pixel in a box."""
        rows = (box.y <= self.rows) & (self.rows < box.bottom)
        return rows & (box.x < self.stops) & (self.starts < box.right)

    def connected(self, corners: bool = False) -> Numbers:
        """For each run, the number of its connected set of one value, from 0 in reading order.

        Args:
            corners: Whether pixels that meet only at a corner are connected.
        """
        stride = self.stops.max(initial=0) + 2
        starts, stops = self.rows * stride + self.starts, self.rows * stride + self.stops
        firsts = stops.searchsorted(starts + stride - corners, "right")
        counts = starts.searchsorted(stops + stride + corners) - firsts
        above, below = np.arange(len(self)).repeat(counts), ranges(firsts, counts)
        below = np.where(self.values[above] == self.values[below], below, above)
        links = np.ones(len(below)), below, np.cumulative_sum(counts, include_initial=True)
        graph = scipy.sparse.csr_array(links, shape=(len(self), len(self)))
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)

    def outlines(self, owners: Numbers, place: Callable[[Points], Points] = np.asarray) -> Outlines:
        """One valid geometry for each distinct owner, in order, with the area of its runs.

        Args:
            place: Moves (V, 2) corners of pixels to where they belong.
        """
        if not len(self):
            return np.empty(0, object)
        parts = self.connected()
        order = np.lexsort((parts, owners))
        fresh = np.diff(parts[order], prepend=-1) != 0
        points, ring_runs, rings = self[order]._rings(np.cumsum(fresh))
        polygons = np.r_[ring_runs.searchsorted(np.flatnonzero(fresh)), len(ring_runs)]
        firsts = np.unique(owners[order[fresh]], return_index=True)[1]
        return assembled(place(points), rings, polygons, np.r_[firsts, len(polygons) - 1])

    def _rings(self, parts: Numbers) -> tuple[Points, Numbers, Numbers]:
        """The points of closed rings, each one's first run, and their offsets. Shells come first.

        Edge 2n climbs the left side of run n, and edge 2n + 1 descends its right side.
        """
        x = np.c_[self.starts, self.stops].ravel()
        leaves, arrives = (np.add.outer(self.rows, side).ravel() for side in ([1, 0], [0, 1]))
        # Along a line between rows, a part's k-th edge to arrive leads to its k-th to leave. Where
        # it meets itself at a corner, taking left sides first keeps any ring from touching itself.
        lines = parts.repeat(2) * (leaves.max() + 1)
        place, stride = 2 * x + np.arange(len(x)) % 2, 2 * x.max() + 2
        arriving, leaving = (
            np.argsort((lines + y) * stride + place, kind="stable") for y in (arrives, leaves)
        )
        following = np.empty_like(arriving)
        following[arriving] = leaving
        order, firsts = _cycles(following)
        turning = x[order] != x[following[order]]
        edges, counts = order[turning], 2 * np.add.reduceat(turning, firsts)
        points = np.c_[x[edges], arrives[edges], x[following[edges]], arrives[edges]].reshape(-1, 2)
        ends = np.cumsum(counts)
        closed = np.insert(points, ends, points[ends - counts], axis=0).astype(float)
        return closed, order[firsts] // 2, np.r_[0, np.cumsum(counts + 1)]


def polygonise(labels: Numbers) -> Outlines:
    """One valid geometry for each number above zero, in order, with the area of its pixels."""
    runs = PixelRuns.of(labels)
    return runs.outlines(runs.values)


def assembled(points: Points, rings: Numbers, polygons: Numbers, outlines: Numbers) -> Outlines:
    """From GeoArrow's offsets: a polygon for each outline of one part, else a multipolygon."""
    parts = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (rings, polygons))
    found, counts = parts[outlines[:-1]], np.diff(outlines)
    if (several := counts > 1).any():
        owners = np.arange(several.sum()).repeat(counts[several])
        found[several] = shapely.multipolygons(parts[several.repeat(counts)], indices=owners)
    return found


def ranges(firsts: Numbers, counts: Numbers) -> NDArray[np.intp]:
    """`range(first, first + count)` for each pair, end to end."""
    found = np.repeat(firsts - np.cumsum(counts) + counts, counts).astype(np.intp, copy=False)
    found += np.arange(len(found))
    return found


def _cycles(following: Numbers) -> tuple[Numbers, Numbers]:
    """A permutation's cycles end to end, each from its least member, and where each begins."""
    # Each member learns the least one ahead and how far it lies, looking twice as far each time.
    count = len(following)
    shift = count.bit_length() + 1
    nearest, jump, reach = np.arange(count) << shift, following, 1
    while ((further := nearest[jump] + reach) < nearest).any():
        nearest, jump, reach = np.minimum(nearest, further), jump[jump], 2 * reach
    least, steps = nearest >> shift, nearest & (1 << shift) - 1
    lengths = np.bincount(least, minlength=count)
    begins = np.cumsum(lengths) - lengths
    order = np.empty_like(following)
    order[begins[least] + -steps % lengths[least]] = np.arange(count)
    return order, begins[lengths > 0]

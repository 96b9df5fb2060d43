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
        order = np.argsort(owners.astype(np.min_scalar_type(owners.max(initial=0))), kind="stable")
        runs, fresh = self[order], np.diff(owners[order].astype(np.int64), prepend=-1) != 0
        # Most nuclei are one run on each row, each touching the last, and need no tracing.
        joins = (runs.starts[1:] < runs.stops[:-1]) & (runs.starts[:-1] < runs.stops[1:])
        joins &= np.diff(runs.rows) == 1
        number, simple = np.cumsum(fresh) - 1, np.ones(fresh.sum(), bool)
        simple[number[1:][~joins & ~fresh[1:]]] = False
        found, stacked = np.empty(len(simple), object), simple[number]
        if simple.any():
            found[simple] = runs[stacked]._stacked(np.flatnonzero(fresh[stacked]), place)
        if not simple.all():
            rest = np.sort(order[~stacked])
            found[~simple] = self[rest]._traced(owners[rest], place)
        return found

    def _stacked(self, firsts: Numbers, place: Callable[[Points], Points]) -> Outlines:
        """For piles of runs that begin at `firsts`: down each one's right, and up its left."""
        runs, counts = np.arange(len(self)), np.diff(firsts, append=len(self))
        first, edges = firsts.repeat(counts), np.empty(2 * len(self), np.intp)
        edges[first + runs + 1] = 2 * runs + 1
        lefts = 3 * first + 2 * counts.repeat(counts) - runs
        lefts[firsts] = 2 * firsts
        edges[lefts] = 2 * runs
        (points, rings), each = self._rings(edges, 2 * firsts), np.arange(len(firsts) + 1)
        return assembled(place(points), rings, each, each)

    def _traced(self, owners: Numbers, place: Callable[[Points], Points]) -> Outlines:
        """For runs of any shape, with holes and separate parts."""
        parts = self.connected()
        order = np.lexsort((parts, owners))
        runs, fresh = self[order], np.diff(parts[order], prepend=-1) != 0
        edges, begins = _cycles(runs._following(np.cumsum(fresh)))  # so shells come first
        points, rings = runs._rings(edges, begins)
        polygons = np.r_[(edges[begins] // 2).searchsorted(np.flatnonzero(fresh)), len(begins)]
        firsts = np.unique(owners[order[fresh]], return_index=True)[1]
        return assembled(place(points), rings, polygons, np.r_[firsts, len(polygons) - 1])

    def _following(self, parts: Numbers) -> Numbers:
        """The edge after each. Edge 2n climbs run n's left side, and 2n + 1 descends its right."""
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
        return following

    def _rings(self, edges: Numbers, begins: Numbers) -> tuple[Points, Numbers]:
        """The points of closed rings and their offsets, from their edges end to end."""
        x = np.column_stack([self.starts, self.stops]).ravel()[edges]
        onward = np.roll(x, -1)
        onward[np.roll(begins - 1, -1)] = x[begins]
        turns = np.flatnonzero(x != onward)
        edges, counts = edges[turns], 2 * np.diff(turns.searchsorted(begins), append=len(turns))
        y = self.rows[edges >> 1] + (edges & 1)
        points = np.stack([x[turns], y, onward[turns], y], 1, dtype=float).reshape(-1, 2)
        offsets = np.cumulative_sum(counts + 1, include_initial=True)
        closed = ranges(firsts := np.cumsum(counts) - counts, counts + 1)
        closed[offsets[1:] - 1] = firsts
        return points.take(closed, axis=0), offsets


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

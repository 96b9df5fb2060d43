"""Many outlines in a few flat arrays, to be checked and stored without an object each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike, NDArray

from qcnet.nuclei.nuclei import Outlines
from qcnet.nuclei.polygonise import assembled

type Offsets = NDArray[np.integer[Any]]

_TYPE = shapely.GeometryType


@dataclass(frozen=True, eq=False)
class Ragged:
    """Outlines laid out as GeoArrow lays out multipolygons. Rings are closed.

    Attributes:
        points: (V, 2) x and y.
        rings: Ring n is `points[rings[n]:rings[n + 1]]`.
        polygons: Likewise for each polygon's rings: its shell, then its holes.
        outlines: Likewise for each outline's polygons.
    """

    points: NDArray[np.float64]
    rings: Offsets
    polygons: Offsets
    outlines: Offsets

    @classmethod
    def of(cls, geometries: Outlines) -> Self:
        """From geometries that are not empty. Of a collection, only the polygons are kept."""
        if (mixed := shapely.get_type_id(geometries) == _TYPE.GEOMETRYCOLLECTION).any():
            geometries = geometries.copy()
            geometries[mixed] = shapely.buffer(geometries[mixed], 0)
        # Taking a geometry apart is slow, so a plain polygon stands for its one part and ring.
        part_counts = shapely.get_num_geometries(geometries)
        several = shapely.get_type_id(geometries) == _TYPE.MULTIPOLYGON
        parts = geometries.repeat(part_counts)
        parts[several.repeat(part_counts)] = shapely.get_parts(geometries[several])
        ring_counts = shapely.get_num_interior_rings(parts) + 1
        rings, holed = parts.repeat(ring_counts), ring_counts > 1
        rings[holed.repeat(ring_counts)] = shapely.get_rings(parts[holed])
        counts = shapely.get_num_coordinates(rings), ring_counts, part_counts
        return cls(shapely.get_coordinates(geometries), *map(offsets, counts))

    @classmethod
    def from_arrow(cls, array: pa.ListArray) -> Self:
        levels = []
        for _ in range(3):
            ends = array.offsets.to_numpy()
            levels.append(ends - ends[0])
            array = array.flatten()
        return cls(array.flatten().to_numpy().reshape(-1, 2), *levels[::-1])

    def to_arrow(self, points: pa.Array | None = None) -> pa.ListArray:
        """Nested lists of the points, or of the given stand-in for each."""
        if points is None:
            points = pa.FixedSizeListArray.from_arrays(self.points.ravel(), 2)
        for level in (self.rings, self.polygons, self.outlines):
            points = pa.ListArray.from_arrays(level.astype(np.int32), points)
        return points

    def __len__(self) -> int:
        return len(self.outlines) - 1

    def __getitem__(self, kept: NDArray[np.bool_]) -> Self:
        return self if kept.all() else self.from_arrow(self.to_arrow().filter(kept))

    def moved(self, scale: float, offset: Sequence[float]) -> Self:
        if scale == 1 and not any(offset):
            return self
        return replace(self, points=self.points * scale + offset)

    def replaced(self, which: NDArray[np.bool_], geometries: Outlines) -> Self:
        """With other geometries, none of them empty, in place of the chosen outlines."""
        if not which.any():
            return self
        both = pa.concat_arrays([self.to_arrow(), self.of(geometries).to_arrow()])
        rows = np.arange(len(self))
        rows[which] = np.arange(len(self), len(both))
        return self.from_arrow(both.take(rows))

    def geometries(self) -> Outlines:
        """A polygon for each outline of one part, and a multipolygon for any other."""
        if not len(self):
            return np.empty(0, object)
        return assembled(self.points, self.rings, self.polygons, self.outlines)

    @cached_property
    def starts(self) -> Offsets:
        """Where each outline's points begin, and where the last one's end."""
        return self.rings[self.polygons[self.outlines]]

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
        """(N, 4): left, top, right and bottom."""
        ends = (np.minimum, np.maximum)
        return np.column_stack(
            [end.reduceat(axis, self.starts[:-1]) for end in ends for axis in self.points.T]
        )

    @property
    def plain(self) -> NDArray[np.bool_]:
        """Which outlines are a single ring."""
        return np.diff(self.polygons[self.outlines]) == 1

    def invalid(self) -> NDArray[np.bool_]:
        """The outlines that GEOS calls invalid. It is asked only where a quick proof fails."""
        doubtful = ~self._star_shaped()
        doubtful[doubtful] = ~shapely.is_valid(self[doubtful].geometries())
        return doubtful

    def _star_shaped(self) -> NDArray[np.bool_]:
        """A ring that goes once round its middle, always the same way, cannot meet itself."""
        counts, firsts = np.diff(self.starts), self.starts[:-1]
        middles = (self.bounds[:, :2] + self.bounds[:, 2:]) / 2
        x, y = (self.points[:, axis] - middles[:, axis].repeat(counts) for axis in (0, 1))
        turns, laps = np.empty(len(x)), np.zeros(len(x), bool)
        np.subtract(x[:-1] * y[1:], x[1:] * y[:-1], out=turns[:-1])
        np.greater(y[1:] >= 0, y[:-1] >= 0, out=laps[:-1])
        lasts = self.starts[1:] - 1  # no edge leaves these
        turns[lasts], laps[lasts] = turns[firsts], False
        least, most = (end.reduceat(turns, firsts) for end in (np.minimum, np.maximum))
        once = np.diff(np.flatnonzero(laps).searchsorted(self.starts)) == 1
        return ((least > 1e-4) | (most < -1e-4)) & once & self.plain


def offsets(counts: ArrayLike) -> Offsets:
    """Where each of several runs of these lengths begins, and where the last ends."""
    return np.cumulative_sum(np.asarray(counts, np.int64), include_initial=True)


def repair(geometries: Outlines) -> Outlines:
    """Valid polygons that keep all the area enclosed, such as both halves of a bow-tie."""
    mended = shapely.make_valid(geometries, method="structure", keep_collapsed=False)
    touching = ~shapely.is_valid(mended)  # GEOS may leave two parts that share an edge
    mended[touching] = shapely.buffer(mended[touching], 0)
    return mended

"""The two forms that nuclei's shapes come in: polygons, and the pixels of a label image.

Pixels are measured and drawn as they are, and become polygons only when those are asked for.
"""

from collections.abc import Sequence
from compression import zstd
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.polygonise import Outlines, PixelRuns, Points, ranges

type Geometries = Polygons | PixelSets
type Pair = Sequence[float] | NDArray[Any]
"""Across and down."""


@dataclass(frozen=True, eq=False)
class Polygons:
    """Shapely's geometries, in level-0 pixels."""

    outlines: Outlines

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, which: NDArray[np.bool_]) -> Self:
        return type(self)(self.outlines[which])

    @property
    def areas(self) -> NDArray[np.float64]:
        return shapely.area(self.outlines)

    @property
    def centres(self) -> Points:
        centres = shapely.get_coordinates(shapely.centroid(self.outlines))
        astray = ~shapely.contains_xy(self.outlines, *centres.T)
        centres[astray] = shapely.get_coordinates(shapely.point_on_surface(self.outlines[astray]))
        return centres

    def footprints(self, box: Box, size: Size) -> Footprints:
        return Footprints.of(self.outlines, box, size)

    def stored(self) -> dict[str, Any]:
        wkb = shapely.to_wkb(self.outlines).tolist()
        return {"wkb": zstd.compress(b"".join(wkb), -1), "sizes": list(map(len, wkb))}


@dataclass(frozen=True, eq=False)
class PixelSets:
    """`count` nuclei in a window of a label image.

    Attributes:
        runs: Their values number the nuclei from 0.
        corner: The window's, in the image.
        scale, origin: Take the image's pixels to level-0 ones.
    """

    count: int
    runs: PixelRuns
    corner: Pair = (0, 0)
    scale: Pair = (1, 1)
    origin: Pair = (0, 0)

    @classmethod
    def of(cls, runs: PixelRuns, owners: NDArray[np.integer[Any]], *placement: Pair) -> Self:
        """One for each distinct owner, in order."""
        present = np.bincount(owners) > 0
        numbers = (np.cumsum(present) - 1)[owners]
        return cls(int(present.sum()), replace(runs, values=numbers), *placement)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, which: NDArray[np.bool_]) -> Self:
        runs = self.runs[which[self.runs.values]]
        return self.of(runs, runs.values, self.corner, self.scale, self.origin)

    def reaching(self, box: Box) -> Self:
        """Those that share some area with a level-0 box."""
        corners = (np.reshape(box.corners, (2, 2)) - self.origin) / self.scale - self.corner
        (x, y), (right, bottom) = np.floor(corners[0] + 1e-6), np.ceil(corners[1] - 1e-6)
        inside = self.runs.touching(Box(int(x), int(y), int(right - x), int(bottom - y)))
        return self[np.bincount(self.runs.values[inside], minlength=self.count) > 0]

    @cached_property
    def outlines(self) -> Outlines:
        return self.runs.outlines(self.runs.values, lambda xy: self._placed(xy + self.corner))

    @property
    def areas(self) -> NDArray[np.float64]:
        return self._pixels * (self.scale[0] * self.scale[1])

    @property
    def centres(self) -> Points:
        """As their outlines' are. The sums are exact, so any window gives the same."""
        rows, starts, stops, owners = vars(self.runs).values()
        lengths, pixels = stops - starts, self._pixels[:, None]
        twice = [np.bincount(owners, each * lengths) for each in (starts + stops, 2 * rows + 1)]
        centres = (np.column_stack(twice) / 2 + pixels * self.corner) / pixels
        x, y = (centres - self.corner).T
        level = np.flatnonzero(rows == y.astype(np.intp)[owners])
        at = x[owners[level]]
        astray = np.ones(self.count, bool)
        astray[owners[level[(starts[level] < at) & (at < stops[level])]]] = False
        astray |= y % 1 == 0  # between two rows, where only the outline tells
        centres = self._placed(centres)
        if astray.any():
            on = Polygons(self[astray].outlines).centres
            centres[astray] = np.where(abs(on - centres[astray]) < 1e-6, centres[astray], on)
        return centres

    def footprints(self, box: Box, size: Size) -> Footprints:
        rows, starts, stops, owners = vars(self.runs).values()

        def edges(axis: int, last: int) -> NDArray[np.intp]:
            """For each edge between its pixels, the first pixel of the picture beyond it."""
            places = (np.arange(last + 1) + self.corner[axis]) * self.scale[axis]
            places = (places + self.origin[axis] - box[axis]) * (size[axis] / box.size[axis])
            return np.ceil(places - 0.5).clip(0, size[axis]).astype(np.intp)

        across, down = edges(0, stops.max(initial=0)), edges(1, rows.max(initial=0) + 1)
        starts, heights = across[starts], np.diff(down)
        lengths = across[stops] - starts
        if heights.max() > 1:
            counts = heights[rows] * (lengths > 0)
            seen, rows = np.arange(len(rows)).repeat(counts), ranges(down[rows], counts)
        else:
            seen = np.flatnonzero((heights > 0)[rows] & (lengths > 0))
            rows = down[rows[seen]]
        starts = rows * size[0] + starts[seen]
        return Footprints(self.count, size, owners[seen], starts, lengths[seen])

    def stored(self) -> dict[str, Any]:
        columns = list(vars(self.runs).values())
        kind = np.min_scalar_type(max(each.max(initial=0) for each in columns))
        placement = np.array([self.corner, self.scale, self.origin], float).tolist()
        runs = np.array(columns, kind).data
        return {"count": self.count, "runs": runs, "kind": kind.str, "placement": placement}

    @cached_property
    def _pixels(self) -> NDArray[np.float64]:
        return np.bincount(self.runs.values, self.runs.stops - self.runs.starts).astype(float)

    def _placed(self, points: Points) -> Points:
        return points * self.scale + self.origin


def restored(stored: dict[str, Any]) -> Geometries:
    """Undo either form's `stored`."""
    if "wkb" in stored:
        wkb, ends = zstd.decompress(stored["wkb"]), np.cumsum(stored["sizes"]).tolist()
        parts = [wkb[end - size : end] for size, end in zip(stored["sizes"], ends, strict=True)]
        return Polygons(shapely.from_wkb(np.array(parts, object)))
    columns = np.frombuffer(stored["runs"], stored["kind"]).reshape(4, -1).astype(np.intp)
    return PixelSets(stored["count"], PixelRuns(*columns), *stored["placement"])

"""What every polygon reader yields, and its conversion to valid geometry in batches."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Size

MAX_OBJECTS = 50_000_000
MAX_VERTICES = 1_000_000
"""For one object."""
MAX_CROSSINGS = 5_000
"""How often one outline may cross itself. Repair takes time in proportion."""
MAX_OVERLAPS = 2_000_000
"""How many pairs of regions may have bounds that overlap."""
MAX_COORDINATE = 1e8
MAX_DEPTH = 64

_BATCH_OBJECTS = 4096
_BATCH_VERTICES = 500_000

Geometries = NDArray[np.object_]
Ring = Sequence[float]
"""x, y, x, y and so on, closed or open."""


class Role(Enum):
    NUCLEUS = auto()
    ANNOTATION = auto()
    """Drawn by hand or of no stated kind: a region if large, perhaps a nucleus if small."""
    NEGATIVE = auto()
    """Cut out of the annotations in its layer."""
    TILE = auto()
    EXTENT = auto()
    """An area that the segmenter was run over."""


class Shape(NamedTuple):
    """One object of a file, in the file's coordinates.

    Attributes:
        polygons: For each part, its shell and then its holes.
        names: The text that may be its label, by field, with the most specific first.
        traced: Whether vertices are the indices of border pixels, as OpenCV gives them.
    """

    role: Role
    polygons: Sequence[Sequence[Ring]]
    names: Mapping[str, str] = {}
    layer: int = 0
    traced: bool = False


@dataclass(frozen=True)
class SlideFacts:
    """What readers need to know of the slide that a file describes."""

    size: Size
    origin: tuple[int, int] = (0, 0)
    """The corner of the scanned area."""
    power: float = 40
    whole_slide: bool = False
    """A scanner's file, rather than a picture cut from one."""


@dataclass
class Source:
    """A file being read. Its reader sets `scale` and `offset` before yielding any shape.

    Attributes:
        scale: Level-0 pixels for each unit of the file.
        offset: The file's origin in level-0 pixels.
        skipped: How many objects were left out, by what they were.
    """

    path: Path
    slide: SlideFacts
    scale: float = 1.0
    offset: tuple[int, int] = (0, 0)
    repaired: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def error(self, cause: str, remedy: str = "Export it again.") -> SlideError:
        return SlideError(f"{self.path} {cause}. {remedy}")

    def check_vertices(self, count: int) -> None:
        if count > MAX_VERTICES:
            raise self.error(
                f"has an object with over {MAX_VERTICES:,} vertices", "Simplify or split it."
            )

    def check_overlaps(self, regions: Geometries) -> None:
        """Refuse regions piled so deep that comparing them would take hours."""
        tree, stride = shapely.STRtree(regions), len(regions) // 256 + 1
        if sum(len(tree.query(each)) - 1 for each in regions[::stride]) * stride > 2 * MAX_OVERLAPS:
            raise self.error(
                f"has over {MAX_OVERLAPS:,} pairs of overlapping regions", "Merge or delete some."
            )

    @property
    def notes(self) -> str:
        """What was repaired or left out, or nothing if the file was taken as it is."""
        notes = [f"repaired invalid outlines ({self.repaired:,})"] if self.repaired else []
        notes += [f"skipped {what} ({count:,})" for what, count in self.skipped.items() if count]
        return "; ".join(notes)


def flatten(points: Any) -> Ring:
    """A ring from JSON's list of points. Any third coordinate is dropped."""
    flat = list(chain.from_iterable(points))
    if len(flat) != 2 * len(points):
        return [each for x, y, *_ in points for each in (x, y)]
    return flat


def batches(shapes: Iterable[Shape], source: Source) -> Iterator[tuple[list[Shape], Geometries]]:
    """Shapes with their valid geometry in level-0 pixels. Those without area are skipped."""
    batch = _Batch(source)
    for count, shape in enumerate(shapes):
        if count == MAX_OBJECTS:
            raise source.error(f"has over {MAX_OBJECTS:,} objects", "Export only the nuclei.")
        batch.add(shape)
        if len(batch.shapes) == _BATCH_OBJECTS or len(batch.numbers) > 2 * _BATCH_VERTICES:
            yield batch.finish()
            batch = _Batch(source)
    if batch.shapes:
        yield batch.finish()


def repair(geometries: Geometries) -> Geometries:
    """Valid polygons that keep all the area enclosed, such as both halves of a bow-tie."""
    return shapely.make_valid(geometries, method="structure", keep_collapsed=False)


class _Batch:
    """Shapes packed into flat arrays, from which Shapely builds them all in one call."""

    def __init__(self, source: Source):
        self.source = source
        self.shapes: list[Shape] = []
        self.numbers = array("d")
        self._ring_ends, self._polygon_ends, self._shape_ends = [0], [0], [0]

    def add(self, shape: Shape) -> None:
        numbers, start = self.numbers, len(self.numbers)
        for polygon in shape.polygons:
            for position, ring in enumerate(polygon):
                if len(ring) < (2 if shape.traced else 6):
                    if position == 0:
                        break
                    continue
                numbers.extend(array("d", ring))
                if ring[0] != ring[-2] or ring[1] != ring[-1]:
                    numbers.extend(ring[:2])
                while len(numbers) < 2 * self._ring_ends[-1] + 8:
                    numbers.extend(ring[:2])
                self._ring_ends.append(len(numbers) // 2)
            if len(self._ring_ends) - 1 > self._polygon_ends[-1]:
                self._polygon_ends.append(len(self._ring_ends) - 1)
        if len(numbers) == start:
            self.source.skipped["objects without area"] += 1
            return
        self.source.check_vertices((len(numbers) - start) // 2 - 1)
        self._shape_ends.append(len(self._polygon_ends) - 1)
        self.shapes.append(shape)

    def finish(self) -> tuple[list[Shape], Geometries]:
        source = self.source
        points = np.frombuffer(self.numbers).reshape(-1, 2)
        if not np.abs(points).max() <= MAX_COORDINATE:
            raise source.error(f"has a coordinate that is not a number under {MAX_COORDINATE:,.0f}")
        traced = np.array([shape.traced for shape in self.shapes])
        offsets = np.array(self._ring_ends), np.array(self._polygon_ends)
        parts = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, points * source.scale + source.offset, offsets
        )
        ends = np.array(self._shape_ends)
        geometries = parts[ends[:-1]]
        for index in np.flatnonzero(np.diff(ends) > 1):
            geometries[index] = shapely.multipolygons(parts[ends[index] : ends[index + 1]])

        invalid = ~shapely.is_valid(geometries)
        if any(_crossings(each) > MAX_CROSSINGS for each in geometries[invalid]):
            raise source.error(
                f"has an outline that crosses itself over {MAX_CROSSINGS:,} times", "Redraw it."
            )
        broken = invalid & ~traced
        geometries[broken] = repair(geometries[broken])
        if traced.any():
            geometries[traced] = _cover_pixels(geometries[traced], invalid[traced], source.scale)
        kept = shapely.area(geometries) > 0
        source.repaired += int((broken & kept).sum())
        source.skipped["objects without area"] += int((~kept).sum())
        return [self.shapes[index] for index in np.flatnonzero(kept)], geometries[kept]


def _crossings(geometry: shapely.Geometry) -> float:
    """Roughly how often an outline meets itself, from a sample of its edges."""
    if shapely.get_num_coordinates(geometry) < 100:
        return 0
    rings = shapely.get_rings(shapely.get_parts(shapely.remove_repeated_points(geometry, 0)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[ring[:-1] == ring[1:]])
    tree = shapely.STRtree(edges)
    sample = edges[:: len(edges) // 256 + 1]
    met = 0.0
    for edge in sample:
        # Every edge meets itself and its two neighbours.
        met += (len(tree.query(edge, "intersects")) - 3) * len(edges) / len(sample) / 2
        if met > MAX_CROSSINGS:
            break
    return met


def _cover_pixels(traced: Geometries, invalid: NDArray[np.bool_], pixel: float) -> Geometries:
    """Move outlines from the indices of their border pixels to those pixels' outer edges.

    OpenCV's contour of a 10×10 square encloses 81 pixels; this restores the 100.
    """
    covering = np.full(len(traced), None)
    if not invalid.all():
        plain = shapely.orient_polygons(shapely.remove_repeated_points(traced[~invalid]))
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
        covering[~invalid] = shapely.set_coordinates(plain, points + shift.clip(-pixel, pixel))
    # Outlines with a spur or neck one pixel wide need GEOS, which is ten times slower.
    awkward = ~shapely.is_valid(covering)
    covering[awkward] = shapely.buffer(
        shapely.make_valid(traced[awkward]), pixel / 2, cap_style="square", join_style="mitre"
    )
    return shapely.transform(covering, lambda points: points + pixel / 2)

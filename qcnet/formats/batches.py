"""From the shapes that a reader yields to valid outlines in level-0 pixels, thousands at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from typing import Any, Self

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.formats.coordinates import from_rings, from_texts
from qcnet.formats.ragged import Ragged, offsets, repair
from qcnet.formats.shapes import MAX_COORDINATE, MAX_CROSSINGS, MAX_OBJECTS, Shape, Source
from qcnet.formats.traced import Tracing, cover_pixels
from qcnet.nuclei.nuclei import Outlines

_BATCH_OBJECTS = 4096
_BATCH_SIZE = 4 << 20
"""In characters of text, or in numbers."""
_END: Any = None


@dataclass(frozen=True)
class Batch:
    """Some of a file's objects, each with its valid outline."""

    shapes: list[Shape]
    outlines: Ragged

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, kept: NDArray[np.bool_]) -> Self:
        if kept.all():
            return self
        return type(self)(list(compress(self.shapes, kept.tolist())), self.outlines[kept])

    def replaced(self, which: NDArray[np.bool_], geometries: Outlines) -> Self:
        """With other outlines for the chosen objects. One that has no area removes its object."""
        kept, alive = ~which, shapely.area(geometries) > 0
        kept[which] = alive
        rest = self[kept]
        return type(self)(rest.shapes, rest.outlines.replaced(which[kept], geometries[alive]))

    @property
    def roles(self) -> NDArray[np.uint8]:
        return np.frombuffer(bytes([shape.role for shape in self.shapes]), np.uint8)

    @property
    def layers(self) -> NDArray[np.int_]:
        return np.array([shape.layer for shape in self.shapes], int)


def batches(shapes: Iterable[Shape], source: Source) -> Iterator[Batch]:
    """Those without area are skipped. A second thread parses one batch while the next is read."""
    tracing = None
    with ThreadPoolExecutor(1) as pool:
        started = ((group, pool.submit(_unpacked, group)) for group in _groups(shapes, source))
        for (group, unpacked), _ in pairwise(chain(started, [_END])):
            batch = _closed(Batch(group, unpacked.result()))
            if len(batch):
                if not np.abs(batch.outlines.bounds).max() <= MAX_COORDINATE:
                    raise source.error(
                        f"has a coordinate that is not a number under {MAX_COORDINATE:,.0f}"
                    )
                source.check_vertices(np.diff(batch.outlines.starts).max() - 1)
                tracing = tracing or Tracing.of(batch.outlines, source.traced_pixel)
                batch = _valid(batch, source, tracing)
            source.skipped["objects without area"] += len(group) - len(batch)
            if len(batch):
                yield batch


def _groups(shapes: Iterable[Shape], source: Source) -> Iterator[list[Shape]]:
    """Runs of shapes, small enough for memory, whose outlines are all given in one way."""
    group: list[Shape] = []
    size = 0
    kind: type = msgspec.Raw
    measure: Callable[[Any], int] = len
    for count, shape in enumerate(shapes):
        outline = shape.outline
        if not isinstance(outline, kind) or size > _BATCH_SIZE or len(group) == _BATCH_OBJECTS:
            if count >= MAX_OBJECTS:
                raise source.error(f"has over {MAX_OBJECTS:,} objects", "Export only the nuclei.")
            if group:
                yield group
            group, size = [], 0
            kind = shapely.Geometry if isinstance(outline, shapely.Geometry) else type(outline)
            measure = len if kind is msgspec.Raw else _numbers
        group.append(shape)
        size += measure(outline)
    if group:
        yield group


def _numbers(outline: Any) -> int:
    return sum(len(ring) for rings in outline for ring in rings) if type(outline) is list else 0


def _unpacked(shapes: list[Shape]) -> Ragged:
    """The shapes' outlines, which they give up."""
    outlines: list[Any] = [shape.outline for shape in shapes]
    for shape in shapes:
        shape.outline = None
    if type(outlines[0]) is msgspec.Raw:
        return from_texts(outlines)
    if type(outlines[0]) is list:
        return from_rings(outlines)
    return Ragged.of(np.array(outlines, object))


def _closed(batch: Batch) -> Batch:
    """With rings of four points or more that end where they begin. The shortest are dropped."""
    given = batch.outlines
    counts, ring_counts = np.diff(given.rings), np.diff(given.polygons)
    owner = np.arange(len(given)).repeat(np.diff(given.outlines))
    polygon = np.arange(len(owner)).repeat(ring_counts)
    kept = counts >= 3
    for ring in np.flatnonzero(~kept & (counts > 0)):  # a contour may be one pixel, or two
        kept[ring] = bool(batch.shapes[owner[polygon[ring]]].traced)
    kept &= kept[given.polygons[polygon]]  # holes go with their shell
    firsts, counts = given.rings[:-1][kept], counts[kept]
    is_open = (given.points[firsts] != given.points[firsts + counts - 1]).any(axis=1)
    sizes, points = np.maximum(counts + is_open, 4), given.points
    if not (kept.all() and np.array_equal(sizes, counts)):
        step = np.arange(sizes.sum()) - offsets(sizes)[:-1].repeat(sizes)
        points = points.take(firsts.repeat(sizes) + step * (step < counts.repeat(sizes)), axis=0)
    ring_counts = np.bincount(polygon[kept], minlength=len(owner))
    part_counts = np.bincount(owner[ring_counts > 0], minlength=len(given))
    left = sizes, ring_counts[ring_counts > 0], part_counts[part_counts > 0]
    shapes = batch.shapes if part_counts.all() else list(compress(batch.shapes, part_counts))
    return Batch(shapes, Ragged(points, *map(offsets, left)))


def _valid(batch: Batch, source: Source, tracing: Tracing) -> Batch:
    outlines = batch.outlines.moved(source.scale, source.offset)
    stated = [tracing.evident if each.traced is None else each.traced for each in batch.shapes]
    traced, invalid = np.frombuffer(bytes(stated), bool), outlines.invalid()
    changed = traced | invalid
    geometries, traced, invalid = outlines[changed].geometries(), traced[changed], invalid[changed]
    if any(_crossings(each) > MAX_CROSSINGS for each in geometries[invalid]):
        raise source.error(
            f"has an outline that crosses itself over {MAX_CROSSINGS:,} times", "Redraw it."
        )
    geometries[~traced] = repair(geometries[~traced])
    source.repaired += int(np.count_nonzero(shapely.area(geometries[~traced])))
    if traced.any():
        simple = (outlines.plain[changed] & ~invalid)[traced]
        geometries[traced] = cover_pixels(geometries[traced], simple, tracing.pixel * source.scale)
    return Batch(batch.shapes, outlines).replaced(changed, geometries)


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

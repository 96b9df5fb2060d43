"""Telling the nuclei in a polygon file from the regions around them, and indexing them."""

import math
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.progress import say
from qcnet.formats.outlines import read_outlines
from qcnet.formats.shapes import Geometries, Role, SlideFacts, Source
from qcnet.slides.polygons import PolygonIndex
from qcnet.slides.reader import Slide

SURE_NUCLEUS_UM = 25
"""In a file without detections, an annotation this narrow is a nucleus."""
SURE_REGION_UM = 250
"""One this wide is a region. Between the two, it is a region if it encloses another object."""

_LEAST_ENCLOSED = 0.999


def source_for(path: Path, slide: Slide) -> Source:
    """A polygon file, ready to be read as belonging to this slide."""
    # Where no power is recorded, take the nearest of the usual ones: 40× is about 0.25 µm/px.
    power = slide.objective_power or 40 * 2.0 ** round(math.log2(0.25 / slide.mpp[0]))
    whole_slide = bool(slide.objective_power) and len(slide.downsamples) > 1
    return Source(path, SlideFacts(slide.size, slide.bounds[:2], power, whole_slide))


def import_nuclei(source: Source, mpp: float, target: Path) -> None:
    """Stream a file's nuclei into a new index, and say what was repaired or left out."""
    with TemporaryFile(dir=target.parent) as spool:
        sorter = _Sorter(source, mpp, spool)
        index = PolygonIndex.build(target, sorter.nuclei(), sorter.details)
    if notes := index.details["notes"]:
        say(f"{source.path}: {notes}.")


class Negatives:
    """Regions that are cut out of the others in their layer."""

    def __init__(self, geometries: Sequence[shapely.Geometry], layers: Sequence[int]):
        self._tree = shapely.STRtree(geometries)
        self._layers = np.array(layers, int)

    def cut_from(self, geometries: Geometries, layers: NDArray[np.int_]) -> Geometries:
        """The geometries less their holes. One drawn wholly inside a hole is an island."""
        geometries = geometries.copy()
        own, other = self._tree.query(geometries, "intersects")
        holes = self._tree.geometries[other]
        applies = (layers[own] == self._layers[other]) & ~shapely.contains_properly(
            holes, geometries[own]
        )
        for index, hole in zip(own[applies], holes[applies], strict=True):
            geometries[index] = shapely.difference(geometries[index], hole)
        return geometries


class _Sorter:
    """One pass over a file. Whether annotations are nuclei is known only at its end."""

    def __init__(self, source: Source, mpp: float, spool: IO[bytes]):
        self._source, self._mpp = source, mpp
        self._spool, self._spooled = spool, 0
        self._detected: list[NDArray[np.float64]] = []
        self._drawn: list[NDArray[np.float64]] = []
        self._held: dict[Role, list[tuple[shapely.Geometry, int]]] = {role: [] for role in Role}
        self._count = 0

    def nuclei(self) -> Iterator[Geometries]:
        for shapes, geometries in read_outlines(self._source):
            roles = np.array([shape.role.value for shape in shapes], int)
            layers = np.array([shape.layer for shape in shapes], int)
            detected = roles == Role.NUCLEUS.value
            tiles = roles == Role.TILE.value
            small = (roles == Role.ANNOTATION.value) & (self._width(geometries) <= SURE_NUCLEUS_UM)
            self._source.skipped["tiles"] += int(tiles.sum())
            for index in np.flatnonzero(~(detected | tiles | small)):
                self._held[shapes[index].role].append((geometries[index], layers[index]))
            if small.any():
                self._drawn.append(_centres(geometries[small]))
                pickle.dump((shapely.to_wkb(geometries[small]), layers[small]), self._spool)
                self._spooled += 1
            if detected.any():
                self._detected.append(_centres(geometries[detected]))
                self._count += int(detected.sum())
                yield geometries[detected]
        held = self._held[Role.ANNOTATION] + self._held[Role.NEGATIVE]
        self._source.check_overlaps(np.array([each for each, _ in held], object))
        if self._detected:
            annotations = sum(map(len, self._drawn)) + len(self._held[Role.ANNOTATION])
            self._source.skipped["annotations"] += annotations
            return
        negatives = Negatives(*self._all(Role.NEGATIVE))
        for geometries, layers in self._annotations():
            cut = negatives.cut_from(geometries, layers)
            cut = cut[shapely.area(cut) > 0]
            self._count += len(cut)
            yield cut

    def details(self) -> dict[str, Any]:
        notes = self._source.notes
        extent = self._all(Role.EXTENT)[0]
        if not self._count and not len(extent):
            if notes:
                raise self._source.error(
                    f"holds no nuclei: {notes}", "Export the detections, or give it as regions."
                )
            notes = "holds no objects"
        if self._detected and not len(extent):
            extent = self._parents()
        stored = shapely.to_wkb(shapely.multipolygons(shapely.get_parts(extent)), hex=True)
        return {"notes": notes, "extent": stored if len(extent) else None}

    def _annotations(self) -> Iterator[tuple[Geometries, NDArray[np.int_]]]:
        """The annotations that stand for nuclei, with their layers."""
        self._spool.seek(0)
        for _ in range(self._spooled):
            stored, layers = pickle.load(self._spool)
            yield shapely.from_wkb(stored), layers
        large, layers = self._all(Role.ANNOTATION)
        regions = self._width(large) > SURE_REGION_UM
        regions[shapely.STRtree(large).query(large, "contains_properly")[0]] = True
        for centres in self._drawn if not regions.all() else ():
            regions[_enclosing(large, centres)[0]] = True
        self._source.skipped["annotations too large to be nuclei"] += int(regions.sum())
        yield large[~regions], layers[~regions]

    def _parents(self) -> Geometries:
        """The annotations, if the detections keep inside them and so were sought only there."""
        large = self._all(Role.ANNOTATION)[0]
        if not len(large):
            return large
        # A nucleus that is clipped by its parent's edge may have its centre just outside.
        grown = shapely.buffer(large, 2 / self._mpp, quad_segs=2)
        enclosed = sum(len(np.unique(_enclosing(grown, each)[1])) for each in self._detected)
        return large if enclosed >= _LEAST_ENCLOSED * self._count else large[:0]

    def _all(self, role: Role) -> tuple[Any, Any]:
        held = self._held[role]
        return np.array([each for each, _ in held], object), np.array([n for _, n in held], int)

    def _width(self, geometries: Geometries) -> NDArray[np.float64]:
        bounds = shapely.bounds(geometries)
        return (bounds[:, 2:] - bounds[:, :2]).max(axis=1) * self._mpp


def _centres(geometries: Geometries) -> NDArray[np.float64]:
    bounds = shapely.bounds(geometries)
    return (bounds[:, :2] + bounds[:, 2:]) / 2


def _enclosing(regions: Geometries, points: NDArray[np.float64]) -> NDArray[np.intp]:
    """Two rows of indices: each region, and a point inside it."""
    shapely.prepare(regions)
    return shapely.STRtree(shapely.points(points)).query(regions, "contains")

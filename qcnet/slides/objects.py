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
from qcnet.formats.batches import Batch
from qcnet.formats.outlines import misshapen, read_outlines
from qcnet.formats.shapes import Role, SlideFacts, Source
from qcnet.nuclei.nuclei import Outlines
from qcnet.slides.polygon_index import PolygonIndex
from qcnet.slides.qupath_frame import qupath_frame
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
    origins = slide.bounds[:2], qupath_frame(slide)[:2]
    facts = SlideFacts(slide.path.stem, slide.size, min(slide.mpp), *origins, power, whole_slide)
    return Source(path, facts)


def import_nuclei(source: Source, target: Path) -> None:
    """Stream a file's nuclei into a new index, and say what was repaired or left out."""
    with TemporaryFile(dir=target.parent) as spool:
        sorter = _Sorter(source, spool)
        with misshapen(source):
            index = PolygonIndex.build(target, sorter.nuclei(), sorter.details)
    if notes := index.details["notes"]:
        say(f"{source.path}: {notes}.")


class Negatives:
    """Regions that are cut out of the others in their layer."""

    def __init__(self, geometries: Sequence[shapely.Geometry], layers: Sequence[int]):
        self._tree = shapely.STRtree(geometries)
        self._layers = np.array(layers, int)

    def __len__(self) -> int:
        return len(self._tree.geometries)

    def cut_from(self, geometries: Outlines, layers: NDArray[np.int_]) -> Outlines:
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

    def __init__(self, source: Source, spool: IO[bytes]):
        self._source, self._mpp = source, source.slide.mpp
        self._spool = spool
        self._detected: list[NDArray[np.float64]] = []
        self._drawn: list[NDArray[np.float64]] = []
        self._held: dict[Role, list[Batch]] = {role: [] for role in Role}
        self._count = 0

    def nuclei(self) -> Iterator[Batch]:
        for batch in read_outlines(self._source):
            roles, bounds = batch.roles, batch.outlines.bounds
            centres = (bounds[:, :2] + bounds[:, 2:]) / 2
            small = (roles == Role.ANNOTATION) & (self._width(bounds) <= SURE_NUCLEUS_UM)
            self._source.skipped["tiles"] += int((roles == Role.TILE).sum())
            for role in (Role.ANNOTATION, Role.NEGATIVE, Role.EXTENT):
                if (held := (roles == role) & ~small).any():
                    self._held[role].append(batch[held])
            if small.any():
                self._drawn.append(centres[small])
                pickle.dump(batch[small], self._spool)
            if (detected := roles == Role.NUCLEUS).any():
                self._detected.append(centres[detected])
                self._count += int(detected.sum())
                yield batch[detected]
        large, (holes, layers) = self._all(Role.ANNOTATION)[0], self._all(Role.NEGATIVE)
        self._source.check_overlaps(np.r_[large, holes])
        if self._detected:
            self._source.skipped["annotations"] += sum(map(len, self._drawn)) + len(large)
            return
        negatives = Negatives(holes, layers)
        for batch in self._annotations(large):
            if negatives:
                cut = negatives.cut_from(batch.outlines.geometries(), batch.layers)
                batch = batch.replaced(np.ones(len(batch), bool), cut)
            self._count += len(batch)
            yield batch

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

    def _annotations(self, large: Outlines) -> Iterator[Batch]:
        """The annotations that stand for nuclei."""
        self._spool.seek(0)
        yield from (pickle.load(self._spool) for _ in self._drawn)
        regions = self._width(shapely.bounds(large)) > SURE_REGION_UM
        regions[shapely.STRtree(large).query(large, "contains_properly")[0]] = True
        for centres in self._drawn if not regions.all() else ():
            regions[_enclosing(large, centres)[0]] = True
        self._source.skipped["annotations too large to be nuclei"] += int(regions.sum())
        for batch in self._held[Role.ANNOTATION]:
            yield batch[~regions[: len(batch)]]
            regions = regions[len(batch) :]

    def _parents(self) -> Outlines:
        """The annotations, if the detections keep inside them and so were sought only there."""
        large = self._all(Role.ANNOTATION)[0]
        if not len(large):
            return large
        # A nucleus that is clipped by its parent's edge may have its centre just outside.
        grown = shapely.buffer(large, 2 / self._mpp, quad_segs=2)
        enclosed = sum(len(np.unique(_enclosing(grown, each)[1])) for each in self._detected)
        return large if enclosed >= _LEAST_ENCLOSED * self._count else large[:0]

    def _all(self, role: Role) -> tuple[Any, list[int]]:
        """The outlines that are held for a role, and their layers."""
        held = self._held[role]
        outlines = np.concatenate([np.empty(0, object), *(e.outlines.geometries() for e in held)])
        return outlines, [shape.layer for batch in held for shape in batch.shapes]

    def _width(self, bounds: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.maximum(*(bounds[:, 2:] - bounds[:, :2]).T) * self._mpp


def _enclosing(regions: Outlines, points: NDArray[np.float64]) -> NDArray[np.intp]:
    """Two rows of indices: each region, and a point inside it."""
    shapely.prepare(regions)
    return shapely.STRtree(shapely.points(points)).query(regions, "contains")

"""Writing GeoJSON in the form that QuPath reads from 0.4 on: strict JSON and valid polygons."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import shapely

from qcnet.core.files import atomic
from qcnet.core.geometry import Box
from qcnet.formats.shapes import Geometries, repair

_DECIMALS = 2
_BATCH = 4096
_TO_JSON = str.maketrans("() ", "[],")


@contextmanager
def write_features(path: Path, bounds: Box) -> Iterator[FeatureWriter]:
    """Stream a feature collection to `path`, which appears only if the block finishes.

    Args:
        bounds: The slide's scanned area, from whose corner QuPath counts coordinates.
    """
    with atomic(path) as draft, draft.open("w", encoding="ascii", newline="\n") as file:
        file.write('{"type":"FeatureCollection","features":[')
        yield FeatureWriter(file, bounds)
        file.write("\n]}\n")


class FeatureWriter:
    """Takes objects in level-0 pixels. A class is a name with a colour, red first, from 0 to 255.

    Attributes:
        count: How many objects have been written.
    """

    def __init__(self, file: TextIO, bounds: Box):
        self._file = file
        self._origin = bounds.x, bounds.y
        self.count = 0

    def tile(
        self,
        box: Box,
        name: str | None = None,
        colour: Sequence[int] = (128, 128, 128),
        measurements: Mapping[str, float | None] | None = None,
    ) -> None:
        """Write a patch. Measurements that are not finite are left out."""
        x, y, right, bottom = (
            int(each) - origin for each, origin in zip(box.corners, self._origin * 2, strict=True)
        )
        ring = f"[[[{x},{y}],[{right},{y}],[{right},{bottom}],[{x},{bottom}],[{x},{y}]]]"
        self._write("Polygon", ring, _properties("tile", name, colour, measurements or {}))

    def nuclei(
        self, geometries: Geometries, name: str | None = None, colour: Sequence[int] = (255, 0, 0)
    ) -> None:
        """Write nuclei as detections, to a hundredth of a pixel. Empty ones are left out."""
        properties = _properties("detection", name, colour, {})
        geometries = np.asarray(geometries, object)
        for start in range(0, len(geometries), _BATCH):
            valid = self._valid(geometries[start : start + _BATCH])
            # GEOS writes WKT far faster than GeoJSON, and only the punctuation differs.
            for text in shapely.to_wkt(valid, rounding_precision=-1):
                kind, _, rings = text.partition(" ")
                coordinates = f"[{rings.replace(', ', '],[').translate(_TO_JSON)}]"
                kind = "Polygon" if kind == "POLYGON" else "MultiPolygon"
                self._write(kind, coordinates, properties)

    def _valid(self, geometries: Geometries) -> Geometries:
        """Polygons in QuPath's frame, rounded and then repaired, since rounding can break one."""
        moved = shapely.transform(geometries, lambda xy: (xy - self._origin).round(_DECIMALS))
        broken = ~shapely.is_valid(moved)
        moved[broken] = repair(moved[broken])
        mixed = shapely.get_type_id(moved) == shapely.GeometryType.GEOMETRYCOLLECTION
        moved[mixed] = shapely.buffer(moved[mixed], 0)  # keeps the polygons, and drops the lines
        return moved[shapely.area(moved) > 0]

    def _write(self, kind: str, coordinates: str, properties: str) -> None:
        self._file.write(
            f'{"," if self.count else ""}\n{{"type":"Feature","geometry":{{"type":"{kind}",'
            f'"coordinates":{coordinates}}},"properties":{properties}}}'
        )
        self.count += 1


def _properties(
    kind: str, name: str | None, colour: Sequence[int], measurements: Mapping[str, float | None]
) -> str:
    properties: dict[str, object] = {"objectType": kind}
    if name:  # QuPath throws on a class without a colour
        properties["classification"] = {"name": name, "color": [int(each) for each in colour]}
    if finite := {
        key: float(value)
        for key, value in measurements.items()
        if value is not None and math.isfinite(value)
    }:
        properties["measurements"] = finite
    return json.dumps(properties, separators=(",", ":"), allow_nan=False)

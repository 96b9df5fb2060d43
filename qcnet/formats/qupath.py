"""Reading GeoJSON as QuPath writes it, from 0.2 on, and as segmenters write it for QuPath."""

from collections.abc import Generator, Iterator
from typing import Any, TypedDict

import msgspec

from qcnet.formats.coordinates import as_text
from qcnet.formats.json_cursor import JsonCursor
from qcnet.formats.shapes import Role, Shape, Source, first_of
from qcnet.formats.streams import check_depth, opening

MAX_GEOMETRY_BYTES = 1 << 30
"""Of one geometry's coordinates, without white space. CellViT puts a whole class in one."""

_ROLES = {
    "annotation": Role.ANNOTATION,
    "tmacore": Role.ANNOTATION,
    "detection": Role.NUCLEUS,
    "cell": Role.NUCLEUS,
    "tile": Role.TILE,
}
_LISTS = ("features", "childObjects")
_ID_KEYS, _TYPE_KEYS = ("source_id", "id", "Name"), ("type", "class", "cell_type")
_QUPATH_KEYS = {"objectType", "object_type", "classification", "measurements", "metadata", "name"}
_QUPATH_KEYS |= {"color", "colorRGB", "isLocked", "isMissing", "childObjects"}
_NOT_MEASURED = {*_QUPATH_KEYS, *_ID_KEYS, *_TYPE_KEYS, "candidate"}
_MOST_LOBES = 3


class _Geometry(TypedDict, total=False):
    type: Any
    coordinates: msgspec.Raw
    geometries: Any
    plane: Any
    centroid: Any


class _Feature(_Geometry, total=False):
    id: Any
    geometry: _Geometry | None
    nucleusGeometry: _Geometry | None
    properties: Any
    features: Any
    childObjects: Any


def recognises(source: Source) -> bool:
    return opening(source).startswith((b"{", b"["))


def read(source: Source) -> Iterator[Shape]:
    """The objects of a collection, a list, one feature or a bare geometry, with their children."""
    source.offset = source.slide.qupath_origin
    cursor = JsonCursor(source)
    yield from _Reader(source, cursor).entered()
    cursor.finish()


class _Reader:
    def __init__(self, source: Source, cursor: JsonCursor):
        self._source, self._cursor = source, cursor
        self._position = -1

    def entered(self) -> Iterator[Shape]:
        """The objects of the next value, which may be too large to hold."""
        if self._cursor.peek() != "[":
            yield from self._shapes([(yield from self._without_children())], 0)
            return
        for run in self._cursor.runs(_Feature, large=True):
            yield from self.entered() if run is ... else self._shapes(run, 0)

    def _without_children(self) -> Generator[Shape, None, dict[str, Any]]:
        """Stream the children of an object, and return the rest of it."""
        cursor = self._cursor
        rest: dict[str, Any] = {}
        for key in cursor.members():
            if key in _LISTS and cursor.peek() == "[":
                yield from self.entered()
                rest[key] = []
            elif key in ("properties", "geometry") and cursor.peek() == "{":
                rest[key] = yield from self._without_children()
            elif key == "coordinates" and cursor.peek() == "[":
                rest[key] = self._coordinates()
            else:
                rest[key] = cursor.value()
            if len(rest) > 1000:
                raise self._foreign()
        return rest

    def _coordinates(self) -> msgspec.Raw:
        text = bytearray()
        for run in self._cursor.runs(msgspec.Raw):
            text += b"," + msgspec.json.encode(run)[1:-1].translate(None, b" \t\r\n")
            if len(text) > MAX_GEOMETRY_BYTES:
                raise self._source.error(
                    f"has one geometry of over {MAX_GEOMETRY_BYTES >> 30} GiB",
                    "Split it, or give CellViT's cells.json.",
                )
        text[:1] = b"["
        text += b"]"
        return msgspec.Raw(text)

    def _shapes(self, features: Any, depth: int) -> Iterator[Shape]:
        check_depth(depth, self._source)
        for feature in features:
            if type(feature) is not dict:
                raise self._foreign()
            if "features" in feature:
                yield from self._shapes(feature["features"], depth + 1)
                continue
            properties = feature.get("properties") or {}
            self._position += 1
            if shape := self._shape(feature, properties):
                if shape.role is Role.NUCLEUS:
                    yield shape
                else:
                    shape.names = _names(properties)
                    yield from _parts(shape, feature.get("geometry", feature), properties)
            if children := properties.get("childObjects") or feature.get("childObjects"):
                yield from self._shapes(children, depth + 1)

    def _shape(self, feature: dict[str, Any], properties: dict[str, Any]) -> Shape | None:
        kind, key = properties.get("objectType") or properties.get("object_type"), feature.get("id")
        if type(key) is str and key.startswith("Path") and key.endswith("Object"):  # before 0.3
            kind, key = kind or key.removeprefix("Path").removesuffix("Object"), None
        if kind not in _ROLES:
            kind = (kind or "annotation").lower().replace("_", "")
        if kind == "root":
            return None
        if "geometry" not in feature and not {"coordinates", "geometries"} & feature.keys():
            raise self._foreign()
        whole = geometry = feature.get("geometry", feature)
        traced = False
        if nucleus := feature.get("nucleusGeometry"):
            kind, geometry = "cell", nucleus
        elif kind == "cell":  # HoverFast's are nuclei, and alone have a centroid
            traced = "centroid" in (whole or ())
            geometry = whole if traced else None
        plane = whole and whole.get("plane")
        if kind not in _ROLES:
            skipped = "objects of an unknown type"
        elif not geometry:
            skipped = "cells without a nucleus" if whole else "objects without area"
        elif plane and (plane.get("z") or plane.get("t")):
            skipped = "objects on other planes"
        elif (outline := _outline(geometry)) is None:
            skipped = "points and lines"
        else:
            role = _ROLES[kind]
            # HoVer-NeXt's nuclei are tiles. A true tile has an id, or four corners.
            if kind == "tile" and key is None and "objectType" in properties:
                numbered = str(properties.get("Name")).startswith("Nuc ")
                if traced := numbered or bytes(outline).count(b",") > 9:
                    role = Role.NUCLEUS
            key = self._position if key is None else key
            return _described(Shape(role, outline, key, traced=traced), properties)
        self._source.skipped[skipped] += 1
        return None

    def _foreign(self) -> Exception:
        return self._source.error(
            "is JSON, but neither GeoJSON nor a segmenter's", "Export the objects as GeoJSON."
        )


def _outline(geometry: dict[str, Any]) -> msgspec.Raw | None:
    kind = geometry["type"]
    if kind in ("Polygon", "MultiPolygon"):
        return as_text(geometry["coordinates"])
    polygons = _polygons(geometry)
    return as_text(polygons) if polygons else None


def _polygons(geometry: dict[str, Any]) -> list[Any]:
    match geometry["type"]:
        case "Polygon":
            return [geometry["coordinates"]]
        case "MultiPolygon":
            return geometry["coordinates"]
        case "GeometryCollection":
            return [part for each in geometry["geometries"] for part in _polygons(each)]
    return []


def _parts(shape: Shape, geometry: dict[str, Any], properties: dict[str, Any]) -> Iterator[Shape]:
    """An annotation, or each polygon of one that gathers many, as CellViT's does for a class."""
    if shape.role is Role.ANNOTATION and geometry["type"] == "MultiPolygon":
        parts = msgspec.json.decode(as_text(shape.outline), type=list[msgspec.Raw])
        if properties.get("classification") or len(parts) > _MOST_LOBES:
            traced = None if properties.keys() == {"objectType", "classification"} else False
            for number, part in enumerate(parts):
                key = f"{shape.id}:{number}"
                yield Shape(shape.role, part, key, shape.type, traced=traced, names=shape.names)
            return
    yield shape


def _described(shape: Shape, properties: dict[str, Any]) -> Shape:
    if found := properties.get("classification"):
        plain = type(found) is dict and "name" in found and "parentClass" not in found
        shape.type = found["name"] if plain else ": ".join(_lineage(found))
    if found := properties.get("measurements"):  # a list before 0.4
        listed = type(found) is list
        shape.measurements = {each["name"]: each["value"] for each in found} if listed else found
    if not _QUPATH_KEYS.issuperset(properties):
        shape.id = first_of(properties, _ID_KEYS, shape.id)
        if "candidate" in properties or not shape.type:  # qcnet's own class is the candidate
            shape.type = first_of(properties, _TYPE_KEYS)
        if not _NOT_MEASURED.issuperset(properties):
            others = {key: each for key, each in properties.items() if key not in _NOT_MEASURED}
            shape.measurements = others | dict(shape.measurements)
    return shape


def _lineage(found: Any) -> list[str]:
    lineage = [found] if isinstance(found, str) else []
    while isinstance(found, dict):
        lineage[:0] = found.get("names") or [found.get("name") or ""]
        found = found.get("parentClass")
    return list(map(str, lineage))


def _names(properties: dict[str, Any]) -> dict[str, str]:
    lineage = _lineage(properties.get("classification"))
    names = {"class": ": ".join(lineage)}
    if len(lineage) > 1:
        names |= {"subclass": lineage[-1], "base class": lineage[0]}
    return names | {"name": str(properties.get("name") or "")}

"""Reading GeoJSON as QuPath writes it, from version 0.2 on."""

from collections.abc import Generator, Iterator
from typing import Any

from qcnet.formats.shapes import Ring, Role, Shape, Source, flatten
from qcnet.formats.streams import JsonCursor, check_depth

_ROLES = {
    "annotation": Role.ANNOTATION,
    "tmacore": Role.ANNOTATION,
    "detection": Role.NUCLEUS,
    "cell": Role.NUCLEUS,
    "tile": Role.TILE,
}
_LISTS = ("features", "childObjects")


def read(source: Source) -> Iterator[Shape]:
    """The objects of a collection, a list, one feature or a bare geometry, with their children."""
    source.offset = source.slide.origin  # QuPath crops a slide to its scanned area
    cursor = JsonCursor(source)
    yield from _stream(cursor, source)
    cursor.finish()


def _stream(cursor: JsonCursor, source: Source) -> Iterator[Shape]:
    if cursor.peek() == "[":
        for _ in cursor.items():
            yield from _stream(cursor, source)
        return
    feature = cursor.small_value()
    if feature is ...:
        feature = yield from _without_children(cursor, source)
    yield from _shapes(feature, source, 0)


def _without_children(cursor: JsonCursor, source: Source) -> Generator[Shape, None, dict[str, Any]]:
    """Stream the children of an object that is too large to hold, and return the rest of it."""
    rest: dict[str, Any] = {}
    for key in cursor.members():
        if key in _LISTS and cursor.peek() == "[":
            yield from _stream(cursor, source)
            rest[key] = []
        elif key == "properties" and cursor.peek() == "{":
            rest[key] = yield from _without_children(cursor, source)
        else:
            rest[key] = cursor.value()
        if len(rest) > 1000:
            raise _foreign(source)
    return rest


def _shapes(feature: Any, source: Source, depth: int) -> Iterator[Shape]:
    check_depth(depth, source)
    if not isinstance(feature, dict):
        raise _foreign(source)
    properties = feature.get("properties") or {}
    if "features" in feature:
        children = feature["features"]
    else:
        children = properties.get("childObjects") or feature.get("childObjects") or ()
        if shape := _shape(feature, properties, source):
            yield shape
    for child in children:
        yield from _shapes(child, source, depth + 1)


def _shape(feature: dict[str, Any], properties: dict[str, Any], source: Source) -> Shape | None:
    kind = _kind(feature, properties)
    if kind == "root":
        return None
    if "geometry" not in feature and not {"coordinates", "geometries"} & feature.keys():
        raise _foreign(source)
    outline = geometry = feature.get("geometry", feature)
    if kind == "cell" or feature.get("nucleusGeometry"):
        kind, geometry = "cell", feature.get("nucleusGeometry")
    plane = (outline or {}).get("plane")
    if kind not in _ROLES:
        source.skipped["objects of an unknown type"] += 1
    elif not geometry:
        source.skipped["cells without a nucleus" if outline else "objects without area"] += 1
    elif plane and (plane.get("z") or plane.get("t")):
        source.skipped["objects on other planes"] += 1
    elif not (polygons := _polygons(geometry)):
        source.skipped["points and lines"] += 1
    elif _ROLES[kind] is Role.NUCLEUS:
        return Shape(Role.NUCLEUS, polygons)
    else:
        return Shape(_ROLES[kind], polygons, _names(properties))
    return None


def _kind(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """The object's type, which has moved twice between versions."""
    if stated := properties.get("objectType") or properties.get("object_type"):
        return stated.lower().replace("_", "")
    legacy = str(feature.get("id"))
    if legacy.startswith("Path") and legacy.endswith("Object"):
        return legacy.removeprefix("Path").removesuffix("Object").lower()
    return "annotation"


def _polygons(geometry: dict[str, Any]) -> list[list[Ring]]:
    match geometry["type"]:
        case "Polygon":
            return [[flatten(ring) for ring in geometry["coordinates"]]]
        case "MultiPolygon":
            return [[flatten(ring) for ring in part] for part in geometry["coordinates"]]
        case "GeometryCollection":
            return [part for each in geometry["geometries"] for part in _polygons(each)]
    return []


def _names(properties: dict[str, Any]) -> dict[str, str]:
    found = properties.get("classification")
    lineage = [found] if isinstance(found, str) else []
    while isinstance(found, dict):
        lineage[:0] = found.get("names") or [found.get("name") or ""]
        found = found.get("parentClass")
    names = {"class": ": ".join(map(str, lineage))}
    if len(lineage) > 1:
        names |= {"subclass": str(lineage[-1]), "base class": str(lineage[0])}
    return names | {"name": str(properties.get("name") or "")}


def _foreign(source: Source) -> Exception:
    return source.error(
        "is JSON, but neither GeoJSON nor HoVer-Net's", "Export the objects as GeoJSON."
    )

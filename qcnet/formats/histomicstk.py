"""HistomicsTK's and the Digital Slide Archive's annotations: `{"name": ..., "elements": [...]}`."""

from collections.abc import Iterator
from itertools import chain, count
from typing import Any, TypedDict

import msgspec
import numpy as np

from qcnet.formats.coordinates import as_text
from qcnet.formats.json_cursor import JsonCursor, has_key
from qcnet.formats.shapes import Role, Shape, Source

_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128)


class _Element(TypedDict, total=False):
    type: Any
    id: Any
    group: Any
    label: Any
    user: Any
    closed: Any
    points: msgspec.Raw
    holes: Any
    center: Any
    radius: Any
    width: Any
    height: Any
    rotation: Any


def recognises(source: Source) -> bool:
    return has_key(source, "elements")


def read(source: Source) -> Iterator[Shape]:
    source.offset = source.slide.origin  # large_image crops a slide to its scanned area
    names, positions = {}, count()
    for document, key in _members(cursor := JsonCursor(source), count()):  # a name may come last
        if key == "name":
            names[document] = str(cursor.value())
        else:
            cursor.skip()
    cursor.finish()
    for document, key in _members(cursor := JsonCursor(source), count()):
        if key != "elements":
            cursor.skip()
            continue
        if (name := names.get(document, "")).endswith("-nuclei-bbox"):
            raise source.error(
                "holds boxes, not outlines", "Run again with --nuclei_annotation_format boundary."
            )
        traced = name.endswith("-nuclei-boundary") or None
        for element in chain.from_iterable(cursor.runs(_Element)):
            key = element.get("id", next(positions))
            if (outline := _outline(element)) is None:
                source.skipped["points and lines"] += 1
                continue
            group, label = element.get("group", ""), element.get("label", {}).get("value", "")
            fields = {"group": str(group), "label": str(label), "name": name}
            measured = dict(element.get("user", ()))
            yield Shape(Role.ANNOTATION, outline, key, group or label, measured, traced, fields)


def _members(cursor: JsonCursor, documents: Iterator[int]) -> Iterator[tuple[int, str]]:
    """Stop at each key of each document: one, a list of them, or either as the server wraps it."""
    if cursor.peek() == "[":
        for _ in cursor.items():
            yield from _members(cursor, documents)
        return
    document = next(documents)
    for key in cursor.members():
        yield from _members(cursor, documents) if key == "annotation" else [(document, key)]


def _outline(element: dict[str, Any]) -> msgspec.Raw | None:
    match element["type"]:
        case "polyline" if element.get("closed"):
            return as_text([element["points"], *element.get("holes", ())])
        case "circle":
            unit, width, height = _CIRCLE, 2 * element["radius"], 2 * element["radius"]
        case "rectangle" | "rectanglegrid" | "ellipse" as kind:
            unit = _CIRCLE if kind == "ellipse" else _CORNERS
            width, height = element["width"], element["height"]
        case "polyline" | "point" | "arrow" | "heatmap" | "griddata" | "image" | "pixelmap":
            return None
        case other:
            raise ValueError(f"no element has the type {other!r}")
    with np.errstate(all="ignore"):  # coordinates that are not finite are refused later
        points = (unit.real * float(width) + 1j * unit.imag * float(height)) / 2
        points = points * np.exp(1j * element.get("rotation", 0)) + complex(*element["center"][:2])
    return as_text(np.c_[points.real, points.imag].tolist())

"""Aperio ImageScope's XML, and HALO's: layers of regions, labelled in any of several fields."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np
import scipy

from qcnet.formats.shapes import MAX_VERTICES, Ring, Role, Shape, Source
from qcnet.formats.streams import xml_elements, xml_point, xml_root

COLOUR_FIELD = "colour"

_POLYGON, _RECTANGLE, _ELLIPSE = "polygon", "rectangle", "ellipse"
_KINDS = {"0": _POLYGON, "1": _RECTANGLE, "2": _ELLIPSE, "3": "arrow", "4": "ruler"}
"""ImageScope numbers them, and HALO names them."""
_LINES = ("arrow", "ruler", "pin")
_MEASURED = ("Length", "Area", "LengthMicrons", "AreaMicrons")
_LEAST_GAP_PX = 20


def recognises(source: Source) -> bool:
    return xml_root(source) == "Annotations"


def read(source: Source) -> Iterator[Shape]:
    positions = count()
    layer = 0
    layer_names: dict[str, str] = {}
    names = layer_names
    region: dict[str, str] = {}
    ring: list[float] = []
    strokes: dict[object, list[Shape]] = defaultdict(list)
    for tag, attributes in xml_elements(source):
        if attributes is not None:
            if tag in ("Vertex", "V"):
                ring += xml_point(attributes)
                if len(ring) > 2 * MAX_VERTICES:
                    source.check_vertices(len(ring) // 2)
            elif tag == "Annotation":
                layer += 1
                names = layer_names = {
                    "layer": attributes.get("Name", ""),
                    COLOUR_FIELD: attributes.get("LineColor", ""),
                }
            elif tag == "Region":
                region, ring, names = attributes, [], {"text": attributes.get("Text", "")}
            elif tag == "Attribute":
                names.update(_attribute(attributes))
        elif tag == "Region":
            names |= {key: value for key, value in layer_names.items() if not names.get(key)}
            role = Role.NEGATIVE if region.get("NegativeROA") == "1" else Role.ANNOTATION
            kind = _KINDS.get(stated := region.get("Type", "0"), stated.lower())
            shape = Shape(
                role,
                [[_outline(kind, ring)]],
                region.get("Id", next(positions)),
                names.get("text") or names.get("layer", ""),
                {name: region[name] for name in _MEASURED if name in region},
                names=names,
                layer=layer,
            )
            if kind in _LINES:
                source.skipped["points and lines"] += 1
            elif kind == _POLYGON and _gap(ring) > _LEAST_GAP_PX:
                strokes[role, layer].append(shape)
            else:
                yield shape
            names = layer_names
    for group in strokes.values():
        yield from _joined(group)


def _attribute(attributes: dict[str, str]) -> dict[str, str]:
    """Some labs type the label as an attribute's value, and others as its name."""
    name, value = attributes.get("Name", ""), attributes.get("Value", "")
    if value:
        return {f"attribute:{name}": value}
    return {} if name == "Description" else {"attribute": name}


def _outline(kind: str, ring: Ring) -> Ring:
    if kind not in (_RECTANGLE, _ELLIPSE) or len(ring) != 4:
        return ring
    x, y, right, bottom = ring
    if kind == _RECTANGLE:
        return [x, y, right, y, right, bottom, x, bottom]
    angles = (step * math.tau / 128 for step in range(128))
    return [
        each / 2
        for angle in angles
        for each in (
            x + right + (right - x) * math.cos(angle),
            y + bottom + (bottom - y) * math.sin(angle),
        )
    ]


def _gap(ring: Ring) -> float:
    """The distance between a stroke's ends."""
    return math.dist(ring[:2], ring[-2:]) if ring else 0


def _joined(strokes: list[Shape]) -> Iterator[Shape]:
    """Join open strokes whose ends meet in a loop. Any other is closed on itself."""
    outlines: list[Any] = [stroke.outline for stroke in strokes]
    rings = [ring for ((ring,),) in outlines]
    # Stroke n has ends 2n and 2n + 1, so `end ^ 1` is the other end of the same stroke.
    ends = np.array([end for ring in rings for end in (ring[:2], ring[-2:])])
    distances, nearest = scipy.spatial.KDTree(ends).query(ends, k=2)
    own = np.arange(len(ends))
    partner = np.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0])
    gaps = np.repeat([_gap(ring) for ring in rings], 2)
    meets = (partner[partner] == own) & (distances[:, 1] < np.minimum(gaps, gaps[partner]) / 4)
    seen: set[int] = set()
    for start in range(len(strokes)):
        if start in seen:
            continue
        entries = [2 * start]
        seen.add(start)
        while meets[leaving := entries[-1] ^ 1] and partner[leaving] // 2 not in seen:
            entries.append(int(partner[leaving]))
            seen.add(entries[-1] // 2)
        chained = [strokes[entry // 2] for entry in entries]
        if meets[leaving] and partner[leaving] == 2 * start:
            paths = [np.reshape(rings[e // 2], (-1, 2))[:: -1 if e % 2 else 1] for e in entries]
            loop = np.concatenate(paths).ravel().tolist()
            names = {key: text for each in chained for key, text in each.names.items() if text}
            texts = {each.names.get("text") for each in chained} - {""}
            if len(texts) <= 1:
                names = {**chained[0].names, **names}
                chained = [msgspec.structs.replace(chained[0], outline=[[loop]], names=names)]
        yield from chained

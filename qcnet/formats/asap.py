"""ASAP's XML: annotations in nested groups, whose names are the labels."""

from collections.abc import Iterator

import numpy as np

from qcnet.formats.shapes import Ring, Role, Shape, Source
from qcnet.formats.streams import check_depth, xml_elements, xml_point, xml_root

HOLE_GROUPS = ("exclusion", "exclude", "hole", "holes")
"""The format has no holes, so a group with one of these names stands for them."""

_WITH_AREA = ("polygon", "rectangle", "spline")
_SPLINE_STEPS = 8


def recognises(source: Source) -> bool:
    return xml_root(source) == "ASAP_Annotations"


def read(source: Source) -> Iterator[Shape]:
    # Groups are listed after the annotations that belong to them.
    parents = {
        found.get("Name", ""): found.get("PartOfGroup", "None")
        for tag, found in xml_elements(source)
        if tag == "Group" and found
    }
    annotation: dict[str, str] = {}
    vertices: list[tuple[int, tuple[float, float]]] = []
    position = -1
    for tag, attributes in xml_elements(source):
        if attributes is not None:
            if tag == "Coordinate":
                vertices.append((int(attributes.get("Order", 0)), xml_point(attributes)))
                source.check_vertices(len(vertices))
            elif tag == "Annotation":
                annotation, vertices, position = attributes, [], position + 1
        elif tag == "Annotation":
            kind = annotation.get("Type", "Polygon").lower()
            if kind not in _WITH_AREA:
                source.skipped["points and lines"] += 1
                continue
            vertices.sort(key=lambda vertex: vertex[0])
            ring = [each for _, point in vertices for each in point]
            names = _groups(annotation.get("PartOfGroup", "None"), parents, source)
            hole = any(name.strip().lower() in HOLE_GROUPS for name in names.values())
            yield Shape(
                Role.NEGATIVE if hole else Role.ANNOTATION,
                [[_spline(ring) if kind == "spline" else ring]],
                annotation.get("Name") or position,
                names["group"],
                names=names | {"name": annotation.get("Name", "")},
            )


def _groups(group: str, parents: dict[str, str], source: Source) -> dict[str, str]:
    """An annotation's group as `group`, that group's as `group 2`, and so on."""
    names = {"group": "" if group == "None" else group}
    while (group := parents.get(group, "None")) != "None" and group not in names.values():
        names[f"group {len(names) + 1}"] = group
        check_depth(len(names), source)
    return names


def _spline(controls: Ring) -> Ring:
    """Points along the closed centripetal Catmull-Rom curve through the control points."""
    points = np.reshape(controls, (-1, 2))
    points = points[(points != np.roll(points, 1, axis=0)).any(axis=1)]
    with np.errstate(all="ignore"):  # coordinates that are not finite are refused later
        ahead = np.roll(points, -1, axis=0) - points
        span = np.sqrt(np.hypot(*ahead.T))[:, None]  # each stretch lasts the root of its length
        behind, before = np.roll(ahead, 1, axis=0), np.roll(span, 1, axis=0)
        velocity = behind / before + ahead / span - (behind + ahead) / (before + span)
        ends = [points, velocity * span, points + ahead, np.roll(velocity, -1, axis=0) * span]
        hermite = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-3, -2, 3, -1], [2, 1, -2, 1]])
        powers = np.vander(np.arange(_SPLINE_STEPS) / _SPLINE_STEPS, 4, increasing=True)
        return (powers @ hermite @ np.stack(ends, axis=1)).ravel().tolist()

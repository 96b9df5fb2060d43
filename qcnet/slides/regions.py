"""Patch labels from regions drawn in QuPath, ASAP or ImageScope."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from qcnet.core.geometry import Grid
from qcnet.core.progress import say
from qcnet.formats.aperio import COLOUR_FIELD
from qcnet.formats.outlines import read_outlines
from qcnet.formats.shapes import Role, Source
from qcnet.nuclei.nuclei import Outlines
from qcnet.slides.objects import Negatives, source_for
from qcnet.slides.reader import Slide

UNNAMED = "(no class)"

_NESTED = 0.95  # of a region's area inside another, allowing for a shaky hand


@dataclass(frozen=True)
class RegionLabels:
    """What a file of regions says about a slide's patches.

    Attributes:
        labels: For each patch's top left x and y, one of the known labels.
        unmatched: How many regions carry each class name that is no known label.
    """

    labels: dict[tuple[int, int], str]
    unmatched: dict[str, int]


def region_labels(
    path: Path, slide: Slide, grid: Grid, known: Sequence[str], field: str | None = None
) -> RegionLabels:
    """Label each patch that lies more than half inside the regions of one class.

    A region drawn inside a larger one overrides it. Where regions of different classes merely
    overlap, the shared area counts for neither.

    Args:
        known: The possible labels. Class names match them whatever their case.
        field: Where a region's class is written. By default, the first field that matches.
    """
    source = source_for(path, slide)
    names, geometries = _read(source)
    by_key = {_key(label): label for label in known}
    if names:
        _check_field(names, field, by_key, source)
    classes, unmatched = [], Counter[str]()
    for each in names:
        texts = [text.strip() for name, text in each.items() if _selects(field, name)]
        label = next((by_key[_key(text)] for text in texts if _key(text) in by_key), None)
        classes.append(label)
        if label is None:
            unmatched[_shown(each, field)] += 1
    matched = np.array([label is not None for label in classes], bool)
    areas = _class_areas(geometries[matched], np.array(classes, object)[matched])
    labels = {
        corner: label for label, area in areas.items() for corner in patches_inside(area, grid)
    }
    if notes := source.notes or ("" if names else "holds no regions"):
        say(f"{path}: {notes}.")
    return RegionLabels(labels, dict(unmatched))


def _read(source: Source) -> tuple[list[Mapping[str, str]], Outlines]:
    """Each region's names and its geometry, less any negative regions."""
    names, regions, layers, holes, hole_layers = [], [], [], [], []
    for batch in read_outlines(source):
        for shape, geometry in zip(batch.shapes, batch.outlines.geometries(), strict=True):
            if shape.role is Role.NEGATIVE:
                holes.append(geometry)
                hole_layers.append(shape.layer)
            elif shape.role in (Role.ANNOTATION, Role.TILE):
                names.append(shape.names)
                regions.append(geometry)
                layers.append(shape.layer)
            else:
                source.skipped["detections"] += 1
    if not names and source.notes:
        raise source.error(f"holds no regions: {source.notes}", "Export the annotations.")
    source.check_overlaps(np.array(regions + holes, object))
    negatives = Negatives(holes, hole_layers)
    return names, negatives.cut_from(np.array(regions, object), np.array(layers, int))


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _selects(field: str | None, name: str) -> bool:
    """Whether `field` names this field. `attribute` also names every `attribute:NAME`."""
    return field is None or _key(field) in (_key(name), name.partition(":")[0])


def _shown(names: Mapping[str, str], field: str | None) -> str:
    """What to call a region that matches no label."""
    chosen = (name for name in names if _selects(field, name) and (field or name != COLOUR_FIELD))
    return next((text for name in chosen if (text := names[name].strip())), UNNAMED)


def _check_field(
    names: list[Mapping[str, str]], field: str | None, known: Mapping[str, str], source: Source
) -> None:
    """Refuse a field that the file lacks, or an Aperio file whose label field cannot be told."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for each in names:
        for name, text in each.items():
            if text.strip():
                values[name][text.strip()] = None
    if field is not None:
        if any(_selects(field, name) for name in values):
            return
        cause = f"has no labels in a field called {field!r}"
    else:
        found = any(_key(text) in known for texts in values.values() for text in texts)
        if found or COLOUR_FIELD not in names[0] or len(values.keys() - {COLOUR_FIELD}) == 1:
            return
        cause = f"has no field that holds one of {', '.join(known.values())}"
    listed = "; ".join(f"{name}: {list(texts)[:8]}" for name, texts in values.items())
    raise source.error(
        f"{cause}. Its fields are {listed or 'all empty'}",
        "Choose one of those fields, or rename the regions.",
    )


def _class_areas(regions: Outlines, classes: Outlines) -> dict[str, shapely.Geometry]:
    """The area that belongs to each class and to no other."""
    own, other = shapely.STRtree(regions).query(regions, "intersects")
    rivals = classes[own] != classes[other]
    own, other = own[rivals], other[rivals]
    shared = shapely.area(shapely.intersection(regions[own], regions[other]))
    sizes = shapely.area(regions)
    overrides = (shared >= _NESTED * sizes[own]) & (shared < _NESTED * sizes[other])
    loses = (shared > 0) & ~overrides
    kept = regions.copy()
    for index, rival in zip(own[loses], regions[other[loses]], strict=True):
        kept[index] = shapely.difference(kept[index], rival)
    return {label: shapely.union_all(kept[classes == label]) for label in dict.fromkeys(classes)}


def patches_inside(area: shapely.Geometry, grid: Grid) -> Iterator[tuple[int, int]]:
    """The corners of the patches that lie more than half inside an area."""
    lefts = np.arange(0, grid.width, grid.patch_width)
    rights = np.minimum(lefts + grid.patch_width, grid.width)
    for y in range(0, grid.height, grid.patch_height):
        bottom = min(y + grid.patch_height, grid.height)
        # Cutting out the row first spares each patch most of a long outline.
        row = shapely.intersection(area, shapely.box(0, y, grid.width, bottom))
        if row.area == 0:
            continue
        shapely.prepare(row)
        boxes = shapely.box(lefts, y, rights, bottom)
        inside = shapely.covers(row, boxes)
        partly = shapely.intersects(row, boxes) & ~inside
        shared = shapely.area(shapely.intersection(row, boxes[partly]))
        inside[partly] = shared > shapely.area(boxes[partly]) / 2
        yield from ((x, y) for x in lefts[inside].tolist())

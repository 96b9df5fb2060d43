"""QuIP's folders: a `*-features.csv` of polygons and a `*-algmeta.json` for each tile."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import shapely

from qcnet.formats.json_cursor import JsonCursor
from qcnet.formats.shapes import Ring, Role, Shape, Source
from qcnet.formats.streams import MAX_VALUE_BYTES

_FEATURES, _METADATA = "-features.csv", "-algmeta.json"


def recognises(source: Source) -> bool:
    return source.path.is_dir() or source.path.suffix.lower() == ".csv"


def read(source: Source) -> Iterator[Shape]:
    """The nuclei of a folder, or of one tile's table, and the extents of the tiles."""
    folder, source.traced_pixel = source.path.is_dir(), 1
    tables = _files(source.path, _FEATURES) if folder else [source.path]
    if not tables:
        raise source.error(
            f"is a folder with no *{_FEATURES} files", "Give QuIP's folder for this slide."
        )
    metadata = [each.with_name(each.name.removesuffix(_FEATURES) + _METADATA) for each in tables]
    # With one tile's extent unknown, nothing can be called unprocessed.
    extents = [_extent(replace(source, path=each)) for each in metadata if each.is_file()]
    if len(extents) == len(tables):
        yield from extents
    else:
        source.skipped[f"tile extents, since some *{_METADATA} are missing"] += len(tables)
    positions = count()
    for table in tables:
        yield from _nuclei(replace(source, path=table), positions)


def _files(folder: Path, ending: str) -> list[Path]:
    return sorted(each for each in folder.rglob(f"*{ending}") if not each.name.startswith("."))


def _extent(source: Source) -> Shape:
    found = JsonCursor(source).value()
    width, height = (int(found[f"image_{side}"]) for side in ("width", "height"))
    if (width, height) != source.slide.size:
        raise source.error(
            f"was made for a slide of {width}×{height} pixels, "
            f"not {source.slide.size[0]}×{source.slide.size[1]}",
            "Give this slide's own folder.",
        )
    x, y = float(found["tile_minx"]), float(found["tile_miny"])
    right, bottom = x + float(found["tile_width"]), y + float(found["tile_height"])
    return Shape(Role.EXTENT, [[[x, y, right, y, right, bottom, x, bottom]]], "")


def _nuclei(source: Source, positions: Iterator[int]) -> Iterator[Shape]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    with source.path.open(encoding="utf-8-sig", newline="") as file:
        table = csv.DictReader(iter(lambda: file.readline(MAX_VALUE_BYTES), ""))
        if "Polygon" not in (table.fieldnames or ()):
            raise source.error("has no Polygon column", f"Give QuIP's *{_FEATURES} files.")
        rows = ((_ring(row.pop("Polygon"), source), row) for row in table)
        first = list(islice(rows, 20))
        traced = _is_traced([(ring, row.get("AreaInPixels")) for ring, row in first])
        for ring, row in chain(first, rows):
            yield Shape(Role.NUCLEUS, [[ring]], next(positions), "", row, traced)


def _ring(text: str | None, source: Source) -> Ring:
    text = (text or "").strip()
    source.check_vertices(text.count(":") // 2)
    numbers = text[1:-1].split(":") if len(text) > 2 else []
    if text[:1] + text[-1:] != "[]" or len(numbers) % 2:
        raise source.error(f"has a polygon that is not [x:y:x:y…], {text[:40]!r}")
    return list(map(float, numbers))


def _is_traced(rows: list[tuple[Ring, str | None]]) -> bool:
    """Whether the stated areas fit outlines through the border pixels rather than around them.

    The first kind leave out half a pixel for each unit of their length, or a little less.
    """
    shortfalls = []
    for ring, area in rows:
        if area and len(ring) >= 8 and np.isfinite(ring).all():
            outline = shapely.Polygon(np.reshape(ring, (-1, 2)))
            shortfalls.append((float(area) - outline.area) / max(outline.length, 1))
    return bool(shortfalls) and bool(0.3 < np.median(shortfalls) < 0.7)

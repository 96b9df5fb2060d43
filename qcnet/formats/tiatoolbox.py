"""TIAToolbox's annotation store, in SQLite, and its `.dat`: a joblib file of nuclei by id."""

import json
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from qcnet.formats.geoparquet import areas_from_wkb, described
from qcnet.formats.pickles import unpickle
from qcnet.formats.shapes import Role, Shape, Source
from qcnet.formats.streams import MAX_VALUE_BYTES, opening

MODEL_MPP = 0.25
"""A slide's `.dat` is in its model's pixels, and does not say so. The usual models work at this."""

_SQLITE = b"SQLite format 3\0"
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def recognises(source: Source) -> bool:
    start = opening(source)
    return start.startswith(_SQLITE) or bool(_PICKLE.match(start))


def read(source: Source) -> Iterator[Shape]:
    return _store(source) if opening(source).startswith(_SQLITE) else _dat(source)


def read_only_address(path: PurePath) -> str:
    """SQLite takes the server of a UNC path as part of the path, and refuses it as a host."""
    return f"file:///{quote(path.as_posix().removeprefix('/'), '/:')}?mode=ro"


def _store(source: Source) -> Iterator[Shape]:
    with closing(sqlite3.connect(read_only_address(source.path.resolve()), uri=True)) as store:
        tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if ("annotations",) not in tables:
            raise source.error("is a database, but not TIAToolbox's", "Give an annotation store.")
        found = store.execute("SELECT key, geometry, properties FROM annotations")
        while rows := found.fetchmany(1024):
            outlines = areas_from_wkb([_inflated(stored) for _, stored, _ in rows], source)
            for (key, _, properties), outline in zip(rows, outlines, strict=True):
                if outline is not None:
                    shape = Shape(Role.ANNOTATION, outline, key, traced=None)
                    yield described(shape, json.loads(properties or "{}"))


def _inflated(stored: bytes | None) -> bytes | None:
    """WKB starts with 0 or 1, and anything else is compressed. A point has none."""
    if not stored or stored[0] < 2:
        return stored
    return zlib.decompressobj().decompress(stored, min(MAX_VALUE_BYTES, 100 * len(stored)))


def _dat(source: Source) -> Iterator[Shape]:
    found: Any = unpickle(source.path)
    if not isinstance(found, dict):
        raise source.error("is a pickle, but not of nuclei by id", "Export them as GeoJSON.")
    source.traced_pixel = 1
    if "proc_resolution" in found:  # Cerberus states it, and has glands and lumens too
        scales = (found[f"{each}_resolution"]["resolution"] for each in ("proc", "base"))
        source.scale, found = float(next(scales)) / float(next(scales)), found["Nuclei"]
        if not 0.01 < source.scale < 100:
            raise source.error(f"has an impossible scale, {source.scale:g}")
    elif source.slide.whole_slide:
        source.scale = MODEL_MPP / source.slide.mpp
    room = source.path.stat().st_size
    for key, cell in found.items():
        # Only plain values are kept: a pickle's list may hold itself.
        row = {name: each for name, each in cell.items() if isinstance(each, int | float | str)}
        if not isinstance(contour := cell["contour"], np.ndarray):
            contour = np.array([(float(x), float(y)) for x, y in contour])
        ring = contour.reshape(-1, 2).ravel().tolist()
        if (room := room - len(ring) - len(cell)) < 0:
            raise source.error("uses the same values for many nuclei")
        yield described(Shape(Role.NUCLEUS, [[ring]], key, traced=True), row)

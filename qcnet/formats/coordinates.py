"""From the ways in which readers give an outline to flat arrays."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv

from qcnet.formats.ragged import Ragged, offsets
from qcnet.formats.shapes import Polygons

_TO_LINES = bytes.maketrans(b"]", b"\n"), b"[ \t\r\n"
_AS_CSV = (
    csv.ReadOptions(use_threads=False, block_size=1 << 30, autogenerate_column_names=True),
    csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
    csv.ConvertOptions(
        column_types={"f1": pa.float64(), "f2": pa.float64()},
        include_columns=["f1", "f2"],
        null_values=[""],
    ),
)


def as_text(coordinates: Any) -> msgspec.Raw:
    """JSON's nested lists of points, whether or not they have been parsed."""
    if type(coordinates) is msgspec.Raw:
        return coordinates
    return msgspec.Raw(msgspec.json.encode(coordinates))


def from_texts(texts: Sequence[msgspec.Raw]) -> Ragged:
    """Each text is a ring, a list of rings or a list of those. Rings are left as they are.

    With each closing bracket as a line's end and the opening ones dropped, a point is a line of
    CSV, and the empty lines after it count the lists that end there. Arrow reads that without
    making a Python object of any number, and without holding up other threads.
    """
    lines = b"".join([b",", b"]],".join(texts), b"]]"]).translate(*_TO_LINES)
    with suppress(pa.ArrowException):
        table = csv.read_csv(pa.py_buffer(lines), *_AS_CSV)
        x, y = (column.to_numpy() for column in table.columns)
        blank = np.isnan(x)
        edges = np.flatnonzero(blank[1:] != blank[:-1]) + 1
        closed = np.diff(edges, append=len(x))[::2]
        if not blank[0] and np.count_nonzero(closed > 2) == len(texts):
            points = np.column_stack([x[~blank], y[~blank]])
            polygons = np.r_[0, np.flatnonzero(closed > 1) + 1]
            outlines = np.r_[0, np.flatnonzero(closed[closed > 1] > 2) + 1]
            return Ragged(points, offsets(np.diff(edges, prepend=0)[::2]), polygons, outlines)
    return from_rings([_polygons(msgspec.json.decode(text)) for text in texts])


def from_rings(outlines: Sequence[Polygons]) -> Ragged:
    """Rings are left as they are."""
    polygons = list(chain.from_iterable(outlines))
    rings = list(chain.from_iterable(polygons))
    if any(len(ring) % 2 for ring in rings):
        raise ValueError("a ring has an x without a y")
    points = np.frombuffer(array("d", chain.from_iterable(rings))).reshape(-1, 2)
    counts = [len(ring) // 2 for ring in rings], list(map(len, polygons)), list(map(len, outlines))
    return Ragged(points, *map(offsets, counts))


def _polygons(nested: Any) -> Polygons:
    """For what the quick way refuses: empty lists, points of mixed length, and errors."""
    inner = nested = _pruned(nested or [])
    for _ in range(4):
        if isinstance(inner, list):
            inner = inner[0] if inner else None
        else:
            nested = [nested]
    if nested == [[[[]]]]:
        return []
    numbers = [[[n for x, y, *_ in ring for n in (x, y)] for ring in rings] for rings in nested]
    return [[[np.nan if n is None else n for n in ring] for ring in rings] for rings in numbers]


def _pruned(nested: Any) -> Any:
    if not isinstance(nested, list):
        return nested
    return [each for each in map(_pruned, nested) if each != []]

"""Reading GeoParquet in level-0 pixels: qcnet's own, or any table with a column of WKB."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from qcnet.formats.shapes import Role, Shape, Source, first_of
from qcnet.formats.streams import opening

_ID_KEYS = ("source_id", "id", "cell_id", "__index_level_0__")
_TYPE_KEYS = ("type", "class", "classification", "cell_type")
_DERIVED = ("x", "y", "area_um2")
"""Columns of qcnet's own that it works out again."""


def recognises(source: Source) -> bool:
    return opening(source).startswith(b"PAR1")


def read(source: Source) -> Iterator[Shape]:
    with source.path.open("rb") as stored:
        file = pq.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
        schema = file.schema_arrow
        geo = json.loads((file.metadata.metadata or {}).get(b"geo", "{}"))
        column = geo.get("primary_column", "geometry")
        encoding = geo.get("columns", {}).get(column, {}).get("encoding", "WKB")
        if column not in schema.names or encoding != "WKB":
            raise source.error(
                "has no column of outlines as WKB", "Save it with GeoPandas's to_parquet(PATH)."
            )
        own = "source_id" in schema.names
        named = [name for name in schema.names if name in (*_ID_KEYS, *_TYPE_KEYS)]
        measured = [
            each.name
            for each in schema
            if (pa.types.is_integer(each.type) or pa.types.is_floating(each.type))
            and each.name not in (*named, *(_DERIVED if own else ()))
        ]
        role, positions = Role.NUCLEUS if own else Role.ANNOTATION, count()
        for batch in file.iter_batches(
            4096, columns=[column, *named, *measured], use_threads=False
        ):
            outlines = areas_from_wkb(batch[column].to_pylist(), source)
            rows = zip(outlines, batch.select([*named, *measured]).to_pylist(), strict=True)
            for (outline, row), position in zip(rows, positions, strict=False):
                if outline is not None:
                    yield described(Shape(role, outline, position, traced=not own and None), row)


def areas_from_wkb(stored: Sequence[bytes | None], source: Source) -> list[Any]:
    """Each geometry, or None for one that is counted as skipped."""
    with np.errstate(invalid="ignore"):  # coordinates that are not finite are refused later
        geometries = shapely.from_wkb(np.array(stored, object))
    others = shapely.get_dimensions(geometries) != 2
    source.skipped["points and lines"] += int(others.sum())
    geometries[others] = None
    return geometries.tolist()


def described(shape: Shape, row: dict[str, Any]) -> Shape:
    """With the id, type and measurements of a row whose columns have the usual names."""
    shape.id, kind = first_of(row, _ID_KEYS, shape.id), first_of(row, _TYPE_KEYS)
    shape.type = kind.get("name") if isinstance(kind, dict) else kind
    shape.names = {"class": str(shape.type)}
    for key in (*_ID_KEYS, *_TYPE_KEYS):
        row.pop(key, None)
    shape.measurements = row
    return shape

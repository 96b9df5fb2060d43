"""Writing nuclei as GeoParquet in level-0 pixels, in parts that are then joined."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import ArrayLike

from qcnet.core.files import atomic
from qcnet.nuclei.nuclei import Nuclei

COLUMNS = pa.schema(
    {
        "candidate": pa.string(),
        "source_id": pa.string(),
        "x": pa.float64(),
        "y": pa.float64(),
        "area_um2": pa.float64(),
        "type": pa.string(),
        "confidence": pa.float64(),
        "geometry": pa.binary(),
    }
)
"""The source's measurements follow these."""

# A null reference system says that coordinates are not on the Earth, as an absent one would imply.
_GEOMETRY: dict[str, object] = {"encoding": "WKB", "geometry_types": [], "crs": None}
_GEO = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": _GEOMETRY}}
_ROW_GROUP = 65_536


def write_nuclei(path: Path, nuclei: Nuclei, columns: Mapping[str, ArrayLike]) -> None:
    """Write one part, for `join_tables`. NaN is written as null.

    Args:
        columns: `candidate`, `area_um2` and `confidence`, and any others. Each is a column, or one
            value for all.
    """
    known: dict[str, ArrayLike] = {"source_id": nuclei.ids, "type": nuclei.types}
    known |= {"x": nuclei.centres[:, 0], "y": nuclei.centres[:, 1]}
    given = known | {"geometry": shapely.to_wkb(nuclei.outlines)} | dict(columns)
    given |= renamed(nuclei.measurements, given)
    arrays = {}
    for name in dict.fromkeys([*COLUMNS.names, *given]):
        column = np.broadcast_to(given[name], len(nuclei))
        kind = COLUMNS.field(name).type if name in COLUMNS.names else None
        values = column.tolist() if column.dtype.kind in "TU" or not len(column) else column
        arrays[name] = pa.array(values, kind, mask=column != column)
    write_part(path, pa.table(arrays, metadata={"geo": json.dumps(_GEO)}))


def write_part(path: Path, table: pa.Table) -> None:
    """Write rows as they are in memory, so that they are encoded only once."""
    with (
        atomic(path) as draft,
        draft.open("wb") as file,
        pa.ipc.new_stream(file, table.schema) as stream,
    ):
        stream.write_table(table)


def join_tables(parts: Sequence[Path], path: Path) -> None:
    """Move one or more parts' rows into a Parquet file, in order, with every column of any."""
    schema = pa.unify_schemas([stream.schema for stream in _opened(parts)])
    repetitive = [name for name in ("candidate", "type", "fault") if name in schema.names]
    with (
        atomic(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repetitive) as writer,
    ):
        held = [schema.empty_table()]
        for number, stream in enumerate(_opened(parts), 1):
            held.append(stream.read_all())
            if sum(map(len, held)) >= _ROW_GROUP or number == len(parts):
                writer.write_table(pa.concat_tables(held, promote_options="default"))
                del held[1:]
    for part in parts:
        part.unlink()


def renamed[T](measurements: Mapping[str, T], taken: Collection[str]) -> dict[str, T]:
    """A source's measurements, with `source_` before any name that is taken."""

    def clashes(name: str) -> bool:
        return name in taken or (name.startswith("source_") and clashes(name.partition("_")[2]))

    return {"source_" * clashes(name) + name: each for name, each in measurements.items()}


def _opened(parts: Sequence[Path]) -> Iterator[pa.RecordBatchStreamReader]:
    for part in parts:
        with part.open("rb") as file:  # Arrow takes some paths for addresses, and refuses others
            yield pa.ipc.open_stream(file)

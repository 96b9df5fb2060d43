"""Nuclei in a file that is written once, in one pass, and then searched by box.

It is two Arrow files end to end, and then the length of the first. The first has a row for each
nucleus, in the source's order. The second has their bounds, sorted by band and then from the left.
"""

import json
import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box
from qcnet.formats.batches import Batch
from qcnet.formats.measurements import check_measurements, measurement_columns
from qcnet.formats.ragged import Ragged
from qcnet.nuclei.nuclei import Nuclei, Outlines

type Rows = NDArray[np.integer[Any]]

_OUTLINE = pa.list_(pa.list_(pa.list_(pa.list_(pa.float64(), 2))))
_ROW = pa.schema(
    {"outline": _OUTLINE, "id": pa.string(), "type": pa.string(), "values": pa.list_(pa.float64())}
)
"""`values` follow the order of the measurements' names, as far as those were known by then."""
_SIDES = ("x", "y", "right", "bottom")
_BATCH_BYTES = 32 << 20
_OVERSIZE = -(1 << 62)
"""The key of a nucleus that is larger than a band, which every search therefore considers."""


class PolygonIndex:
    """Threads and processes may share one. It is mapped for each search, so holds no memory."""

    def __init__(self, path: Path):
        self.path = path

    @classmethod
    def build(
        cls, path: Path, batches: Iterable[Batch], details: Callable[[], Mapping[str, Any]] = dict
    ) -> Self:
        """Write a new file.

        Args:
            details: Gives plain values to keep beside them. It is called after the last batch.
        """
        names: dict[str, None] = {}
        bounds, starts = [np.empty((0, 4), np.int32)], [0]

        def rows() -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                low, high = np.hsplit(batch.outlines.bounds, 2)
                bounds.append(np.c_[np.floor(low), np.ceil(high)].clip(-1e9, 1e9).astype(np.int32))
                yield _rows(batch, names)

        with path.open("wb") as file:
            with pa.ipc.new_file(file, _ROW) as writer:
                for joined in _gathered(rows()):
                    writer.write_batch(joined)
                    starts.append(starts[-1] + len(joined))
            length = file.tell()
            pitch, lookup = _lookup(np.concatenate(bounds))
            header = {"pitch": pitch, "starts": starts, "names": list(names), "details": details()}
            schema = lookup.schema.with_metadata({"header": json.dumps(header)})
            with pa.ipc.new_file(file, schema) as writer:
                writer.write_batch(lookup)
            file.write(length.to_bytes(8))
        return cls(path)

    def __len__(self) -> int:
        return self._header["starts"][-1]

    @property
    def details(self) -> dict[str, Any]:
        return self._header["details"]

    def near(self, box: Box) -> Rows:
        """The rows whose bounds overlap the box, in order."""
        pitch = self._header["pitch"]
        with self._mapped() as (_, lookup):
            found = lookup.get_batch(0)
            keys = found["key"].to_numpy()
            bands = np.arange(box.y // pitch - 1, box.bottom // pitch + 1) << 32
            firsts = np.r_[0, keys.searchsorted(bands + box.x - pitch)]
            lasts = keys.searchsorted(np.r_[_OVERSIZE + 1, bands + box.right])
            places = np.concatenate([np.arange(*span) for span in zip(firsts, lasts, strict=True)])
            row, x, y, right, bottom = (found[n].to_numpy()[places] for n in ("row", *_SIDES))
        return np.sort(row[(right > box.x) & (bottom > box.y) & (x < box.right) & (y < box.bottom)])

    def outlines(self, rows: Rows) -> Outlines:
        """Of rows in order."""
        return Ragged.from_arrow(self._take(rows, ["outline"])["outline"]).geometries()

    def nuclei(self, rows: Rows) -> Nuclei:
        """Of rows in order."""
        found, names = self._take(rows, _ROW.names), self._header["names"]
        values = np.full((len(rows), len(names)), np.nan)
        known = np.arange(len(names)) < np.diff(found["values"].offsets.to_numpy())[:, None]
        values[known] = found["values"].flatten().to_numpy()
        return Nuclei.of(
            Ragged.from_arrow(found["outline"]).geometries(),
            found["id"].to_numpy(zero_copy_only=False),
            found["type"].to_numpy(zero_copy_only=False),
            dict(zip(names, values.T, strict=True)),
        )

    def _take(self, rows: Rows, columns: list[str]) -> pa.RecordBatch:
        starts = self._header["starts"]
        cuts = rows.searchsorted(starts)
        parts = [pa.RecordBatch.from_pylist([], _ROW).select(columns)]
        with self._mapped() as (nuclei, _):
            for number in np.flatnonzero(np.diff(cuts)):
                wanted = rows[cuts[number] : cuts[number + 1]] - starts[number]
                parts.append(nuclei.get_batch(number).select(columns).take(wanted))
        return pa.concat_batches(parts)

    @cached_property
    def _header(self) -> dict[str, Any]:
        with self._mapped() as (_, lookup):
            return json.loads(lookup.schema.metadata[b"header"])

    @contextmanager
    def _mapped(self) -> Iterator[tuple[Any, Any]]:
        try:
            with self.path.open("rb") as file:  # the map lasts as long as any view of it
                whole = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            length = min(int.from_bytes(whole[-8:].to_pybytes()), len(whole))
            yield pa.ipc.open_file(whole[:length]), pa.ipc.open_file(whole[length:-8])
        except (pa.ArrowException, OSError, ValueError) as error:
            raise SlideError(
                f"{self.path} cannot be read: {error}. Delete it, and it will be made again."
            ) from error


def _rows(batch: Batch, names: dict[str, None]) -> pa.RecordBatch:
    """Adds any new names of measurements to `names`."""
    measured = measurement_columns([shape.measurements for shape in batch.shapes])
    names |= dict.fromkeys(measured)
    check_measurements(len(names))
    values = np.full((len(batch), len(names)), np.nan)
    for column, name in zip(values.T, names, strict=True):
        column[:] = measured.get(name, np.nan)
    ends = np.arange(len(batch) + 1, dtype=np.int32) * len(names)
    ids, types = [shape.id for shape in batch.shapes], [shape.type for shape in batch.shapes]
    columns = _texts(ids), _texts(types), pa.ListArray.from_arrays(ends, values.ravel())
    return pa.record_batch([batch.outlines.to_arrow(), *columns], schema=_ROW)


def _texts(values: list[object]) -> pa.Array:
    """Whole numbers lose any `.0`, and None is empty."""
    try:
        return pa.array(values).cast(pa.string()).fill_null("")
    except pa.ArrowException, ValueError, TypeError, OverflowError:  # they are of mixed kinds
        texts = ("" if each is None else str(each) for each in values)
        return pa.array([text.encode(errors="replace") for text in texts], pa.string())


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Few and large, since a search pays for each one that it takes from."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) > _BATCH_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _lookup(bounds: NDArray[np.int32]) -> tuple[int, pa.RecordBatch]:
    """The height of a band, which nearly every nucleus fits in, and the table of bounds."""
    x, y, right, bottom = bounds.T
    sizes = np.maximum(right - x, bottom - y)
    pitch = max(128, int(np.quantile(np.r_[sizes, 0], 0.999)))
    keys = np.where(sizes > pitch, _OVERSIZE, (y.astype(np.int64) // pitch << 32) + x)
    order = np.argsort(keys, kind="stable")
    sides = {name: side[order] for name, side in zip(_SIDES, bounds.T, strict=True)}
    return pitch, pa.record_batch({"key": keys[order], "row": order.astype(np.int32), **sides})

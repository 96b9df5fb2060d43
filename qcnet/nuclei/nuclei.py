"""Nuclei as columns: their outlines, and all that their source said of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.dtypes import StringDType
from numpy.typing import ArrayLike, NDArray

type Outlines = NDArray[np.object_]
type Texts = np.ndarray[Any, StringDType]


@dataclass(frozen=True, eq=False)
class Nuclei:
    """N nuclei. Importers make them, the scorer judges them and exports write them.

    Attributes:
        outlines: Valid Shapely geometry with some area, in level-0 pixels. Pixel (x, y) is the
            square from (x, y) to (x + 1, y + 1).
        ids: The mask's value or the file's own id. They need not be unique.
        types: The source's name or number for the kind of cell, or empty.
        measurements: The source's numbers by name, its confidence among them. NaN where a nucleus
            lacks one.
    """

    outlines: Outlines
    ids: Texts
    types: Texts
    measurements: Mapping[str, NDArray[np.float64]]

    @classmethod
    def of(
        cls,
        outlines: Outlines | Sequence[shapely.Geometry] = (),
        ids: ArrayLike = "",
        types: ArrayLike = "",
        measurements: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """From columns of any kind. A single id or type serves every nucleus."""
        shapes = np.asarray(outlines, object)
        texts = (np.broadcast_to(np.asarray(t, StringDType()), shapes.shape) for t in (ids, types))
        numbers = {name: np.asarray(each, float) for name, each in (measurements or {}).items()}
        return cls(shapes, next(texts), next(texts), numbers)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All the parts' nuclei, in order."""
        parts = parts or [cls.of()]
        return cls(
            np.concatenate([part.outlines for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.types for part in parts]),
            {
                name: np.concatenate([part.measured(name) for part in parts])
                for name in {name: None for part in parts for name in part.measurements}
            },
        )

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        """Undo `to_bytes`."""
        table = pa.ipc.open_stream(packed).read_all()
        wkb, ids, types, *numbers = (column.to_numpy() for column in table.columns)
        measurements = dict(zip(table.column_names[3:], numbers, strict=True))
        return cls.of(shapely.from_wkb(wkb), ids, types, measurements)

    def to_bytes(self) -> bytes:
        """Every column, compressed, for a cache."""
        texts = (pa.array(each.tolist(), pa.string()) for each in (self.ids, self.types))
        wkb = pa.array(shapely.to_wkb(self.outlines), pa.binary())
        names = ["outline", "id", "type", *self.measurements]
        table = pa.table([wkb, *texts, *self.measurements.values()], names)
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(
            sink := pa.BufferOutputStream(), table.schema, options=options
        ) as stream:
            stream.write_table(table)
        return sink.getvalue().to_pybytes()

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        numbers = {name: column[which] for name, column in self.measurements.items()}
        return type(self)(self.outlines[which], self.ids[which], self.types[which], numbers)

    def measured(self, name: str) -> NDArray[np.float64]:
        """One measurement, which is all NaN if the source has none of that name."""
        return self.measurements.get(name, np.full(len(self), np.nan))

    @cached_property
    def areas(self) -> NDArray[np.float64]:
        """In level-0 pixels."""
        return shapely.area(self.outlines)

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """(N, 2) x and y: the centroid, or another point of the nucleus if that lies off it."""
        centres = shapely.get_coordinates(shapely.centroid(self.outlines))
        astray = ~shapely.contains_xy(self.outlines, *centres.T)
        centres[astray] = shapely.get_coordinates(shapely.point_on_surface(self.outlines[astray]))
        return centres

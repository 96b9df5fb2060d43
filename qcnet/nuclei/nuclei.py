"""Nuclei as columns: their outlines, and all that their source said of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import shapely
from numpy.dtypes import StringDType
from numpy.typing import ArrayLike, NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.geometries import Geometries, PixelSets, Polygons, restored

type Outlines = NDArray[np.object_]
type Texts = np.ndarray[Any, StringDType]


@dataclass(frozen=True, eq=False)
class Nuclei:
    """N nuclei. Importers make them, the scorer judges them and exports write them.

    Attributes:
        parts: Their shapes, in the forms that their sources gave. There is at least one.
        ids: The mask's value or the file's own id. They need not be unique.
        types: The source's name or number for the kind of cell, or empty.
        measurements: The source's numbers by name, its confidence among them. NaN where a nucleus
            lacks one.
    """

    parts: tuple[Geometries, ...]
    ids: Texts
    types: Texts
    measurements: Mapping[str, NDArray[np.float64]]

    @classmethod
    def of(
        cls,
        outlines: Outlines | Sequence[shapely.Geometry] | PixelSets = (),
        ids: ArrayLike = "",
        types: ArrayLike = "",
        measurements: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """From columns of any kind. A single id or type serves every nucleus."""
        part = (
            outlines if isinstance(outlines, PixelSets) else Polygons(np.asarray(outlines, object))
        )
        texts: list[Any] = [
            np.broadcast_to(np.asarray(t, StringDType()), len(part)) for t in (ids, types)
        ]
        numbers = {name: np.asarray(each, float) for name, each in (measurements or {}).items()}
        return cls((part,), texts[0], texts[1], numbers)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All the parts' nuclei, in order."""
        parts = parts or [cls.of()]
        return cls(
            tuple(each for part in parts for each in part.parts),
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
        parts, *texts, numbers = msgspec.msgpack.decode(packed)
        ids, types = (np.array(each, StringDType()) for each in texts)
        measurements = {name: np.frombuffer(each) for name, each in numbers.items()}
        return cls(tuple(map(restored, parts)), ids, types, measurements)

    def to_bytes(self) -> bytes:
        """Every column, for a cache."""
        parts = [part.stored() for part in self.parts]
        numbers = {name: each.tobytes() for name, each in self.measurements.items()}
        return msgspec.msgpack.encode([parts, self.ids.tolist(), self.types.tolist(), numbers])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        parts: tuple[Geometries, ...]
        if isinstance(which, slice) or which.dtype != bool or "outlines" in vars(self):
            parts = (Polygons(self.outlines[which]),)
        else:
            flags = np.split(which, np.cumsum([len(part) for part in self.parts[:-1]], dtype=int))
            parts = tuple(p if f.all() else p[f] for p, f in zip(self.parts, flags, strict=True))
        numbers = {name: column[which] for name, column in self.measurements.items()}
        return type(self)(parts, self.ids[which], self.types[which], numbers)

    def measured(self, name: str) -> NDArray[np.float64]:
        """One measurement, which is all NaN if the source has none of that name."""
        return self.measurements.get(name, np.full(len(self), np.nan))

    def footprints(self, box: Box, size: Size | None = None) -> Footprints:
        """Draw the part of each that lies in a box, by default pixel for pixel."""
        return Footprints.joined([part.footprints(box, size or box.size) for part in self.parts])

    @cached_property
    def outlines(self) -> Outlines:
        """Valid Shapely geometry with some area, in level-0 pixels.

        Pixel (x, y) is the square from (x, y) to (x + 1, y + 1).
        """
        return np.concatenate([part.outlines for part in self.parts])

    @cached_property
    def areas(self) -> NDArray[np.float64]:
        """In level-0 pixels."""
        return np.concatenate([part.areas for part in self.parts])

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """(N, 2) x and y: the centroid, or another point of the nucleus if that lies off it."""
        return np.concatenate([part.centres for part in self.parts])

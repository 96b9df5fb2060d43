"""The nuclei of one tile as runs of pixels: small on disk, and quick to crop."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box

REACH_PX = 63
"""No pixel is further than this, along either axis, from its nucleus's anchor."""

_BACKGROUND = -128
_LATTICE_PX = 32


@dataclass(frozen=True)
class Runs:
    """Stretches of one row that belong to one nucleus, or to none, in reading order.

    A nucleus is named by its anchor, a position on the whole slide. Tiles that find the same
    anchor therefore hold parts of the same nucleus, and need know nothing of each other.

    Attributes:
        table: (3, runs): the length, and the rows and columns from the run's start to its anchor.
        starts: Where each run starts in the flattened tile.
    """

    tile: Box
    table: NDArray[np.int16]
    starts: NDArray[np.int32]

    @classmethod
    def of(cls, labels: NDArray[np.int32], window: Box, tile: Box) -> Runs:
        """The part in `tile` of labels that cover `window`, numbered as by `split_clumps`."""
        core = labels[tile.slices(window)]
        fresh = np.ones(core.shape, bool)
        np.not_equal(core[:, 1:], core[:, :-1], out=fresh[:, 1:])
        fresh[:, ::_LATTICE_PX] |= core[:, ::_LATTICE_PX] > 0
        starts = np.flatnonzero(fresh)
        lengths = np.diff(starts, append=core.size)
        at = np.array(np.divmod(starts, tile.width))
        label = core[at[0], at[1]]
        at += [[tile.y - window.y], [tile.x - window.x]]
        offsets = np.array(np.divmod(label - 1, window.width)) - at
        # What reaches so far is a sheet, not a nucleus. It is cut along a lattice.
        far = (np.abs(offsets).max(axis=0) > REACH_PX) | (offsets[1] - lengths < -REACH_PX - 1)
        offsets = np.where(far, -(at % _LATTICE_PX), offsets)
        table = np.vstack([lengths, np.where(label > 0, offsets, _BACKGROUND)])
        return cls(tile, table.astype(np.int16), starts.astype(np.int32))

    @classmethod
    def from_bytes(cls, packed: bytes, tile: Box) -> Runs:
        """Undo `to_bytes`. Raises `zlib.error` if they are damaged."""
        planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(2, -1)
        table = np.stack(list(planes), axis=1).view("<i2").reshape(3, -1)
        return cls(tile, table, np.cumsum(table[0], dtype=np.int32) - table[0])

    def to_bytes(self) -> bytes:
        # Low and high bytes compress better apart.
        planes = self.table.astype("<i2").reshape(-1, 1).view(np.uint8).T
        return zlib.compress(planes.tobytes(), 1)

    def mask(self, box: Box) -> NDArray[np.bool_]:
        """True on nuclei, in a box inside the tile."""
        rows = self._rows(box)
        return self._paint(self.table[1, rows] != _BACKGROUND, rows, box)

    def anchors(self, box: Box) -> NDArray[np.int64]:
        """The anchors, each as one number, of the nuclei that reach into a box inside the tile."""
        rows = self._rows(box)
        left = self.starts[rows] % self.tile.width + self.tile.x
        names = self._names(rows)[(left < box.right) & (left + self.table[0, rows] > box.x)]
        return np.unique(names[names >= 0])

    def numbered(self, box: Box, anchors: NDArray[np.int64]) -> NDArray[np.int32]:
        """Labels for a box inside the tile, which count these sorted anchors' nuclei from 1."""
        rows = self._rows(box)
        names = self._names(rows)
        index = np.searchsorted(anchors, names).astype(np.int32)
        return self._paint((index + 1) * (anchors.take(index, mode="clip") == names), rows, box)

    def _names(self, rows: slice) -> NDArray[np.int64]:
        y, x = np.divmod(self.starts[rows].astype(np.int64), self.tile.width) + self.table[1:, rows]
        names = ((y + self.tile.y) << 32) + x + self.tile.x
        return np.where(self.table[1, rows] == _BACKGROUND, -1, names)

    def _rows(self, box: Box) -> slice:
        edges = (np.array([box.y, box.bottom], np.int32) - self.tile.y) * self.tile.width
        return slice(*np.searchsorted(self.starts, edges))

    def _paint[T: np.generic](self, values: NDArray[T], rows: slice, box: Box) -> NDArray[T]:
        band = np.repeat(values, self.table[0, rows]).reshape(box.height, self.tile.width)
        return band[:, box.slices(self.tile)[1]]

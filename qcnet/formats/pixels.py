"""What every mask reader gives: stored values, a piece at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Size

BAND_PX = 256
"""The height of a piece, in a format that leaves the choice."""
MAX_PIECE_BYTES = 1 << 29
"""The most that is decoded at once: a whole PNG or .mat, or one tile, chunk or strip."""


@dataclass(frozen=True)
class Pixels:
    """A mask as it is stored.

    Attributes:
        piece: The size of the tiles or strips that are decoded as one.
        pixel_bytes: Of all channels, decoded.
        read: A box's values as (rows, columns, channels). The box is a piece, or the whole.
        palette: (colours, 3), if the values are indices.
        stored_bytes: For each piece in reading order, if they are known. Zero if it is absent.
        types: The kind of cell, by value.
        measurements: Numbers by name, by value.
    """

    size: Size
    piece: Size
    pixel_bytes: int
    read: Callable[[Box], NDArray[Any]]
    palette: NDArray[Any] | None = None
    stored_bytes: NDArray[Any] | None = None
    types: Mapping[int, str] = field(default_factory=dict)
    measurements: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, array: NDArray[Any], path: Path, types: Mapping[int, str] = {}) -> Self:
        """From an array of one plane."""
        check_plane(array.shape, path)
        plane = array.reshape(plane_shape(array.shape))
        height, width = plane.shape
        whole = Box(0, 0, width, height)
        return cls(
            whole.size,
            whole.size if height * width <= 2048**2 else (width, BAND_PX),
            plane.itemsize,
            lambda box: plane[box.slices(whole)][..., None],
            types=types,
        )


def plane_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without the axes of length 1 that stand for a batch, a channel or a depth."""
    return tuple(side for side in shape if side != 1) if len(shape) > 2 else shape


def check_plane(shape: tuple[int, ...], path: Path) -> None:
    if len(plane_shape(shape)) != 2:
        raise SlideError(f"{path} holds a stack of shape {shape}. Save one plane as the mask.")


def assemble(box: Box, pieces: Iterable[tuple[Box, NDArray[Any]]]) -> NDArray[Any]:
    """The values in a box, from at least one piece. They are zero where there is none."""
    values = None
    for place, piece in pieces:
        if values is None:
            values = np.zeros((box.height, box.width, *piece.shape[2:]), piece.dtype)
        if shared := place.intersection(box):
            values = values.astype(np.promote_types(values.dtype, piece.dtype), copy=False)
            values[shared.slices(box)] = piece[shared.slices(place)]
    assert values is not None
    return values

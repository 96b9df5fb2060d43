"""TIFF masks, by tile or strip. Of a pyramid, only the base is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Grid
from qcnet.formats.pixels import BAND_PX, Pixels, assemble

_LOSSY = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def pixels(path: Path) -> Pixels:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page: Any = series.keyframe
        decode, palette = page.decode, page.colormap
        contiguous = page.is_final and not page.is_tiled
        dtype: Any = page.dtype.newbyteorder(tiff.byteorder)
    planes, depth, height, width, samples = map(int, page.shaped)
    if series.size != page.size or depth > 1 or planes * samples > 4:
        raise SlideError(
            f"{path} holds a stack of shape {series.shape}. Save one plane as the mask."
        )
    if page.compression in _LOSSY:
        raise SlideError(
            f"{path} is JPEG-compressed, which changes a mask's values. "
            "Save it with a lossless compression such as deflate."
        )
    rows = BAND_PX if contiguous else page.rowsperstrip
    piece = (page.tilewidth, page.tilelength) if page.is_tiled else (width, rows)
    grid = Grid(width, height, *piece)
    down, across = grid.shape

    def decoded(box: Box) -> Iterator[tuple[Box, NDArray[Any]]]:
        with path.open("rb") as file:
            for place in grid.touching(box):
                first = place.y // piece[1] * across + place.x // piece[0]
                found = []
                for index in range(first, planes * across * down, across * down):
                    file.seek(page.dataoffsets[index])
                    stored = file.read(count := page.databytecounts[index])
                    if len(stored) < count:  # tifffile would make up the rest with zeros
                        raise EOFError("it is cut short")
                    blank = (place.height, place.width, samples)
                    found.append(decode(stored, index)[0][0] if count else np.zeros(blank, dtype))
                cut = [each[: place.height, : place.width] for each in found]
                yield place, np.concatenate(cut, axis=-1) if planes > 1 else cut[0]

    def read(box: Box) -> NDArray[Any]:
        if not contiguous:
            pieces = decoded(box)
            return dict(pieces)[box] if box == grid.box(box.x, box.y) else assemble(box, pieces)
        stored = np.memmap(path, dtype, "r", page.dataoffsets[0], page.shaped)
        return np.concatenate(stored[:, 0, box.y : box.bottom], axis=-1)

    return Pixels(
        (width, height),
        piece,
        dtype.itemsize * planes * samples,
        read,
        None if palette is None else palette.T,
        None if contiguous else np.array(page.databytecounts[: across * down]),
    )

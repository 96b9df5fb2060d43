"""Reading the base of a JPEG-tiled TIFF directly. OpenSlide spends four fifths of a read painting.

The pixels are OpenSlide's. Whatever is out of the ordinary, damage included, is left to it.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import openslide
import simplejpeg
import tifffile
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Grid

_VENDORS = ("aperio", "generic-tiff")
_LARGEST_TILE_PX = 512
_CACHE_BYTES = 32 << 20
"""For the tiles that neighbouring patches share."""
_REREAD_CACHE_BYTES = 192 << 20
"""Enough that a patch finds the tiles which the segmenter decoded, with two threads at work."""
_START = b"\xff\xd8"
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"  # an APP14 segment


class JpegTiles:
    """The level-0 tiles of one slide. It holds no open file, so threads and forks may share it."""

    def __init__(self, path: Path, page: tifffile.TiffPage):
        self._path = path
        self._whole = Box(0, 0, page.imagewidth, page.imagelength)
        self._grid = Grid(*self._whole.size, page.tilewidth, page.tilelength)
        self._shape = page.tilelength, page.tilewidth, 3
        self._offsets, self._lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
        # A tile leaves its colour space and its tables to the TIFF.
        colours = _STORED_AS_RGB if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
        self._header = _START + colours + (page.jpegtables or b"")[2:-2]

    @classmethod
    def of(cls, path: Path, handle: openslide.OpenSlide) -> JpegTiles | None:
        """The tiles, if the slide is of this kind and one of them reads as it does in OpenSlide."""
        try:
            if handle.properties.get(openslide.PROPERTY_NAME_VENDOR) not in _VENDORS:
                return None
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                if (
                    page.compression != tifffile.COMPRESSION.JPEG
                    or page.shape != (*handle.dimensions[::-1], 3)
                    or not 0 < page.tilewidth * page.tilelength <= _LARGEST_TILE_PX**2
                ):
                    return None
                tiles = cls(path, page)
            probe = tiles._richest()
            expected = np.asarray(handle.read_region((probe.x, probe.y), 0, probe.size))[..., :3]
        except Exception:  # OpenSlide will say what is wrong with the file, if anything is
            return None
        found = tiles.read(probe)
        return tiles if found is not None and np.array_equal(found, expected) else None

    def read(self, box: Box, reread: bool = False) -> NDArray[np.uint8] | None:
        """The RGB pixels of a box, or None if it overhangs or touches a gap or a damaged tile."""
        if box.intersection(self._whole) != box:
            return None
        rgb = np.empty((box.height, box.width, 3), np.uint8)
        decoded = _cached(
            (_REREAD_CACHE_BYTES if reread else _CACHE_BYTES) // math.prod(self._shape)
        )
        for tile in self._grid.touching(box):
            if (pixels := decoded(self, tile.x, tile.y)) is None:
                return None
            shared = tile.intersection(box) or tile
            rgb[shared.slices(box)] = pixels[shared.slices(tile)]
        return rgb

    def decode(self, x: int, y: int) -> NDArray[np.uint8] | None:
        """The tile with this corner, unless it is absent or damaged."""
        shape = self._shape
        index = y // shape[0] * self._grid.shape[1] + x // shape[1]
        try:
            # Twice the raw pixels is more than any JPEG takes, whatever the file claims.
            length = int(min(self._lengths[index], 2 * math.prod(shape)))
            with self._path.open("rb") as file:
                file.seek(self._offsets[index])
                stored = file.read(length)
            if not stored.startswith(_START):
                return None
            pixels = simplejpeg.decode_jpeg(
                self._header + stored[2:], buffer=np.empty(shape, np.uint8), strict=True
            )
        except OSError, ValueError, IndexError:
            return None
        return np.asarray(pixels, np.uint8) if pixels.shape == shape else None

    def _richest(self) -> Box:
        """The tile that compressed least, which is the likeliest to show a difference."""
        row, column = divmod(int(self._lengths.argmax()), self._grid.shape[1])
        return self._grid.box(column * self._shape[1], row * self._shape[0])


@cache
def _cached(count: int) -> Callable[[JpegTiles, int, int], NDArray[np.uint8] | None]:
    """One cache for all of a process's slides, of so many tiles."""
    return lru_cache(count)(JpegTiles.decode)

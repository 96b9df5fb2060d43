"""TIFF as microscopes and converters write it, through tifffile.

OpenSlide refuses such files, or misses their pyramid, resolution, channels or bit depth.
"""

import logging
import math
import weakref
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import Box, Grid, Size
from qcnet.slides.pixels import MICRONS_PER, Pixels, assembled, to_rgb, white_level

MAX_PIECE_PIXELS = 179_000_000
"""The most that is decoded at once: one tile, or one compressed strip. It is Pillow's limit too."""

_WHOLE_PIXELS = 4096**2
_BAND_ROWS = 256
_TILE_CACHE_PIXELS = 16_000_000
_BAND_CACHE_PIXELS = 64_000_000
_SAMPLED_PIECES = 24
_AS_DECODED = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK)
_TO_RGB = {  # by their decoders
    (tifffile.PHOTOMETRIC.YCBCR, tifffile.COMPRESSION.JPEG),
    (tifffile.PHOTOMETRIC.YCBCR, tifffile.COMPRESSION.JPEG2000),
}
_COLOURS = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}

# It remarks on tags that are of no use here. Whatever matters is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffPixels(Pixels):
    """The largest image of an OME-TIFF or the first of another, at its first depth and time.

    Attributes:
        ordinary: It is 8-bit, with nothing that OpenSlide would miss.
        native: Its samples are grey or RGB, upright, as they are decoded.
    """

    def __init__(self, path: Path):
        self.path = path
        tiff = tifffile.TiffFile(path)
        weakref.finalize(self, tiff.close)
        tiff.filehandle.set_lock(True)
        series: Any = tiff.series[0]
        if tiff.is_ome:  # converters keep the label and the overview, often first
            series = max(tiff.series, key=lambda each: math.prod(_size(each)))
        page = series.keyframe
        self._levels = series.levels
        self.size = width, height = _size(series)
        self.downsamples = tuple((width / w + height / h) / 2 for w, h in map(_size, self._levels))
        self.tile_sizes = tuple(map(_piece_size, self._levels))
        self.mpp = _mpp(series)
        self.ordinary = (
            series.dtype == np.uint8
            and series.axes.lstrip("IQ") in ("YX", "YXS")
            and not (tiff.is_ome or tiff.is_imagej or page.subifds)
        )
        decoded = page.photometric in _AS_DECODED or (page.photometric, page.compression) in _TO_RGB
        upright = page.tags.valueof("Orientation", 1) == 1
        self.native = decoded and upright and series.dtype.kind in "uif"
        self._axis, self._channels = self._colours(series)
        pixels = int(math.prod(self.tile_sizes[0]))
        budget = _TILE_CACHE_PIXELS if page.is_tiled else _BAND_CACHE_PIXELS
        self._piece = lru_cache(max(2, budget // pixels))(self._rgb)

    def readable(self) -> Self:
        """This image, unless it could never be decoded."""
        if max(map(math.prod, self.tile_sizes)) > MAX_PIECE_PIXELS:
            raise ValueError("it is too large to decode at once")
        compression = self._levels[0].keyframe.compression
        if compression not in tifffile.TIFF.DECOMPRESSORS:
            raise ValueError(f"its compression, {compression!r}, is not supported")
        # tifffile would fill in what is missing, and it would pass for glass.
        for page in chain.from_iterable(self._levels):
            ends = np.add(page.dataoffsets, page.databytecounts) if page is not None else None
            if (
                ends is None
                or ends.max() > page.parent.filehandle.size
                or (len(ends) < math.prod(page.keyframe.chunked))
            ):
                raise SlideError(f"{self.path} is cut short or lacks a file. Copy it all again.")
        return self

    def read(self, level: int, region: Box) -> NDArray[np.uint8]:
        places = self._grid(level).touching(region)
        return assembled(region, ((place, self._piece(level, place)) for place in places))

    def _grid(self, level: int) -> Grid:
        return Grid(*_size(self._levels[level]), *self.tile_sizes[level])

    def _colours(self, series: Any) -> tuple[str, list[int]]:
        """The axis of the channels, and which of them are red, green, blue and alpha, or grey."""
        sizes = dict(zip(series.axes, series.shape, strict=True))
        if "S" in sizes:
            colours = 3 if sizes["S"] >= 3 else 1
            alpha = series.keyframe.extrasamples[:1] in ((1,), (2,))
            return "S", [*range(min(sizes["S"], colours + alpha))]
        count = sizes.get("C", 1)
        named = [_COLOURS.get(str(name).casefold()) for name in series.coords.get("C", ())]
        if {0, 1, 2} <= {*named}:
            return "C", [named.index(colour) for colour in range(3)]
        if count not in (1, 3):
            raise SlideError(
                f"{self.path} has {count} channels, as a fluorescence image does. "
                "qcnet reads bright-field H&E in grey or RGB."
            )
        return "C", [*range(count)]

    def _rgb(self, level: int, place: Box) -> NDArray[np.uint8]:
        samples = self._samples(level, place)
        return to_rgb(samples) if samples.dtype == np.uint8 else to_rgb(samples, self._white)

    @cached_property
    def _white(self) -> float:
        """From pieces spread over the smallest level, since files seldom state their true depth."""
        level = len(self._levels) - 1
        grid = self._grid(level)
        rows, columns = grid.shape
        brightest = []
        for index in np.random.default_rng(0).permutation(rows * columns).tolist():
            row, column = divmod(index, columns)
            place = grid.box(column * grid.patch_width, row * grid.patch_height)
            with suppress(UnreadableRegionError):
                samples = self._samples(level, place)[..., :3]
                if (found := samples[samples < _gap(samples.dtype)]).any():
                    brightest.append(found.max())
            if len(brightest) == _SAMPLED_PIECES:
                break
        return white_level(np.array(brightest, self._levels[0].dtype))

    def _samples(self, level: int, place: Box) -> NDArray[Any]:
        """One piece as (rows, columns, channels)."""
        series = self._levels[level]
        rows, columns = place.slices(Box(0, 0, 0, 0))
        wanted = {"Y": rows, "X": columns, self._axis: slice(None)}
        whole = place.size == _size(series)
        try:
            stored = self._stored(level)
            samples = np.asarray(stored[tuple(wanted.get(axis, 0) for axis in series.axes)])
            axes = [axis for axis in series.axes if axis in wanted]
            samples = samples.transpose([axes.index(axis) for axis in wanted if axis in axes])
            return samples.reshape(place.height, place.width, -1)[..., self._channels]
        except Exception as error:  # each codec has its own
            if whole and len(self._levels) == 1:
                raise SlideError(
                    f"{self.path} is damaged: {error}. Copy or save it again."
                ) from error
            raise self.damage(level, place, error) from error

    def _stored(self, level: int) -> Any:
        """A level as an array that reads no more than is asked of it."""
        series = self._levels[level]
        if series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(series.parent.byteorder)
            return np.memmap(self.path, dtype, "r", series.dataoffset, series.shape)
        if self.tile_sizes[level] == _size(series) and series.size <= 4 * _WHOLE_PIXELS:
            return series.asarray(maxworkers=1)
        return self._arrays[level]

    @cached_property
    def _arrays(self) -> list[Any]:
        import zarr  # which is slow to import, and not needed for the scanners' formats

        stores = (each.aszarr(level=0, fillvalue=_gap(each.dtype)) for each in self._levels)
        return [zarr.open_array(store, mode="r") for store in stores]


def _size(series: Any) -> Size:
    return int(series.shape[series.axes.index("X")]), int(series.shape[series.axes.index("Y")])


def _piece_size(series: Any) -> Size:
    """A tile, a small image, or whole strips. Uncompressed rows can be cut anywhere."""
    page, (width, height) = series.keyframe, _size(series)
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    if series.dataoffset is not None:
        return _BAND_ROWS, _BAND_ROWS
    if width * height <= _WHOLE_PIXELS:
        return width, height
    return width, min(height, page.rowsperstrip * max(1, _BAND_ROWS // page.rowsperstrip))


def _mpp(series: Any) -> tuple[float, float]:
    """tifffile takes OME's and ImageJ's calibration over the resolution tags."""
    across, down = (
        abs(series.coord_scales.get(axis, 0)) * MICRONS_PER.get(series.coord_units.get(axis), 0)
        for axis in "XY"
    )
    return across, down or across


def _gap(dtype: np.dtype[Any]) -> float:
    """What fills a tile that was not scanned: white, at any bit depth."""
    return float(np.finfo(dtype).max) if dtype.kind == "f" else np.iinfo(dtype).max

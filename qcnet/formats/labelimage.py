"""Mask images: PNG or TIFF, binary or with one value for each nucleus. Zero is background."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import PngImagePlugin

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import MAX_SIDE_PX, Box, Grid

SUFFIXES = (".png", ".tif", ".tiff", ".btf", ".tf8")
MAX_PIECE_BYTES = 1 << 29
"""The most that is decoded at once: a whole PNG, or one tile or compressed strip of a TIFF."""

_WHOLE_PIXELS = 2048**2
_CACHE_BYTES = 16 << 20
_TILE_PX = 256
_LOSSY = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)

Labels = NDArray[np.integer[Any]]


class LabelImage:
    """The raw values of a mask image, read by box. Of a pyramid, only the base is used.

    Args:
        classes: The values are classes, so zero is one like any other and nothing is repaired.

    Attributes:
        size: Width and height in the image's own pixels.
        random_access: Whether reading a box is cheap. If not, read a `write_tiled` copy instead.
    """

    def __init__(self, path: Path, classes: bool = False):
        self.path, self._classes = path, classes
        self._page: Any = None
        with self._decoding():
            if path.suffix.lower() == ".png":
                # Image.open would apply Pillow's size guard, which is lower than ours.
                with PngImagePlugin.PngImageFile(path) as png:
                    self.size = png.size
                    depth = {"1": 1, "L": 1, "P": 1, "I;16": 2}.get(png.mode, 8)
                piece_bytes = self.size[0] * self.size[1] * depth
            else:
                piece_bytes = self._open_tiff()
        if max(self.size) > MAX_SIDE_PX:
            raise SlideError(f"{path} is over {MAX_SIDE_PX:,} pixels a side. Reduce its scale.")
        if piece_bytes > MAX_PIECE_BYTES:
            raise SlideError(f"{path} is too large to decode at once. Save it as a tiled TIFF.")
        self._small = self.size[0] * self.size[1] <= _WHOLE_PIXELS
        tiled = self._page is not None and self._page.is_tiled
        self.random_access = self._small or (tiled and math.prod(self._piece_size) <= _WHOLE_PIXELS)
        # Strips are large and are read in order, so only the last is worth keeping.
        kept = _CACHE_BYTES // max(piece_bytes, 1) if self.random_access else 0
        self._piece = lru_cache(max(kept, 1))(self._decode_piece)

    def __reduce__(self) -> tuple[type[LabelImage], tuple[Path, bool]]:
        return type(self), (self.path, self._classes)

    def read(self, box: Box) -> Labels:
        """The values in a box, which is zero where it overhangs.

        Raises:
            UnreadableRegionError: The box touches a damaged tile.
        """
        whole = Box(0, 0, *self.size)
        if self._small or self._page is None:
            return _assemble(box, [(whole, self._whole)])
        return _assemble(box, self._pieces(box))

    def likely_places(self, rng: np.random.Generator) -> Iterator[Box]:
        """The image's tiles in a random order that puts those likely to hold nuclei first."""
        if self._small:
            yield Box(0, 0, *self.size)
            return
        (width, height), (down, across) = self._piece_size, self._grid.shape
        stored = np.array(self._page.databytecounts[: across * down], float)
        # A blank tile compresses best, so sizes point to the nuclei without any decoding.
        weights = (stored - stored[stored > 0].min(initial=np.inf)).clip(0) + 1e-6 * (stored > 0)
        present = np.flatnonzero(weights)
        for index in present[np.argsort(rng.exponential(1 / weights[present]))]:
            row, column = divmod(int(index), across)
            yield Box(column * width, row * height, width, height)

    def write_tiled(self, target: Path) -> None:
        """Copy the values to a tiled TIFF, a band of rows at a time."""
        width, height = self.size
        coloured = self._page is not None and self._page.samplesperpixel > 2
        dtype = np.dtype(np.uint32) if coloured else self.read(Box(0, 0, 1, 1)).dtype

        def tiles() -> Iterator[Labels]:
            for y in range(0, height, _TILE_PX):
                band = self.read(Box(0, y, width, _TILE_PX)).astype(dtype, copy=False)
                yield from (band[:, x : x + _TILE_PX] for x in range(0, width, _TILE_PX))

        tifffile.imwrite(
            target,
            tiles(),
            shape=(height, width),
            dtype=dtype,
            tile=(_TILE_PX, _TILE_PX),
            compression="zstd",
            compressionargs={"level": 1},
            bigtiff=True,
            maxworkers=1,
        )

    def _open_tiff(self) -> int:
        """Read the layout, and return the size in bytes of the pieces it is decoded in."""
        with tifffile.TiffFile(self.path) as tiff:
            series = tiff.series[0]
            page: Any = series.keyframe
            self._page = page
            self._decode: Any = page.decode
            self._contiguous = page.is_final and not page.is_tiled
            self._dtype = np.dtype(tiff.byteorder + np.dtype(page.dtype or "B").char)
        planes, depth, height, width, samples = page.shaped
        self.size = int(width), int(height)
        if series.size != page.size or depth > 1 or planes * samples > 4:
            raise SlideError(
                f"{self.path} holds a stack of shape {series.shape}. Save one plane as the mask."
            )
        if page.compression in _LOSSY:
            raise SlideError(
                f"{self.path} is JPEG-compressed, which changes a mask's values. "
                "Save it with a lossless compression such as deflate."
            )
        rows = _TILE_PX if self._contiguous else page.rowsperstrip
        self._piece_size = (page.tilewidth, page.tilelength) if page.is_tiled else (width, rows)
        self._grid = Grid(*self.size, *self._piece_size)
        return int(self._piece_size[0] * self._piece_size[1] * page.nbytes // (width * height))

    def _pieces(self, box: Box) -> Iterator[tuple[Box, Labels]]:
        inside = box.intersection(Box(0, 0, *self.size)) or Box(0, 0, 1, 1)
        return ((place, self._piece(place)) for place in self._grid.touching(inside))

    def _decode_piece(self, place: Box) -> Labels:
        with self._decoding(UnreadableRegionError):
            return self._values(self._samples(place))

    def _samples(self, place: Box) -> NDArray[Any]:
        """One tile or strip as (rows, columns, channels)."""
        page, (width, height) = self._page, self._piece_size
        if self._contiguous:
            stored = np.memmap(self.path, self._dtype, "r", page.dataoffsets[0], page.shaped)
            return np.concatenate(stored[:, 0, place.y : place.bottom], axis=-1)
        down, across = self._grid.shape
        first = place.y // height * across + place.x // width
        planes = []
        with self.path.open("rb") as file:
            for index in range(first, page.shaped[0] * across * down, across * down):
                file.seek(page.dataoffsets[index])
                if count := page.databytecounts[index]:
                    planes.append(self._decode(file.read(count), index)[0][0])
                else:
                    planes.append(np.zeros((height, width, page.shaped[4]), page.dtype))
        return np.concatenate(planes, axis=-1)[: place.height, : place.width]

    @cached_property
    def _whole(self) -> Labels:
        with self._decoding():
            if self._page is None:
                with PngImagePlugin.PngImageFile(self.path) as png:
                    samples = np.atleast_3d(np.asarray(png))
                    palette = np.reshape(png.getpalette() or [], (-1, 3))
            else:
                with tifffile.TiffFile(self.path) as tiff:
                    page: Any = tiff.series[0].keyframe
                    stored = page.asarray(squeeze=False, maxworkers=1)
                    palette = np.empty((0, 3)) if page.colormap is None else page.colormap.T
                samples = np.concatenate(stored[:, 0], axis=-1)
        if self._classes:
            return self._values(samples)
        channels = samples.shape[2]
        if channels in (2, 4) and not samples[..., :-1].any() and not samples[..., -1].all():
            samples = samples[..., -1:]  # black nuclei on a transparent ground
        labels = self._values(samples)
        if channels > 2 and np.mean(labels == 0) < 0.01 and labels.min() != labels.max():
            raise SlideError(
                f"{self.path} is a colour picture with no black background, not a mask. "
                "Save the mask with zero for background."
            )
        return _upright(labels, palette) if len(palette) else _hardened(labels)

    def _values(self, samples: NDArray[Any]) -> Labels:
        """One whole number for each pixel of a (rows, columns, channels) array."""
        if self._classes and samples.shape[2] > 1:
            raise SlideError(
                f"{self.path} has {samples.shape[2]} channels. Save a class mask as one channel "
                "that holds each class's number."
            )
        if samples.dtype.kind == "f":
            if not np.array_equal(samples, np.floor(samples)):
                raise SlideError(
                    f"{self.path} holds fractions, as a map of probabilities does. "
                    "Threshold it to make a mask."
                )
            samples = samples.astype(np.int32)
        if samples.dtype.kind == "i" and not self._classes:
            samples = np.maximum(samples, 0)
        if samples.dtype.kind == "b":
            samples = (samples.view(np.uint8) > 0).view(np.uint8)  # Pillow stores true as 255
        labels = samples[..., 0]
        if samples.shape[2] > 2 and (samples[..., 1:3] != samples[..., :1]).any():
            red, green, blue = np.moveaxis(samples[..., :3], -1, 0)
            # A grey pixel keeps its value, as it does in a tile that has no colour.
            labels = (red ^ green).astype(np.uint32) << 8 | red.astype(np.uint32)
            labels |= (red ^ blue).astype(np.uint32) << 16
        return labels * (samples[..., -1] > 0) if samples.shape[2] in (2, 4) else labels

    @contextmanager
    def _decoding(self, failure: type[SlideError] = SlideError) -> Iterator[None]:
        try:
            yield
        except SlideError:
            raise
        except Exception as error:  # each codec has exceptions of its own
            raise failure(
                f"{self.path} cannot be read as a mask image: {error}. "
                "Copy it again, or save it as PNG or TIFF."
            ) from error


def _assemble(box: Box, pieces: Iterable[tuple[Box, Labels]]) -> Labels:
    labels = None
    for place, piece in pieces:
        if labels is None:
            labels = np.zeros((box.height, box.width), piece.dtype)
        if shared := place.intersection(box):
            labels = labels.astype(np.promote_types(labels.dtype, piece.dtype), copy=False)
            labels[shared.slices(box)] = piece[shared.slices(place)]
    assert labels is not None
    return labels


def _hardened(values: Labels) -> Labels:
    """Threshold a 0/255 mask whose edges were smoothed. Its greys are not instance numbers."""
    if values.dtype != np.uint8:
        return values
    counts = cv2.calcHist([values], [0], None, [256], [0, 256]).ravel()[1:]
    if np.count_nonzero(counts) > 32 and counts[-1] > counts.sum() / 3:
        return (values > 127).view(np.uint8)
    return values


def _upright(indices: Labels, palette: NDArray[Any]) -> Labels:
    """Undo an adaptive palette, which may number a black background 1 and white nuclei 0."""
    if len(palette) < 2 or not palette[0].any():
        return indices
    last = int(indices.max())
    if last < len(palette) and not palette[last].any() and np.mean(indices == last) > 0.5:
        return np.where(indices == last, 0, indices + 1)
    return indices

"""A mask in any format, read by box as whole numbers. Zero is background."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import MAX_SIDE_PX, Box, Grid
from qcnet.formats.mask_values import Labels, Meaning
from qcnet.formats.names import mask_format
from qcnet.formats.pixels import BAND_PX, MAX_PIECE_BYTES, Pixels, assemble

MOST_PROBES = 512

_WHOLE_PIXELS = 2048**2
_CACHE_BYTES = 32 << 20
_ENOUGH_STEPS, _MOST_SAMPLES = 10_000, 64


class LabelImage:
    """The values of a mask.

    Args:
        classes: The values are classes, so zero is one like any other and nothing is repaired.
        threshold: Where to cut a map of probabilities, from 0 to 1.

    Attributes:
        size: Width and height in the image's own pixels.
        random_access: Whether reading a box is cheap. If not, read a `write_tiled` copy instead.
    """

    def __init__(self, path: Path, classes: bool = False, threshold: float | None = None):
        self.path, self._classes, self._threshold = path, classes, threshold
        with self._decoding():
            self.pixels: Pixels = import_module(f"qcnet.formats.{mask_format(path)}").pixels(path)
        self.size, piece = self.pixels.size, self.pixels.piece
        if not min(*self.size, *piece) > 0:
            raise SlideError(f"{path} has no pixels. Save the mask again.")
        if max(self.size) > MAX_SIDE_PX:
            raise SlideError(f"{path} is over {MAX_SIDE_PX:,} pixels a side. Reduce its scale.")
        piece_bytes = math.prod(piece) * self.pixels.pixel_bytes
        if piece_bytes > MAX_PIECE_BYTES:
            raise SlideError(f"{path} is too large to decode at once. Save it as a tiled TIFF.")
        small = math.prod(self.size) <= _WHOLE_PIXELS
        self._grid = Grid(*self.size, *(self.size if small else piece))
        tiled = piece[0] < self.size[0] and math.prod(piece) <= 4 * _WHOLE_PIXELS
        self.random_access = small or tiled
        # Strips are large and are read in order, so only the last is worth keeping.
        kept = max(_CACHE_BYTES // piece_bytes, 4) if tiled else 1
        self._piece = lru_cache(kept)(self._labels)
        self._stored = lru_cache(1)(self._decode)

    def __reduce__(self) -> tuple[type[LabelImage], tuple[Path, bool, float | None]]:
        return type(self), (self.path, self._classes, self._threshold)

    @cached_property
    def meaning(self) -> Meaning:
        """Decided once, from the same sample each time, so that every box is read alike."""
        samples, steps = [], 0
        for place in islice(self.likely_places(np.random.default_rng(0)), MOST_PROBES):
            with suppress(UnreadableRegionError):
                for window in _windows(self._stored(place)):
                    samples.append(window)
                    steps += int(np.count_nonzero(window[1:] != window[:-1]))
                    if steps > _ENOUGH_STEPS or len(samples) == _MOST_SAMPLES:
                        return Meaning.of(samples, self._threshold, str(self.path))
        return Meaning.of(samples, self._threshold, str(self.path))

    def read(self, box: Box) -> Labels:
        """The values in a box, which is zero where it overhangs.

        Raises:
            UnreadableRegionError: The box touches a damaged tile.
        """
        places = self._grid.touching(box.intersection(Box(0, 0, *self.size)) or Box(0, 0, 1, 1))
        return assemble(box, ((place, self._piece(place)) for place in places))

    def likely_places(self, rng: np.random.Generator) -> Iterator[Box]:
        """The image's pieces in a random order that puts those likely to hold nuclei first."""
        grid, stored = self._grid, self.pixels.stored_bytes
        down, across = grid.shape
        if stored is None or len(stored) != down * across:
            order = rng.choice(down * across, min(down * across, MOST_PROBES), replace=False)
        else:
            # A blank tile compresses best, so sizes point to the nuclei without any decoding.
            extra = stored - stored[stored > 0].astype(float).min(initial=np.inf)
            weights = extra.clip(0) + 1e-6 * (stored > 0)
            present = np.flatnonzero(weights)
            order = present[np.argsort(rng.exponential(1 / weights[present]))]
        for row, column in (divmod(int(index), across) for index in order):
            yield grid.box(column * grid.patch_width, row * grid.patch_height)

    def write_tiled(self, target: Path) -> None:
        """Copy the values to a tiled TIFF, a band of rows at a time."""
        width, height = self.size
        dtype = self.read(Box(0, 0, 1, 1)).dtype
        if self.pixels.pixel_bytes > dtype.itemsize and self.meaning.cut is None:
            dtype = np.dtype(np.uint32)  # a later strip may have colour where this one is grey

        def tiles() -> Iterator[Labels]:
            for y in range(0, height, BAND_PX):
                band = self.read(Box(0, y, width, BAND_PX)).astype(dtype, copy=False)
                yield from (band[:, x : x + BAND_PX] for x in range(0, width, BAND_PX))

        tifffile.imwrite(
            target,
            tiles(),
            shape=(height, width),
            dtype=dtype,
            tile=(BAND_PX, BAND_PX),
            compression="zstd",
            compressionargs={"level": 1},
            bigtiff=True,
            maxworkers=1,
        )

    def _labels(self, place: Box) -> Labels:
        return self._stored(place) if self._classes else self.meaning.labels(self._stored(place))

    def _decode(self, place: Box) -> NDArray[Any]:
        """One number for each pixel of a piece."""
        whole = place.size == self.size
        with self._decoding(SlideError if whole else UnreadableRegionError):
            samples = self.pixels.read(place)
        channels = samples.shape[2]
        if samples.dtype.kind not in "biuf" or (channels > 2 and samples.dtype.kind == "f"):
            raise SlideError(
                f"{self.path} holds {channels} × {samples.dtype} a pixel. "
                "Save the mask as one channel of whole numbers."
            )
        if samples.dtype.kind == "b":
            samples = (samples.view(np.uint8) > 0).view(np.uint8)  # Pillow stores true as 255
        if self._classes:
            if channels > 1:
                raise SlideError(
                    f"{self.path} has {channels} channels. Save a class mask as one channel "
                    "that holds each class's number."
                )
            return samples[..., 0]
        if not whole:
            return _one_channel(samples)
        if channels in (2, 4) and not samples[..., :-1].any() and not samples[..., -1].all():
            samples = samples[..., -1:]  # black nuclei on a transparent ground
        values = _one_channel(samples)
        if channels > 2 and np.mean(values == 0) < 0.01 and values.min() != values.max():
            raise SlideError(
                f"{self.path} is a colour picture with no black background, not a mask. "
                "Save the mask with zero for background."
            )
        return values if self.pixels.palette is None else _upright(values, self.pixels.palette)

    @contextmanager
    def _decoding(self, failure: type[SlideError] = SlideError) -> Iterator[None]:
        try:
            yield
        except SlideError:
            raise
        except Exception as error:  # each codec has exceptions of its own
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise failure(
                f"{self.path} cannot be read as a mask image: {cause}. "
                "Copy it again, or save it as PNG or TIFF."
            ) from error


def _windows(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The squares of a piece that are not blank, in a random but repeatable order."""
    whole = Box(0, 0, *values.shape[::-1])
    boxes = list(Grid(*whole.size, 512, 512).touching(whole))
    for index in np.random.default_rng(0).permutation(len(boxes)):
        window = values[boxes[index].slices(whole)]
        if window.any():
            yield window.copy()


def _one_channel(samples: NDArray[Any]) -> NDArray[Any]:
    """Each colour as a number. Black and transparent are zero."""
    values = samples[..., 0]
    if samples.shape[2] > 2 and (samples[..., 1:3] != samples[..., :1]).any():
        red, green, blue = np.moveaxis(samples[..., :3], -1, 0)
        # A grey pixel keeps its value, as it does in a tile that has no colour.
        values = (red ^ green).astype(np.uint32) << 8 | red.astype(np.uint32)
        values |= (red ^ blue).astype(np.uint32) << 16
    return values * (samples[..., -1] > 0) if samples.shape[2] in (2, 4) else values


def _upright(indices: Labels, palette: NDArray[Any]) -> Labels:
    """Undo an adaptive palette, which may number a black background 1 and white nuclei 0."""
    if len(palette) < 2 or not palette[0].any():
        return indices
    last = int(indices.max())
    if last < len(palette) and not palette[last].any() and np.mean(indices == last) > 0.5:
        return np.where(indices == last, 0, indices + 1)
    return indices

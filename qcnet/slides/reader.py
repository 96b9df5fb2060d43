"""The one slide reader: every format, at any scale, in level-0 coordinates."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.core.files import digest, fingerprint
from qcnet.core.geometry import MAX_SIDE_PX, Box, Size
from qcnet.imaging.resize import resize
from qcnet.slides.files import slide_files
from qcnet.slides.jpeg_tiles import JpegTiles
from qcnet.slides.openslide_pixels import OpenSlidePixels
from qcnet.slides.pixels import Pixels
from qcnet.slides.plain_pixels import PlainPixels
from qcnet.slides.tiff_pixels import TiffPixels

PLAUSIBLE_MPP = (0.05, 5.0)
"""A file's resolution outside this range is a print setting, such as 72 dpi, not a scan's."""

BLOCK_PIXELS = 4096**2
"""The most that is read from a level at once."""

_LEVEL_TOLERANCE = 1.02  # a pyramid's "4×" level is often 4.008×


class Slide:
    """A slide, read by box at any scale.

    Threads may share one, and it may be pickled or inherited by a fork: each process opens its
    own handle. Colours are as stored; ICC profiles are not applied.

    Args:
        mpp: Microns per pixel, overriding what the file records.
        default_mpp: Microns per pixel if the file records nothing plausible.

    Attributes:
        mpp: Microns per pixel across and down.
        bounds: The scanned area.
        tile_sizes: For each level, the size in its own pixels of the pieces it is decoded in.
        objective_power: The scan's nominal magnification, if recorded.
        reread: Large areas will be read twice, so more of their decoded tiles are kept.
    """

    reread = False

    def __init__(self, path: Path, mpp: float | None = None, default_mpp: float | None = None):
        slide_files(path)  # which refuses a slide that lacks one
        self.path = path
        self._opened: tuple[int, Pixels] | None = None
        pixels = self._pixels()
        self.width, self.height = pixels.size
        if min(self.size) < 1:
            raise SlideError(f"{path} holds no pixels. Copy or save it again.")
        if max(self.size) > MAX_SIDE_PX:
            raise SlideError(f"{path} is over {MAX_SIDE_PX:,} pixels a side. Cut it into parts.")
        self.downsamples, self.tile_sizes = pixels.downsamples, pixels.tile_sizes
        self.bounds = pixels.bounds or self.box
        self.objective_power = pixels.objective_power
        self.mpp = self._resolution(mpp, pixels.mpp, default_mpp)

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @cached_property
    def key(self) -> str:
        """For caches of what is derived from its pixels. It changes when any of its files does."""
        return digest(*map(fingerprint, slide_files(self.path)))

    def read(self, box: Box, size: Size | None = None) -> NDArray[np.uint8]:
        """The RGB pixels of a box, resized to `size`. Gaps and overhang are white.

        Raises:
            UnreadableRegionError: The box touches a damaged tile.
        """
        return self.resampled(self.read_level, box, size or box.size)

    def level(self, box: Box, size: Size) -> int:
        """The coarsest level that shows a box at no less than `size`."""
        wanted = min(box.width / size[0], box.height / size[1]) * _LEVEL_TOLERANCE
        return max((i for i, each in enumerate(self.downsamples) if each <= wanted), default=0)

    def read_level(self, level: int, region: Box) -> NDArray[np.uint8]:
        """The RGB pixels of a box that is given in one level's own pixels."""
        if (
            level == 0
            and self._tiles
            and (rgb := self._tiles.read(region, self.reread)) is not None
        ):
            return rgb
        return self._pixels().read(level, region)

    def resampled(
        self, read_level: Callable[[int, Box], NDArray[np.uint8]], box: Box, size: Size
    ) -> NDArray[np.uint8]:
        """A box at `size`, from the level that suits it, as `read_level` gives that level."""
        level = self.level(box, size)
        scale = self.downsamples[level]
        if box.width * box.height / scale**2 <= BLOCK_PIXELS or max(size) == 1:
            x, y, width, height = (round(each / scale) for each in box)
            return resize(read_level(level, Box(x, y, max(1, width), max(1, height))), size)
        # In halves, to keep memory bounded when there is no level near the wanted scale.
        (x, y, box_width, box_height), (width, height) = box, size
        part = partial(self.resampled, read_level)
        if width >= height:
            cut = round(box_width * (width // 2) / width)
            left = part(Box(x, y, cut, box_height), (width // 2, height))
            rest = Box(x + cut, y, box_width - cut, box_height)
            return np.hstack([left, part(rest, (width - width // 2, height))])
        cut = round(box_height * (height // 2) / height)
        top = part(Box(x, y, box_width, cut), (width, height // 2))
        rest = Box(x, y + cut, box_width, box_height - cut)
        return np.vstack([top, part(rest, (width, height - height // 2))])

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in self.__dict__.items() if name != "_tiles"}
        return kept | {"_opened": None}

    @cached_property
    def _tiles(self) -> JpegTiles | None:
        pixels = self._pixels()
        return (
            JpegTiles.of(self.path, pixels.handle) if isinstance(pixels, OpenSlidePixels) else None
        )

    def _pixels(self) -> Pixels:
        opened = self._opened
        if opened is None or opened[0] != os.getpid():
            opened = self._opened = os.getpid(), _open(self.path)
        return opened[1]

    def _resolution(
        self, given: float | None, recorded: tuple[float, float], default: float | None
    ) -> tuple[float, float]:
        if given:
            return given, given
        if all(PLAUSIBLE_MPP[0] <= axis <= PLAUSIBLE_MPP[1] for axis in recorded):
            return recorded
        if default:
            return default, default
        cause = f"an implausible {recorded[0]:.4g}" if recorded[0] else "no"
        raise SlideError(
            f"{self.path} records {cause} microns per pixel. "
            "Pass --mpp, or give this slide an mpp in the manifest."
        )


def _open(path: Path) -> Pixels:
    """Each kind of file goes to the library that reads it in full."""
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor not in (None, "generic-tiff"):
            return OpenSlidePixels(path)
        with path.open("rb") as file:
            if file.read(2) not in (b"II", b"MM"):
                return PlainPixels(path)
        tiff = TiffPixels(path)
        if vendor and (tiff.ordinary or not tiff.native):
            with suppress(openslide.OpenSlideError):  # such as for JPEG 2000
                tiled = OpenSlidePixels(path)
                tiled.mpp = tiled.mpp if all(tiled.mpp) else tiff.mpp
                return tiled
        if tiff.native:
            return tiff.readable()
        plain = PlainPixels(path)
        plain.mpp = tiff.mpp
        return plain
    except SlideError:
        raise
    except Image.DecompressionBombError as error:
        raise SlideError(
            f"{path} is too large for a plain image. Convert it to a tiled, pyramidal TIFF."
        ) from error
    except Exception as error:  # a damaged header fails in many ways
        raise SlideError(
            f"{path} cannot be opened as a slide or a PNG, JPEG, BMP or TIFF image: {error}. "
            "Copy it again, or convert it to a tiled, pyramidal TIFF."
        ) from error

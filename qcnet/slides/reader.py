"""The one slide reader: OpenSlide's formats and plain images, in level-0 coordinates."""

import os
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import MAX_SIDE_PX, Box, Size
from qcnet.imaging.resize import resize
from qcnet.slides.jpeg_tiles import JpegTiles

PLAUSIBLE_MPP = (0.05, 5.0)
"""A file's resolution outside this range is a print setting, such as 72 dpi, not a scan's."""


_LEVEL_TOLERANCE = 1.02  # a pyramid's "4×" level is often 4.008×
_BLOCK_PIXELS = 4096**2
_MICRONS_PER_INCH = 25_400


class Slide:
    """A slide, read by box at any scale.

    Threads may share one, and it may be pickled or inherited by a fork: each process opens its
    own handle. Colours are as stored; ICC profiles are not applied.

    Args:
        mpp: Microns per pixel, overriding what the file records.
        default_mpp: Microns per pixel if the file records nothing plausible.

    Attributes:
        mpp: Microns per pixel across and down.
        bounds: The scanned area. QuPath counts coordinates from its corner.
        objective_power: The scan's nominal magnification, if recorded.
        reread: Large areas will be read twice, so more of their decoded tiles are kept.
    """

    reread = False

    def __init__(self, path: Path, mpp: float | None = None, default_mpp: float | None = None):
        if not path.is_file():
            raise SlideError(f"{path} does not exist. Check the path of this slide.")
        self.path = path
        self._opened: tuple[int, openslide.OpenSlide | _PlainImage] | None = None
        handle = self._handle()
        found = handle.properties
        self.width, self.height = handle.dimensions
        if max(self.size) > MAX_SIDE_PX:
            raise SlideError(f"{path} is over {MAX_SIDE_PX:,} pixels a side. Cut it into parts.")
        self.downsamples: tuple[float, ...] = tuple(handle.level_downsamples)
        self.bounds = Box(
            int(found.get(openslide.PROPERTY_NAME_BOUNDS_X, 0)),
            int(found.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0)),
            int(found.get(openslide.PROPERTY_NAME_BOUNDS_WIDTH, self.width)),
            int(found.get(openslide.PROPERTY_NAME_BOUNDS_HEIGHT, self.height)),
        )
        self.objective_power = float(found.get(openslide.PROPERTY_NAME_OBJECTIVE_POWER, 0)) or None
        recorded = (
            float(found.get(openslide.PROPERTY_NAME_MPP_X, 0)),
            float(found.get(openslide.PROPERTY_NAME_MPP_Y, 0)),
        )
        self.mpp = self._resolution(mpp, recorded, default_mpp)

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    def read(self, box: Box, size: Size | None = None) -> NDArray[np.uint8]:
        """The RGB pixels of a box, resized to `size`. Gaps and overhang are white.

        Raises:
            UnreadableRegionError: The box touches a damaged tile.
        """
        size = size or box.size
        level = self.level(box, size)
        scale = self.downsamples[level]
        if box.width * box.height / scale**2 > _BLOCK_PIXELS and max(size) > 1:
            return self._read_in_halves(box, size)
        if level == 0 and self._tiles and (rgb := self._tiles.read(box, self.reread)) is not None:
            return resize(rgb, size)
        # OpenSlide blurs a read that starts between two of the level's pixels.
        origin = round(round(box.x / scale) * scale), round(round(box.y / scale) * scale)
        extent = max(1, round(box.width / scale)), max(1, round(box.height / scale))
        return resize(_on_white(self._read_region(origin, level, extent, box)), size)

    def level(self, box: Box, size: Size) -> int:
        """The coarsest level that shows a box at no less than `size`."""
        wanted = min(box.width / size[0], box.height / size[1]) * _LEVEL_TOLERANCE
        return max((i for i, each in enumerate(self.downsamples) if each <= wanted), default=0)

    def read_fitted(self, box: Box, longest_px: int) -> NDArray[np.uint8]:
        """A box, shrunk if it is larger than `longest_px` either way."""
        scale = max(1.0, max(box.size) / longest_px)
        return self.read(box, (max(1, round(box.width / scale)), max(1, round(box.height / scale))))

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in self.__dict__.items() if name != "_tiles"}
        return kept | {"_opened": None}

    @cached_property
    def _tiles(self) -> JpegTiles | None:
        handle = self._handle()
        return JpegTiles.of(self.path, handle) if isinstance(handle, openslide.OpenSlide) else None

    def _read_in_halves(self, box: Box, size: Size) -> NDArray[np.uint8]:
        """Keep memory bounded when a slide has no level near the wanted scale."""
        (x, y, box_width, box_height), (width, height) = box, size
        if width >= height:
            cut = round(box_width * (width // 2) / width)
            left = self.read(Box(x, y, cut, box_height), (width // 2, height))
            rest = Box(x + cut, y, box_width - cut, box_height)
            return np.hstack([left, self.read(rest, (width - width // 2, height))])
        cut = round(box_height * (height // 2) / height)
        top = self.read(Box(x, y, box_width, cut), (width, height // 2))
        rest = Box(x, y + cut, box_width, box_height - cut)
        return np.vstack([top, self.read(rest, (width, height - height // 2))])

    def _read_region(self, origin: Size, level: int, extent: Size, box: Box) -> Image.Image:
        try:
            return self._handle().read_region(origin, level, extent)
        except openslide.OpenSlideError:
            # One damaged tile breaks a handle for good, and another thread may have met it.
            # Only a handle of our own shows whether this box is at fault.
            self._opened = None
        try:
            return _open(self.path).read_region(origin, level, extent)
        except openslide.OpenSlideError as error:
            raise UnreadableRegionError(
                f"{self.path} is damaged near ({box.x}, {box.y}): {error}. Copy or scan it again."
            ) from error

    def _handle(self) -> openslide.OpenSlide | _PlainImage:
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


class _PlainImage:
    """A PNG, JPEG or untiled TIFF with the part of OpenSlide's interface that `Slide` uses."""

    level_downsamples = (1.0,)

    def __init__(self, path: Path):
        self._path = path
        self._pixels: Image.Image | None = None
        with Image.open(path, formats=["PNG", "JPEG", "TIFF"]) as image:
            self.dimensions = image.size
            dpi = image.info.get("dpi", (0, 0))
        names = openslide.PROPERTY_NAME_MPP_X, openslide.PROPERTY_NAME_MPP_Y
        self.properties = {
            name: _MICRONS_PER_INCH / float(dots)
            for name, dots in zip(names, dpi, strict=True)
            if dots > 1
        }

    def read_region(self, origin: Size, level: int, extent: Size) -> Image.Image:
        if self._pixels is None:
            self._pixels = self._decode()
        return self._pixels.crop(Box(*origin, *extent).corners)

    def _decode(self) -> Image.Image:
        try:
            with Image.open(self._path) as image:
                if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
                    grey = (np.asarray(image) >> 8).astype(np.uint8)
                    return Image.fromarray(grey).convert("RGBA")
                return image.convert("RGBA")
        except (OSError, SyntaxError, ValueError) as error:
            raise SlideError(f"{self._path} is damaged: {error}. Copy or save it again.") from error


@cache
def _tile_cache(pid: int) -> openslide.OpenSlideCache:
    """One cache of decoded tiles for all of a process's handles, however many are open."""
    return openslide.OpenSlideCache(128 << 20)


def _open(path: Path) -> openslide.OpenSlide | _PlainImage:
    try:
        if openslide.OpenSlide.detect_format(path) is None:
            return _PlainImage(path)
        handle = openslide.OpenSlide(path)
    except Image.DecompressionBombError as error:
        raise SlideError(
            f"{path} is too large for a plain image. Convert it to a tiled, pyramidal TIFF."
        ) from error
    except (openslide.OpenSlideError, OSError) as error:
        raise SlideError(
            f"{path} cannot be opened as a slide or a PNG, JPEG or TIFF image: {error}. "
            "Copy it again, or convert it to a tiled, pyramidal TIFF."
        ) from error
    handle.set_cache(_tile_cache(os.getpid()))
    return handle


def _on_white(rgba: Image.Image) -> NDArray[np.uint8]:
    pixels = np.asarray(rgba)
    # Whole pixels compare far faster than one channel does, and alpha is their top byte.
    if pixels.view("<u4").min() < 0xFF000000:
        pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba))
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), np.uint8)

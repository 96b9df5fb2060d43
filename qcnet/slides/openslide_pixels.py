"""The scanners' formats, through OpenSlide."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray

from qcnet.core.geometry import Box
from qcnet.slides.pixels import Pixels, to_rgb


class OpenSlidePixels(Pixels):
    """A slide that OpenSlide reads. A damaged tile spoils only the reads that touch it."""

    def __init__(self, path: Path):
        self.path = path
        self.handle = handle = self._open()
        self.size, self.downsamples = handle.dimensions, tuple(handle.level_downsamples)

        def number(name: str, default: float = 0) -> float:
            return float(handle.properties.get(f"openslide.{name}", default))

        sides = {"x": 0, "y": 0, "width": self.size[0], "height": self.size[1]}
        self.bounds = Box(*(int(number(f"bounds-{side}", sides[side])) for side in sides))
        self.mpp = number("mpp-x"), number("mpp-y")
        self.objective_power = number("objective-power") or None
        self.tile_sizes = tuple(
            (
                int(number(f"level[{i}].tile-width", 256)),
                int(number(f"level[{i}].tile-height", 256)),
            )
            for i in range(handle.level_count)
        )

    def read(self, level: int, region: Box) -> NDArray[np.uint8]:
        # OpenSlide takes a level-0 origin, and blurs a read that starts between the level's pixels.
        scale = self.downsamples[level]
        place = (round(region.x * scale), round(region.y * scale)), level, region.size
        try:
            return to_rgb(np.asarray(self.handle.read_region(*place)))
        except openslide.OpenSlideError:
            pass
        # One damaged tile breaks a handle for good, and another thread may have met it.
        # Only a handle of our own shows whether this region is at fault.
        try:
            self.handle = self._open()
            return to_rgb(np.asarray(self._open().read_region(*place)))
        except openslide.OpenSlideError as error:
            raise self.damage(level, region, error) from error

    def _open(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self.path)
        handle.set_cache(_tile_cache(os.getpid()))
        return handle


@cache
def _tile_cache(pid: int) -> openslide.OpenSlideCache:
    """One cache of decoded tiles for all of a process's handles, however many are open."""
    return openslide.OpenSlideCache(128 << 20)

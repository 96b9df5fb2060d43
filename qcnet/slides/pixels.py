"""What `Slide` needs of a library that reads images."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Size

MICRONS_PER = {
    "nanometer": 1e-3,
    "micrometer": 1,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "inch": 25_400,
}


class Pixels(ABC):
    """One open image, for the threads of one process.

    Attributes:
        tile_sizes: For each level, the size of the pieces that it is decoded in.
        bounds: The scanned area, if the file gives one.
        mpp: What the file records across and down, or zeros.
    """

    path: Path
    size: Size
    tile_sizes: tuple[Size, ...]
    downsamples: tuple[float, ...] = (1.0,)
    bounds: Box | None = None
    mpp: tuple[float, float] = (0.0, 0.0)
    objective_power: float | None = None

    @abstractmethod
    def read(self, level: int, region: Box) -> NDArray[np.uint8]:
        """RGB for a box in the level's own pixels. Gaps and overhang are white.

        Raises:
            UnreadableRegionError: The box touches a damaged tile.
        """

    def damage(self, level: int, region: Box, cause: object) -> UnreadableRegionError:
        """The error for a region that cannot be decoded."""
        x, y = (round(each * self.downsamples[level]) for each in region[:2])
        return UnreadableRegionError(
            f"{self.path} is damaged near ({x}, {y}): {cause}. Copy or scan it again."
        )


def white_level(samples: NDArray[Any]) -> float:
    """The value that stands for white, for a camera whose bits may not fill the file's.

    A bright-field image always has something brighter than a quarter of white.
    """
    brightest = float(samples.max(initial=0))
    if samples.dtype.kind == "f" and brightest < 2:
        return 1.0
    bits = max(8, int(brightest).bit_length())
    return 2.0 ** (bits + bits % 2) - 1


def to_rgb(samples: NDArray[Any], white: float = 255) -> NDArray[np.uint8]:
    """8-bit RGB on white, from (H, W, C) grey or RGB, either of which may have alpha."""
    if samples.dtype != np.uint8:
        samples = np.rint(samples.clip(0, white) * np.float32(255 / white)).astype(np.uint8)
    if samples.shape[2] < 3:
        samples = samples[..., [0, 0, 0, 1][: samples.shape[2] + 2]]
    samples = np.ascontiguousarray(samples)
    if samples.shape[2] == 3:
        return samples
    # Whole pixels compare far faster than one channel does, and alpha is their top byte.
    if samples.view("<u4").min() < 0xFF000000:
        rgba = Image.fromarray(samples)
        samples = np.asarray(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba))
    return np.asarray(cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB), np.uint8)


def assembled(region: Box, pieces: Iterable[tuple[Box, NDArray[np.uint8]]]) -> NDArray[np.uint8]:
    """The RGB of a region, white but for these pieces, each of which starts at its box's corner."""
    rgb = np.full((region.height, region.width, 3), 255, np.uint8)
    for place, pixels in pieces:
        if shared := place.intersection(region):
            rgb[shared.slices(region)] = pixels[shared.slices(place)]
    return rgb

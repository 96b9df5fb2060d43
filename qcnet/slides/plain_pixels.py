"""Images small enough to decode whole, through Pillow."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box
from qcnet.slides.pixels import MICRONS_PER, Pixels, assembled, to_rgb, white_level

_PNG_DEPTH = 24  # the byte of the header that holds the bits of a sample


class PlainPixels(Pixels):
    """A PNG, JPEG or BMP, or a TIFF whose colours or orientation must be converted."""

    def __init__(self, path: Path):
        self.path = path
        with Image.open(path, formats=["PNG", "JPEG", "BMP", "TIFF"]) as image:
            self.size, self.tile_sizes = image.size, (image.size,)
            across, down = map(float, image.info.get("dpi", (0, 0)))
        if min(across, down) > 1:
            self.mpp = MICRONS_PER["inch"] / across, MICRONS_PER["inch"] / down

    def read(self, level: int, region: Box) -> NDArray[np.uint8]:
        return assembled(region, [(Box(0, 0, *self.size), self._whole)])

    @cached_property
    def _whole(self) -> NDArray[np.uint8]:
        try:
            with Image.open(self.path) as image:
                stored = self.path.read_bytes() if image.format == "PNG" else b""
                if stored and stored[_PNG_DEPTH] == 16:  # Pillow would keep only the high bytes
                    from imagecodecs import png_decode

                    samples = np.atleast_3d(png_decode(stored))
                    return to_rgb(samples, white_level(samples))
                return to_rgb(np.asarray(image.convert("RGBA")))
        except (OSError, SyntaxError, ValueError, RuntimeError) as error:
            raise SlideError(f"{self.path} is damaged: {error}. Copy or save it again.") from error

"""PNG masks, which are decoded whole."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile  # Image.open has a size guard that is lower than ours

from qcnet.core.geometry import Box
from qcnet.formats.pixels import Pixels


def pixels(path: Path) -> Pixels:
    def read(_: Box) -> NDArray[Any]:
        with PngImageFile(path) as png:
            return np.atleast_3d(np.asarray(png))

    with PngImageFile(path) as png:
        pixel_bytes = {"1": 1, "L": 1, "P": 1, "I;16": 2}.get(png.mode, 8)
        palette = np.array(list(png.palette.palette)).reshape(-1, 3) if png.palette else None
        return Pixels(png.size, png.size, pixel_bytes, read, palette)

"""Resizing, the same way wherever pixels change scale."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Size


def resize(image: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    """Average over areas when shrinking and interpolate when enlarging."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    shrinking = size[0] <= width and size[1] <= height
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)


def resize_mask(mask: NDArray[np.bool_], size: Size) -> NDArray[np.bool_]:
    """Keep the pixels that are more than half covered."""
    if mask.shape == size[::-1]:
        return mask
    coverage = resize(mask.astype(np.uint8) * np.uint8(254), size)
    # Halving leaves many pixels exactly half covered. Keeping every other one, like a
    # chessboard's white squares, stops nuclei from growing or shrinking on average.
    coverage[::2, ::2] += 1
    coverage[1::2, 1::2] += 1
    return coverage > 127

"""Smooth random fields, for drawing tissue and for varying faults across an image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Size

Field = NDArray[np.float32]


def smooth_noise(rng: np.random.Generator, size: Size, grain_px: float) -> Field:
    """Noise of about zero mean and unit variance, with features `grain_px` across."""
    width, height = size
    grain_px = max(grain_px, 1.0)
    knots = rng.standard_normal(
        (int(height / grain_px) + 2, int(width / grain_px) + 2), dtype=np.float32
    )
    return np.asarray(cv2.resize(knots, size, interpolation=cv2.INTER_CUBIC), np.float32)


def ramp(field: Field, low: float, high: float) -> Field:
    """Zero below `low`, one above `high`, and linear between."""
    return np.clip((field - low) / (high - low), 0, 1)


def blurred(field: NDArray[np.generic], sigma_px: float) -> Field:
    """A Gaussian blur of any numeric or boolean image."""
    return np.asarray(cv2.GaussianBlur(np.asarray(field, np.float32), (0, 0), sigma_px), np.float32)

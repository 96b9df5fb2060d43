"""The 38 intensity and texture features of Wen et al. (2018)."""

import cv2
import numpy as np
from numpy.typing import NDArray

_INTENSITY = ("mean", "sd", "min", "max", "skewness", "kurtosis", "entropy", "energy")
_GRADIENT = tuple(name for name in _INTENSITY if name not in ("min", "max"))
_PER_CHANNEL = (
    *(f"intensity_{name}" for name in _INTENSITY),
    *(f"gradient_{name}" for name in _GRADIENT),
    "canny_count",
    "canny_mean",
)
FEATURE_NAMES = (
    *(f"{channel}_{name}" for channel in ("red", "blue") for name in _PER_CHANNEL),
    *(f"{channel}_{name}" for channel in ("red", "green", "blue") for name in ("mean", "sd")),
)

_LEVELS = np.arange(256.0)


def patch_features(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The features of one (H, W, 3) patch, in the order of `FEATURE_NAMES`. All are finite."""
    channels = [np.asarray(channel, np.uint8) for channel in cv2.split(rgb)]
    intensities = [_statistics(channel) for channel in channels]
    features: list[float] = []
    for index in (0, 2):
        gradient = _statistics(_gradient_magnitude(channels[index]))
        edges = cv2.Canny(channels[index], 70, 90, apertureSize=5)
        features += [intensities[index][name] for name in _INTENSITY]
        features += [gradient[name] for name in _GRADIENT]
        features += [cv2.countNonZero(edges), cv2.mean(edges)[0]]
    features += [each[name] for each in intensities for name in ("mean", "sd")]
    return np.array(features, np.float32)


def _gradient_magnitude(channel: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Sobel's, scaled so that an edge between two grey levels gives their difference."""
    across, down = cv2.spatialGradient(channel)
    # Not cv2.magnitude, whose rounding depends on where in memory the arrays happen to lie.
    magnitude = np.sqrt(np.square(across, dtype=np.float32) + np.square(down, dtype=np.float32))
    return np.asarray(cv2.convertScaleAbs(magnitude, alpha=0.25), np.uint8)


def _statistics(image: NDArray[np.uint8]) -> dict[str, float]:
    """Moments from the histogram. A constant image has a skewness and excess kurtosis of 0."""
    counts = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel().astype(np.float64)
    present = counts > 0
    levels, shares = _LEVELS[present], counts[present] / image.size
    mean = shares @ levels
    variance, third, fourth = (shares @ (levels - mean) ** power for power in (2, 3, 4))
    varied = len(levels) > 1
    return {
        "mean": mean,
        "sd": variance**0.5,
        "min": levels[0],
        "max": levels[-1],
        "skewness": third / variance**1.5 if varied else 0.0,
        "kurtosis": fourth / variance**2 - 3 if varied else 0.0,
        "entropy": -shares @ np.log2(shares),
        "energy": shares @ shares,
    }

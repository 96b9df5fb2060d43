"""The spectral and texture features of Homeyer et al. (2011), for many tiles at once."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.resize import resize

PATTERNS = 10
"""Patterns are binned whatever their rotation: an arc of 0 to 8 neighbours, or anything else."""

_STATISTICS = ("min", "q1", "median", "q3", "max", "mean", "sd")
TILE_FEATURE_NAMES = (
    *(f"{channel}_{name}" for channel in ("red", "green", "blue") for name in _STATISTICS),
    *(f"lbp_{pattern}" for pattern in range(PATTERNS)),
)

_RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_BINS = np.array(
    [
        code.bit_count() if (code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2 else 9
        for code in range(256)
    ],
    np.uint8,
)


def tile_features(tiles: NDArray[np.uint8], spectral_px: int) -> NDArray[np.float32]:
    """Each tile's features, in the order of `TILE_FEATURE_NAMES`. None depends on other tiles.

    Args:
        tiles: (N, S, S, 3) RGB at the high magnification, S being at least 3.
        spectral_px: A tile's side at the low magnification, no more than S.
    """
    count, side = tiles.shape[:2]
    # Stacked into one tall image, whose tile borders are pixel borders at either magnification.
    column = tiles.reshape(count * side, side, 3)
    low = resize(column, (spectral_px, count * spectral_px))
    spectral = [_statistics(channel.reshape(count, -1)) for channel in cv2.split(low)]
    red = np.asarray(cv2.extractChannel(column, 0), np.uint8)
    return np.hstack([*spectral, _patterns(red.reshape(count, side, side))], dtype=np.float32)


def _statistics(values: NDArray[np.generic]) -> NDArray[np.float64]:
    """`_STATISTICS` of each row. Quartiles are interpolated, as NumPy's are."""
    ranked = np.sort(values.astype(np.float32))  # vectorised, unlike the sort of bytes
    places = np.linspace(0, ranked.shape[1] - 1, 5)
    below, above = ranked[:, np.floor(places).astype(int)], ranked[:, np.ceil(places).astype(int)]
    moments = ranked.mean(axis=1, dtype=np.float64), ranked.std(axis=1, dtype=np.float64)
    return np.column_stack([below + (above - below) * (places % 1), *moments])


def _patterns(tiles: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The share of each local binary pattern among the inner pixels of (N, S, S) tiles."""
    side = tiles.shape[1]
    # As one line, in which each neighbour is at a fixed offset. Rims get codes that are not used.
    line, codes = tiles.ravel(), np.zeros(tiles.size, np.uint8)
    length = tiles.size - 2 * side - 2
    centres, coded = line[side + 1 :][:length], codes[side + 1 :][:length]
    for row, column in _RING:
        coded += coded
        coded += (line[row * side + column :][:length] >= centres).view(np.uint8)
    inner = codes.reshape(tiles.shape)[:, 1:-1, 1:-1]
    counts = np.array([cv2.calcHist([each], [0], None, [256], [0, 256]).ravel() for each in inner])
    return counts @ np.eye(PATTERNS, dtype=np.float32)[_BINS] / (side - 2) ** 2

"""Doubting a slide's stated resolution, when its nuclei would be about twice or half their size.

The constants were set on the TNBC and NuInsSeg images, at their own scale, halved and doubled.
"""

import math
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Grid
from qcnet.imaging.stains import optical_density
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage

_DOUBT_OCTAVES = 0.6
_FINEST_MPP = 0.5
_WINDOW_PX = 256
_WINDOWS = 16
_STEP = 2 ** (1 / 3)
_SIGMAS_PX = [0.8 * _STEP**each for each in range(14)]
_FAINTEST = 0.01
_ENOUGH_SPOTS = 15
_COARSEST_GRAIN = 1.2  # or in an image with no grain at all, the nuclei would pass for it


def resolution_doubt(slide: Slide, corners: NDArray[np.int64]) -> str | None:
    """A sentence for the user, if the tissue at these (N, 2) points contradicts `slide.mpp`."""
    if (octaves := size_in_octaves(slide, corners)) is None:
        return None
    mpp = math.sqrt(math.prod(slide.mpp))
    coarser = math.log2(max(1, mpp / _FINEST_MPP))
    small = octaves < -_DOUBT_OCTAVES and coarser < 0.5
    # Beyond 1 µm/px nuclei run together, so only spots that are many pixels wide say anything.
    if not small and octaves <= _DOUBT_OCTAVES - 0.9 * min(coarser, 1):
        return None
    size, other = (
        ("small", f"{2 * mpp:.2g} or more") if small else ("large", f"{mpp / 2:.2g} or less")
    )
    return (
        f"Its nuclei look too {size} for {mpp:.3g} µm/px, so its resolution may really be {other}. "
        "If so, give it an mpp in the manifest."
    )


def size_in_octaves(slide: Slide, corners: NDArray[np.int64]) -> float | None:
    """How many times the nuclei look doubled, against their usual size at 0.5 µm/px.

    A finer slide is first reduced to that. None if too few nuclei are seen.
    """
    mpp = max(_FINEST_MPP, *slide.mpp)
    grid = Grid(*slide.size, *(round(_WINDOW_PX * mpp / axis) for axis in slide.mpp))
    sampled = np.random.default_rng(0).permutation(corners)[: 50 * _WINDOWS].tolist()
    windows = list(dict.fromkeys(grid.box(x, y) for x, y in sampled))[:_WINDOWS]
    found = [_spots(_density(slide, window, mpp)) for window in windows]
    sigmas, strengths = np.hstack([np.empty((2, 0)), *found])
    # By area, and steeply by contrast, since faint specks far outnumber the nuclei.
    weights = strengths**3 * sigmas**2
    if weights.sum() ** 2 <= _ENOUGH_SPOTS * np.square(weights).sum():
        return None
    # A regression. The size of all spots, however faint, makes up for a soft or a grainy scan.
    grain = min(_typical(sigmas, sigmas), _COARSEST_GRAIN)
    return 0.95 * _typical(sigmas, weights) - 0.73 * grain - 1.2


def _typical(sigmas: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    """The mean logarithm of the middle three fifths."""
    middle = np.quantile(sigmas, np.linspace(0.2, 0.8, 13), weights=weights, method="inverted_cdf")
    return float(np.log2(middle).mean())


def _density(slide: Slide, window: Box, mpp: float) -> NDArray[np.float32]:
    """That of red light, which haematoxylin absorbs and eosin and blood hardly do."""
    width, height = (
        max(1, round(n * axis / mpp)) for n, axis in zip(window.size, slide.mpp, strict=True)
    )
    return optical_density(read_around_damage(slide, window, (width, height))[0][..., 0].copy())


def _spots(image: NDArray[np.float32]) -> NDArray[np.float64]:
    """(2, N): the scale and strength of each peak of the Hessian's determinant (Lindeberg)."""
    strength = np.empty((len(_SIGMAS_PX), *image.shape), np.float32)
    blurred: cv2.typing.MatLike = image
    for plane, (before, sigma) in zip(strength, pairwise([0, *_SIGMAS_PX]), strict=True):
        blurred = cv2.GaussianBlur(blurred, (0, 0), math.sqrt(sigma**2 - before**2))
        xx, yy, xy = (cv2.Sobel(blurred, -1, *order, ksize=1) for order in ((2, 0), (0, 2), (1, 1)))
        determinant = cv2.multiply(xx, yy) - cv2.multiply(xy, xy, scale=1 / 16)
        np.sqrt(determinant.clip(0) * (xx <= 0), out=plane)  # a pale spot has none
        plane *= sigma**2
    highest = np.maximum(np.maximum(strength[:-2], strength[1:-1]), strength[2:])
    nearby = np.stack([cv2.dilate(plane, np.ones((3, 3))) for plane in highest])
    peaks = np.flatnonzero((strength[1:-1] >= nearby) & (nearby >= _FAINTEST))
    scale, y, x = np.unravel_index(peaks, nearby.shape)
    below, peak, above = (strength[scale + each, y, x] for each in range(3))
    between = (below - above) / (2 * (below + above - 2 * peak).clip(max=-1e-9))
    return np.stack([_SIGMAS_PX[1] * _STEP ** (scale + between), peak])

"""Haematoxylin and eosin in optical density (Ruifrok and Johnston's deconvolution)."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

HAEMATOXYLIN = np.array([0.644211, 0.716556, 0.266844])
EOSIN = np.array([0.092789, 0.954111, 0.283111])
_RESIDUAL = np.cross(HAEMATOXYLIN, EOSIN)

MIX = np.stack([HAEMATOXYLIN, EOSIN, _RESIDUAL / np.linalg.norm(_RESIDUAL)], axis=1)
"""Takes concentrations (haematoxylin, eosin, residual) to the densities of red, green and blue."""

UNMIX = np.linalg.inv(MIX)

# Grey level g transmits (g + 1) / 256 of the light, which keeps black finite.
_DENSITY = -np.log(np.arange(1, 257) / 256).astype(np.float32)


def optical_density(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Minus the natural logarithm of each channel's transmittance."""
    return np.asarray(cv2.LUT(rgb, _DENSITY), np.float32)


def concentrations(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Haematoxylin, eosin and the residual of an (H, W, 3) image, in that order."""
    return np.asarray(cv2.transform(optical_density(rgb), UNMIX), np.float32)


def restain(rgb: NDArray[np.uint8], scale: ArrayLike, shift: ArrayLike) -> NDArray[np.uint8]:
    """Scale and shift the (haematoxylin, eosin) concentrations of an (H, W, 3) image.

    The residual is kept, so a scale of one and a shift of zero return the image unchanged.
    """
    # Unmixing, changing and mixing again is one affine map of the densities.
    stains = MIX[:, :2]
    affine = np.empty((3, 4))
    affine[:, :3] = np.eye(3) + (stains * (np.asarray(scale) - 1)) @ UNMIX[:2]
    affine[:, 3] = stains @ np.asarray(shift)
    light = cv2.exp(cv2.transform(optical_density(rgb), -affine))
    return np.asarray(cv2.addWeighted(light, 256, light, 0, -1, dtype=cv2.CV_8U), np.uint8)

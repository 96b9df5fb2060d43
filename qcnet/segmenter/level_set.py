"""A localised region-based level set (Lankton and Tannenbaum), solved by threshold dynamics."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class LevelSet:
    """Moves outlines to where they best divide the dark from the light pixels around them.

    The level-set function is the mask itself, blurred. On the front its value falls with the
    front's curvature (Merriman, Bence and Osher), so no distance function has to be kept up.
    Forces are worked out only on the front, which moves by at most one pixel a step.

    Args:
        image: (H, W), dark inside objects. Every mask evolved on it shares its local sums.
        window_px: The odd side of the square in which inside and outside are compared.
        curvature: The weight of smoothness against a data force that lies in [-1, 1].
        blur_px: The scale at which curvature is measured.
    """

    def __init__(self, image: NDArray[np.uint8], window_px: int, curvature: float, blur_px: float):
        self._image = np.ascontiguousarray(image)
        self._window = window_px, window_px
        self._curvature = curvature
        self._blur_px = blur_px
        self._totals = self._sums(self._image)

    def evolve(self, seeds: NDArray[np.bool_], steps: int) -> NDArray[np.bool_]:
        """The mask after so many steps, or fewer if it comes to rest."""
        mask = seeds.astype(np.uint8, order="C")
        pixels = mask.ravel()
        for _ in range(steps):
            front = np.flatnonzero(cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _CROSS).view(bool))
            inside = self._data_force(mask, front) + self._curvature * self._level(mask, front) > 0
            if np.array_equal(inside, pixels[front]):
                break
            pixels[front] = inside
        return mask.view(bool)

    def _data_force(self, mask: NDArray[np.uint8], front: NDArray[np.intp]) -> NDArray[np.float32]:
        """1 where a pixel is as dark as the inside near it, −1 where as light as the outside."""
        count = self._sums(mask)[front].astype(np.float32)
        total = self._sums(mask * self._image)[front].astype(np.float32)
        inside = total / count
        outside = (self._totals[front] - total) / (self._window[0] ** 2 - count)
        # (I − outside)² − (I − inside)², scaled by the local contrast and not by the image's
        # greatest, so that the result does not depend on where the image was cut.
        contrast = np.maximum(outside - inside, 1)
        value = self._image.ravel()[front].astype(np.float32)
        return np.clip((inside + outside - 2 * value) / contrast, -1, 1)

    def _level(self, mask: NDArray[np.uint8], front: NDArray[np.intp]) -> NDArray[np.float32]:
        """The blurred mask, from −2 far outside to 2 far inside."""
        blurred = cv2.GaussianBlur(mask * np.uint8(255), (0, 0), self._blur_px)
        return (blurred.ravel()[front].astype(np.float32) - 127.5) * (4 / 255)

    def _sums(self, image: NDArray[np.uint8]) -> NDArray[Any]:
        depth = cv2.CV_16U if self._window[0] <= 16 else cv2.CV_32S
        return cv2.boxFilter(image, depth, self._window, normalize=False).ravel()

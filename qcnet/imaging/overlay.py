"""Candidates' colours, their outlines drawn on tissue, and such pictures as JPEG."""

import io
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Okabe and Ito's colour-blind-safe set, with those that stand out most on H&E first.
_PALETTE = (
    (0, 158, 115),
    (230, 159, 0),
    (86, 180, 233),
    (240, 228, 66),
    (0, 114, 178),
    (213, 94, 0),
    (204, 121, 167),
    (0, 0, 0),
)


def colour(index: int) -> tuple[int, int, int]:
    """The RGB colour of the candidate or class at this position in the study's order."""
    return _PALETTE[index % len(_PALETTE)]


def outlined(rgb: NDArray[np.uint8], masks: Iterable[NDArray[np.bool_]]) -> NDArray[np.uint8]:
    """A copy of the image with each mask's outline in that candidate's colour."""
    picture = rgb.copy()
    for index, mask in enumerate(masks):
        inside = cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
        picture[mask & (inside == 0)] = colour(index)
    return picture


def jpeg(rgb: NDArray[np.uint8], quality: int = 90) -> bytes:
    """A picture to show. Colour keeps its full resolution, or thin outlines and hues would fade."""
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
    return file.getvalue()

"""Candidates' colours, their outlines drawn on tissue, and such pictures as JPEG."""

import io
from collections.abc import Iterable
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.records import MAX_CLASSES

# Three of Okabe and Ito's colours, then two more that colour-blind readers can tell from them.
_FIRST = ((0, 158, 115), (230, 159, 0), (86, 180, 233), (220, 38, 127), (0, 68, 255))
# What the maps show besides classes, then eosin and haematoxylin.
_TAKEN = ((255, 255, 255), (200, 200, 200), (96, 96, 96), (225, 160, 200), (90, 50, 140))


def colour(index: int) -> tuple[int, int, int]:
    """The RGB colour of the candidate or class at this position. The first 64 all differ."""
    red, green, blue = _palette()[index % MAX_CLASSES]
    return red, green, blue


@cache
def _palette() -> list[list[int]]:
    """Each further colour is the one farthest in L*a*b* from all before it (Glasbey's method)."""
    rgb = np.r_[_TAKEN, _FIRST, np.mgrid[0:256:17, 0:256:17, 0:256:17].reshape(3, -1).T]
    lab = cv2.cvtColor((rgb[None] / 255).astype(np.float32), cv2.COLOR_RGB2Lab)[0]
    room = np.where((lab[:, 0] > 40) & (lab[:, 0] < 90), np.inf, 0)  # dark and pale mean doubt
    picked: list[int] = []
    for step in range(len(_TAKEN) + MAX_CLASSES):
        picked.append(step if step < len(_TAKEN + _FIRST) else int(room.argmax()))
        room = np.minimum(room, np.linalg.norm(lab - lab[picked[-1]], axis=1))
    return rgb[picked[len(_TAKEN) :]].tolist()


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

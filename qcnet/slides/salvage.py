"""Reading what is left of a region that touches a damaged tile."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Size
from qcnet.slides.reader import Slide

# Each failed read reopens the slide, so damage is traced by halving only down to this size.
_PIECE_PX = 64


def read_around_damage(
    slide: Slide, box: Box, size: Size, exact: bool = False
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """`slide.read(box, size)` with damage painted white, and a mask of where that is.

    Args:
        exact: Trace the damage's edges to the pixel, which takes several times as many reads.
    """
    whole = Box(0, 0, *size)
    if (intact := _read(slide, box, whole, whole)) is not None:
        return intact, np.zeros(size[::-1], bool)
    rgb = np.full((size[1], size[0], 3), 255, np.uint8)
    damaged = np.ones(size[::-1], bool)

    def salvage(part: Box) -> bool:
        pixels = _read(slide, box, whole, part)
        if pixels is not None:
            rgb[part.slices(whole)], damaged[part.slices(whole)] = pixels, False
        return pixels is not None

    failed = [whole]
    while failed:
        part = failed.pop()
        if max(part.size) > _PIECE_PX:
            failed += [half for half in _halves(part) if not salvage(half)]
        elif exact:
            for strips in _strips(part):
                if salvage(strips[0]):
                    bisect_left(strips, True, key=lambda strip: not salvage(strip))
    return rgb, damaged


def _read(slide: Slide, box: Box, whole: Box, part: Box) -> NDArray[np.uint8] | None:
    """One part of the image `whole` that shows `box`, or None if the part is damaged."""
    x, right = (round(each * box.width / whole.width) for each in (part.x, part.right))
    y, bottom = (round(each * box.height / whole.height) for each in (part.y, part.bottom))
    try:
        return slide.read(Box(box.x + x, box.y + y, right - x, bottom - y), part.size)
    except UnreadableRegionError:
        return None


def _halves(box: Box) -> tuple[Box, Box]:
    x, y, width, height = box
    if width >= height:
        return Box(x, y, width // 2, height), Box(x + width // 2, y, width - width // 2, height)
    return Box(x, y, width, height // 2), Box(x, y + height // 2, width, height - height // 2)


def _strips(box: Box) -> list[list[Box]]:
    """For each side of a box, ever deeper strips along it."""
    across, down = range(1, box.width + 1), range(1, box.height + 1)
    return [
        [box._replace(width=depth) for depth in across],
        [box._replace(x=box.right - depth, width=depth) for depth in across],
        [box._replace(height=depth) for depth in down],
        [box._replace(y=box.bottom - depth, height=depth) for depth in down],
    ]

"""Reading what is left of a region that touches a damaged tile."""

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Size
from qcnet.slides.reader import Slide

_FINEST_PX = 32  # each failed read reopens the slide, so damage is traced no closer than this


def read_around_damage(
    slide: Slide, box: Box, size: Size
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """`slide.read(box, size)` with damage painted white, and a mask of where that is."""
    width, height = size
    try:
        return slide.read(box, size), np.zeros((height, width), bool)
    except UnreadableRegionError:
        if max(size) <= _FINEST_PX:
            return np.full((height, width, 3), 255, np.uint8), np.ones((height, width), bool)
    if width >= height:
        half = width // 2
        cut = round(box.width * half / width)
        first = box._replace(width=cut), (half, height)
        second = box._replace(x=box.x + cut, width=box.width - cut), (width - half, height)
    else:
        half = height // 2
        cut = round(box.height * half / height)
        first = box._replace(height=cut), (width, half)
        second = box._replace(y=box.y + cut, height=box.height - cut), (width, height - half)
    rgb, damaged = zip(*(read_around_damage(slide, *each) for each in (first, second)), strict=True)
    axis = int(width >= height)
    return np.concatenate(rgb, axis), np.concatenate(damaged, axis)

"""Reading many small neighbouring windows, for the price of a few large ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import BLOCK_PATCHES, Box, Size
from qcnet.core.records import Status
from qcnet.imaging.resize import resize
from qcnet.slides.reader import BLOCK_PIXELS, Slide

_MOST_WASTE = 2  # pixels read for each that is wanted


def read_windows(
    slide: Slide, windows: Sequence[Box], size: Size
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Each window's `Status`, and `slide.read(window, size)`, which is white if unreadable.

    The windows must be of one size.
    """
    status = np.full(len(windows), Status.OK, np.uint8)
    pixels = np.empty((len(windows), size[1], size[0], 3), np.uint8)
    blocks = defaultdict(list)
    for index, (x, y, width, height) in enumerate(windows):
        blocks[x // (BLOCK_PATCHES * width), y // (BLOCK_PATCHES * height)].append(index)
    for indices in blocks.values():
        together = _read_together(slide, [windows[index] for index in indices], size)
        for place, index in enumerate(indices):
            try:
                pixels[index] = together[place] if together else slide.read(windows[index], size)
            except UnreadableRegionError:
                status[index], pixels[index] = Status.UNREADABLE, 255
    return status, pixels


def _read_together(slide: Slide, windows: list[Box], size: Size) -> list[NDArray[np.uint8]] | None:
    """Cut the windows out of one read, unless that is too large or wasteful, or meets damage.

    They are cut before they are resized, so that a window's texture does not depend on where in
    the block it lies.
    """
    width, height = windows[0].size
    level = slide.level(windows[0], size)
    scale = slide.downsamples[level]
    extent = max(1, round(width / scale)), max(1, round(height / scale))
    corners = np.rint(np.array(windows)[:, :2] / scale).astype(int)
    origin = corners.min(axis=0)
    left, top = origin.tolist()
    across, down = (corners.max(axis=0) - origin + extent).tolist()
    if across * down > min(BLOCK_PIXELS, _MOST_WASTE * len(windows) * extent[0] * extent[1]):
        return None
    try:
        block = slide.read_level(level, Box(left, top, across, down))
    except UnreadableRegionError:
        return None
    return [
        resize(block[y : y + extent[1], x : x + extent[0]], size)
        for x, y in (corners - origin).tolist()
    ]

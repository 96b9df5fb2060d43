"""From polygons to pixels. A pixel is marked when its centre lies inside, so areas are unbiased."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.nuclei import Outlines

_BLOCK_PX = 4096


def rasterise(polygons: Outlines, box: Box, size: Size) -> NDArray[np.bool_]:
    """Draw valid polygons within a box at `size`. Holes are kept, and overlaps do not cancel."""
    return Footprints.of(polygons, box, size).mask()


def draw_in_blocks(
    draw: Callable[[Box, Size], NDArray[np.bool_]], box: Box, size: Size, scale: float = 1
) -> NDArray[np.bool_]:
    """Draw a mask in parts that are small enough for memory, however large the box.

    Args:
        scale: How many level-0 pixels a side `draw` handles as one.
    """
    if box.width * box.height <= (_BLOCK_PX * scale) ** 2:
        return draw(box, size)
    across, down = (
        np.linspace(0, pixels, min(pixels, int(side / (_BLOCK_PX * scale)) + 1) + 1).astype(int)
        for pixels, side in zip(size, box.size, strict=True)
    )
    xs = np.rint(box.x + across * box.width / size[0]).astype(int).tolist()
    ys = np.rint(box.y + down * box.height / size[1]).astype(int).tolist()
    mask = np.empty(size[::-1], bool)
    for j, i in np.ndindex(len(ys) - 1, len(xs) - 1):
        part = mask[down[j] : down[j + 1], across[i] : across[i + 1]]
        block = Box(xs[i], ys[j], xs[i + 1] - xs[i], ys[j + 1] - ys[j])
        part[:] = draw(block, (part.shape[1], part.shape[0]))
    return mask

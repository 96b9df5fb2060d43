"""From polygons to pixels. A pixel is marked when its centre lies inside, so areas are unbiased."""

from collections.abc import Callable

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size

_BLOCK_PX = 4096


def rings_of(polygons: NDArray[np.object_]) -> NDArray[np.object_]:
    """A geometry for each ring. A polygon with only one stands for it, as making rings is slow."""
    plain = (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON) & (
        shapely.get_num_interior_rings(polygons) == 0
    )
    if plain.all():
        return polygons
    return np.r_[polygons[plain], shapely.get_rings(shapely.get_parts(polygons[~plain]))]


def rasterise(polygons: NDArray[np.object_], box: Box, size: Size) -> NDArray[np.bool_]:
    """Draw valid polygons within a box at `size`. Holes are kept, and overlaps do not cancel.

    Shells must run anticlockwise and holes clockwise, as `shapely.orient_polygons` leaves them.
    """
    width, height = size
    points, ring = shapely.get_coordinates(rings_of(polygons), return_index=True)
    # In these units pixel centres are whole numbers.
    x = (points[:, 0] - box.x) * (width / box.width) - 0.5
    y = (points[:, 1] - box.y) * (height / box.height) - 0.5

    # Find where each edge crosses each row of centres.
    next_row = np.ceil(y).clip(0, height).astype(np.intp)
    rise = np.diff(next_row) * (ring[1:] == ring[:-1])
    counts = np.abs(rise)
    edge = np.repeat(np.arange(len(counts)), counts)
    before = np.cumsum(counts) - counts
    row = (np.minimum(next_row[1:], next_row[:-1]) - before)[edge] + np.arange(len(edge))
    crossing = x[edge] + (row - y[edge]) * np.diff(x)[edge] / np.diff(y)[edge]
    place = row * width + np.ceil(crossing).clip(0, width).astype(np.intp)

    # Between crossings, the winding number counts the polygons that cover a run of pixels.
    events = np.sort(2 * place + (rise[edge] > 0))
    covered = np.r_[False, np.cumsum(2 * (events & 1) - 1) != 0]
    runs = np.diff(events >> 1, prepend=0, append=width * height)
    return np.repeat(covered, runs).reshape(height, width)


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

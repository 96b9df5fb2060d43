"""A slide's patches as a map of colours."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnet.core.geometry import Grid, Size
from qcnet.imaging.artefacts import CAUSES
from qcnet.imaging.overlay import colour

UNJUDGED = (200, 200, 200)
"""Tissue that could not be read, or that a candidate does not cover."""

EXCLUDED = (96, 96, 96)
"""Tissue that was labelled as fit for no class."""

_LONGEST_PX = 2048
_LARGEST_CELL_PX = 64


def patch_colours(
    choices: NDArray[np.integer], classes: int, uncertain: ArrayLike, rejected: ArrayLike = False
) -> NDArray[np.uint8]:
    """The (N, 3) colour of each patch: its class's, pale if uncertain and dark if rejected.

    Args:
        choices: Each patch's class. Below 0 is `UNJUDGED`, and from `classes` up `EXCLUDED`.
    """
    palette = np.array([UNJUDGED, *map(colour, range(classes)), EXCLUDED], np.float32)
    colours = palette[np.clip(choices, -1, classes) + 1]
    classed = (choices >= 0) & (choices < classes)
    dark = classed & np.asarray(rejected, bool)
    pale = classed & np.asarray(uncertain, bool) & ~dark
    colours[pale] += 0.6 * (255 - colours[pale])
    colours[dark] += 0.6 * (30 - colours[dark])
    return colours.round().astype(np.uint8)


def cause_colour(cause: str) -> tuple[int, int, int]:
    """Of tissue that is unusable for this reason. It is none of the first candidates' colours."""
    return colour(8 + CAUSES.index(cause)) if cause in CAUSES else EXCLUDED


def cell_side(grid: Grid) -> int:
    """How many pixels a side each patch gets in a heatmap of its natural size."""
    side = _LARGEST_CELL_PX
    while side > 1 and (side * max(grid.shape) > _LONGEST_PX or side > grid.patch_width):
        side //= 2
    return side


def heatmap(
    grid: Grid, corners: NDArray[np.int64], colours: NDArray[np.uint8], size: Size | None = None
) -> NDArray[np.uint8]:
    """Paint patches at the slide's own proportions, as RGBA. The rest is transparent white.

    Args:
        corners: (N, 2), each patch's top left level-0 x and y.
        colours: (N, 3).
        size: Of the picture of the whole slide, to match a thumbnail. By default each patch is
            `cell_side` pixels a side, and those clipped by the slide's edge are clipped here too.
    """
    cells = np.full((*grid.shape, 4), (255, 255, 255, 0), np.uint8)
    cells[grid.cells(corners)] = np.c_[colours, np.full(len(colours), 255)]
    side = cell_side(grid)
    across, down = size or (None, None)
    cells = cells.take(_cells(grid.width, grid.patch_width, side, across), axis=1)
    return cells.take(_cells(grid.height, grid.patch_height, side, down), axis=0)


def _cells(length: int, patch: int, side: int, pixels: int | None) -> NDArray[np.intp]:
    """Along one axis, the patch under each pixel."""
    if pixels is None:
        return np.arange(-(-length * side // patch)) // side
    return ((np.arange(pixels) + 0.5) * length / pixels // patch).astype(np.intp)

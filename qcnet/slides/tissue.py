"""How much of each patch of a slide is tissue."""

import math
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Grid
from qcnet.imaging.tissue import FAT_CELL_UM, TISSUE_MPP, tissue_mask
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage

MIN_TISSUE = 0.02
"""A patch with a greater share of tissue is in the study. It is low, so that edges count."""

_BLOCK_PX = 1024  # of the overview, which is never held whole


def tissue_shares(slide: Slide, grid: Grid) -> NDArray[np.float32]:
    """Each patch's share of tissue, from 0 to 1, in an array of `grid.shape`.

    Damaged areas count as tissue, so that they are reported and not passed over.
    """
    step = max(1.0, TISSUE_MPP / slide.mpp[0]), max(1.0, TISSUE_MPP / slide.mpp[1])
    across = max(1, int(_BLOCK_PX * step[0] / grid.patch_width))
    down = max(1, int(_BLOCK_PX * step[1] / grid.patch_height))
    shares = np.zeros(grid.shape, np.float32)
    for row, column in product(range(0, grid.shape[0], down), range(0, grid.shape[1], across)):
        block = Box(
            column * grid.patch_width,
            row * grid.patch_height,
            across * grid.patch_width,
            down * grid.patch_height,
        ).intersection(slide.box)
        if block and block.intersection(slide.bounds):
            shares[row : row + down, column : column + across] = _shares(slide, grid, block, step)
    return shares


def _shares(slide: Slide, grid: Grid, block: Box, step: tuple[float, float]) -> NDArray[np.float64]:
    """The shares of the patches in one block, which is read with its surroundings."""
    seen = block.grown(math.ceil(FAT_CELL_UM / min(slide.mpp))).intersection(slide.box) or block
    width, height = max(1, round(seen.width / step[0])), max(1, round(seen.height / step[1]))
    rgb, damaged = read_around_damage(slide, seen, (width, height))
    tissue = tissue_mask(rgb, max(TISSUE_MPP, *slide.mpp)) | damaged
    sums = np.asarray(cv2.integral(tissue.view(np.uint8)), np.int32)
    left, right = _spans(block.x - seen.x, block.width, grid.patch_width, width / seen.width)
    top, bottom = _spans(block.y - seen.y, block.height, grid.patch_height, height / seen.height)
    rows = sums[bottom] - sums[top]
    return (rows[:, right] - rows[:, left]) / np.outer(bottom - top, right - left)


def _spans(
    start: int, length: int, patch: int, scale: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each patch along one axis starts and stops in the overview. None is empty."""
    edges = np.append(np.arange(start, start + length, patch), start + length) * scale
    stops = np.maximum(1, np.rint(edges[1:])).astype(np.intp)
    starts = np.minimum(np.rint(edges[:-1]).astype(np.intp), stops - 1)
    # A coarse level smears a neighbour's tissue into the outermost pixels, so they do not count.
    rim = stops - starts >= 8
    return starts + rim, stops - rim

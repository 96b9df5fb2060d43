"""Tile classes from a class mask: an image whose values are positions in the list of classes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Grid
from qcnet.formats.labelimage import LabelImage
from qcnet.slides.masks import placement
from qcnet.slides.reader import Slide

UNANNOTATED = 255
"""The value of pixels whose class is not known."""


def tile_classes(path: Path, slide: Slide, grid: Grid, classes: int) -> NDArray[np.int16]:
    """The commonest class in each tile, in an array of `grid.shape`.

    It is -1 unless more than half of the tile is annotated. The mask may be an even reduction.
    """
    image = LabelImage(path, classes=True)
    frame, scale = placement(image, slide)
    (rows, columns), (width, height) = grid.shape, image.size
    lefts, rights = _spans(columns, grid.patch_width, frame.x, scale[0], width)
    tops, bottoms = _spans(rows, grid.patch_height, frame.y, scale[1], height)
    found = np.full(grid.shape, -1, np.int16)
    for row in np.flatnonzero(bottoms > tops):
        band = image.read(Box(0, int(tops[row]), width, int(bottoms[row] - tops[row])))
        sums = np.zeros((classes, width + 1), np.int64)
        for index, running in enumerate(sums):
            np.cumsum(np.count_nonzero(band == index, axis=0), out=running[1:])
        if sums[:, -1].sum() + np.count_nonzero(band == UNANNOTATED) < band.size:
            stray = np.setdiff1d(band, [*range(classes), UNANNOTATED])[0]
            raise SlideError(
                f"{path} holds the value {stray}, but there are {classes} classes. Number them "
                f"from 0 in the config's order, and use {UNANNOTATED} where the class is unknown."
            )
        counts = sums[:, rights] - sums[:, lefts]
        known = 2 * counts.sum(axis=0) > len(band) * (rights - lefts)
        found[row, known] = counts.argmax(axis=0)[known]
    return found


def _spans(
    tiles: int, tile_px: int, origin: int, scale: float, length: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each tile along one axis starts and stops in the mask.

    A tile smaller than a pixel gets the one under its centre.
    """
    edges = (np.arange(tiles + 1) * tile_px - origin) / scale
    centres = np.floor((edges[:-1] + edges[1:]) / 2)
    starts, stops = (
        np.minimum(np.rint(edges[:-1]), centres),
        np.maximum(np.rint(edges[1:]), centres + 1),
    )
    return starts.clip(0, length).astype(np.intp), stops.clip(0, length).astype(np.intp)

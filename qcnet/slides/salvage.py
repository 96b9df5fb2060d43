"""Reading what is left of a region that touches a damaged tile."""

import math
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Grid, Size
from qcnet.slides.reader import Slide


def read_around_damage(
    slide: Slide, box: Box, size: Size
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """`slide.read(box, size)` with damaged tiles painted white, and a mask of where they are."""
    with suppress(UnreadableRegionError):
        return slide.read(box, size), np.zeros(size[::-1], bool)
    marked = slide.resampled(partial(_tile_by_tile, slide), box, size)
    return np.ascontiguousarray(marked[..., :3]), marked[..., 3] > 0


def _tile_by_tile(slide: Slide, level: int, region: Box) -> NDArray[np.uint8]:
    """RGB and a fourth channel, which is 255 on damage, for a box in the level's own pixels."""
    scale = slide.downsamples[level]
    width, height = (math.ceil(side / scale) for side in slide.size)
    tiles = Grid(width, height, *slide.tile_sizes[level])
    marked = np.full((region.height, region.width, 4), (255, 255, 255, 0), np.uint8)
    for tile in tiles.touching(region):
        # On a level that is no whole fraction of the slide, a read strays into the next tile.
        for inner in [tile, tile.grown(-1)][: 1 if scale.is_integer() else 2]:
            with suppress(UnreadableRegionError):
                if part := inner.intersection(region):
                    marked[*part.slices(region), :3] = slide.read_level(level, part)
                    break
        else:
            marked[*(tile.intersection(region) or tile).slices(region), 3] = 255
    return marked

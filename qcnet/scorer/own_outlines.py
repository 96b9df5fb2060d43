"""The nuclei that a belief implies, twice as finely as its maps."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.geometries import Pair, PixelSets
from qcnet.nuclei.polygonise import PixelRuns
from qcnet.scorer.belief import CELL_PX, narrow_instances

_ZOOM = 2


def believed_pixels(maps: NDArray[np.uint8], step: Pair, corner: Pair = (0, 0)) -> PixelSets:
    """Decode the maps, less any glass around them.

    Args:
        step: Level-0 pixels to one of the maps'.
        corner: The maps', in their own pixels.
    """
    whole = Box(0, 0, maps.shape[1], maps.shape[0])
    marked = Box(*cv2.boundingRect(cv2.extractChannel(maps, 0))).grown(CELL_PX)
    box = marked.intersection(whole) or whole
    runs = PixelRuns.of(narrow_instances(np.ascontiguousarray(maps[box.slices(whole)]), _ZOOM))
    corner = _ZOOM * (corner[0] + box.x), _ZOOM * (corner[1] + box.y)
    return PixelSets.of(runs, runs.values, corner, (step[0] / _ZOOM, step[1] / _ZOOM))


def believed_footprints(maps: NDArray[np.uint8], size: Size) -> Footprints:
    """In a picture of this size that shows the same tissue as the maps."""
    return believed_pixels(maps, (1, 1)).footprints(Box(0, 0, maps.shape[1], maps.shape[0]), size)

"""The nuclei that a belief implies, as outlines."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.nuclei import Outlines
from qcnet.nuclei.polygonise import PixelRuns, Points
from qcnet.scorer.belief import CELL_PX, instances

_ZOOM = 2


def believed_outlines(maps: NDArray[np.uint8], place: Callable[[Points], Points]) -> Outlines:
    """Decode the maps, less any glass around them.

    Args:
        place: Moves (V, 2) points from the maps' own pixels to where they belong.
    """
    whole = Box(0, 0, maps.shape[1], maps.shape[0])
    marked = Box(*cv2.boundingRect(cv2.extractChannel(maps, 0))).grown(CELL_PX)
    box = marked.intersection(whole) or whole
    runs = PixelRuns.of(instances(np.ascontiguousarray(maps[box.slices(whole)]), _ZOOM))
    return runs.outlines(runs.values, lambda points: place(points / _ZOOM + box[:2]))


def believed_footprints(maps: NDArray[np.uint8], size: Size) -> Footprints:
    """In a picture of this size that shows the same tissue as the maps."""
    outlines = believed_outlines(maps, np.asarray)
    return Footprints.of(outlines, Box(0, 0, maps.shape[1], maps.shape[0]), size)

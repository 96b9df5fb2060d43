"""The nuclei that a belief implies, as outlines."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.nuclei import Outlines
from qcnet.nuclei.polygonise import polygonise
from qcnet.scorer.belief import instances

_ZOOM = 2


def believed_outlines(maps: NDArray[np.uint8]) -> Outlines:
    """In the maps' own pixels."""
    return shapely.transform(polygonise(instances(maps, _ZOOM)), lambda points: points / _ZOOM)


def believed_footprints(maps: NDArray[np.uint8], size: Size) -> Footprints:
    """In a picture of this size that shows the same tissue as the maps."""
    return Footprints.of(believed_outlines(maps), Box(0, 0, maps.shape[1], maps.shape[0]), size)

"""What every source of nuclei offers, whether a mask image, a polygon file or the segmenter."""

from itertools import product
from typing import Protocol, runtime_checkable

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Size
from qcnet.nuclei.nuclei import Nuclei

_SALVAGE_PX = 64


class Candidate(Protocol):
    """One segmentation of one slide. Threads may share it."""

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        """True on nuclei, resized to `size`. The box may overhang the slide."""

    def nuclei(self, box: Box) -> Nuclei:
        """Every nucleus that reaches into the box, whole, and the same through any box."""

    def processed(self, box: Box) -> bool:
        """Whether the segmenter was run over the box at all."""


@runtime_checkable
class Imported(Candidate, Protocol):
    """A candidate read from a file, which knows where its nuclei are without a search."""

    @property
    def notes(self) -> str:
        """What was repaired or left out on import, or nothing."""

    def landmarks(self, count: int) -> NDArray[np.float64]:
        """Up to `count` points (x, y) on nuclei, in a random but repeatable order."""


def readable_nuclei(candidate: Candidate, box: Box) -> tuple[Nuclei, bool]:
    """`candidate.nuclei(box)` less any on damaged tiles of its mask, and whether that is all."""
    try:
        return candidate.nuclei(box), True
    except UnreadableRegionError:
        if max(box.size) <= _SALVAGE_PX:
            return Nuclei.of(), False
    step = -(-max(box.size) // 2)
    corners = product(range(box.x, box.right, step), range(box.y, box.bottom, step))
    quarters = (box.intersection(Box(x, y, step, step)) or box for x, y in corners)
    found = Nuclei.joined([readable_nuclei(candidate, quarter)[0] for quarter in quarters])
    return found[np.unique(shapely.to_wkb(found.outlines), return_index=True)[1]], False

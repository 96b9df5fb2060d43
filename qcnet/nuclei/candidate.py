"""What every source of nuclei offers, whether a mask image, a polygon file or the segmenter."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from qcnet.core.geometry import Box, Size
    from qcnet.nuclei.nuclei import Nuclei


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

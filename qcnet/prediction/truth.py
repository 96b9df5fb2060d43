"""True figures, for slides that come with reference nuclei."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Grid
from qcnet.core.progress import say
from qcnet.nuclei.candidate import readable_nuclei
from qcnet.nuclei.metrics import Matching, Tally
from qcnet.nuclei.nuclei import Nuclei
from qcnet.prediction.decisions import Decisions
from qcnet.prediction.summary import RESULT
from qcnet.study.slide import OpenSources, TiledSlide
from qcnet.study.task import Flags

_MARGIN_PX = 128  # so that a nucleus on a block's border is whole, and so is its match


@dataclass(frozen=True)
class Reference:
    """Measures nuclei against a slide's truth. Like the estimates, it skips what is left out.

    Attributes:
        left_out: For each of the grid's patches.
    """

    grid: Grid
    left_out: Flags

    @classmethod
    def of(cls, slide: TiledSlide, decisions: Decisions) -> Self | None:
        """The result does not need the truth, so one that cannot be read costs only its figures."""
        try:
            if not decisions.task.candidates or slide.sources.open().truth is None:
                return None
        except SlideError as error:
            say(f"Slide {slide.id} has no true figures: {error}")
            return None
        left_out = np.zeros(slide.grid.shape, bool)
        left_out[slide.grid.cells(slide.corners[~decisions.usable])] = True
        return cls(slide.grid, left_out)

    def tallies(self, opened: OpenSources, box: Box, result: Nuclei) -> dict[str, Tally]:
        """Of each candidate and of the result, for the nuclei centred in a box."""
        assert opened.truth is not None
        around = box.grown(_MARGIN_PX).intersection(opened.slide.box) or box
        truth, _ = readable_nuclei(opened.truth, around)
        true = self._counted(truth.centres, box)
        tallies = {RESULT: Matching.within(result, truth, around).tally(true=true)}
        for name, candidate in zip(opened.entry.candidates, opened.candidates, strict=True):
            found, _ = readable_nuclei(candidate, around)
            matching = Matching.within(found, truth, around)
            tallies[name] = matching.tally(self._counted(found.centres, box), true)
        return tallies

    def _counted(self, centres: NDArray[np.float64], box: Box) -> Flags:
        inside = ((centres >= box.corners[:2]) & (centres < box.corners[2:])).all(axis=1)
        inside[inside] = ~self.left_out[self.grid.cells(centres[inside].astype(np.int64))]
        return inside

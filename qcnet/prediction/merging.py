"""The merged nuclei of a slide, written in blocks that workers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box, Grid, Size
from qcnet.formats.qupath_writer import write_features
from qcnet.imaging.overlay import colour
from qcnet.nuclei.candidate import Candidate
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.patchwise import merge_blocks, merged_nuclei
from qcnet.prediction.decisions import Decisions
from qcnet.study.slide import Sources

_SALVAGE_PX = 64
_LEAST_REACH_PX = 256  # a block is sent the choices well past those that merging consults


@dataclass(frozen=True)
class NucleiPart:
    """One block of a slide's merged nuclei.

    Attributes:
        choices: (N, 3): the x, y and candidate of the patches in and around the block.
    """

    sources: Sources
    grid: Grid
    choices: NDArray[np.int64]
    block: Box
    path: Path

    def write(self) -> int:
        """Write the nuclei as GeoJSON, each classed by its candidate, and count them."""
        opened, names = self.sources.open(), list(self.sources.entry.candidates)
        candidates = [_AroundDamage(each) for each in opened.candidates]
        choices = {(x, y): index for x, y, index in self.choices.tolist()}
        with write_features(self.path, opened.slide.bounds) as writer:
            for index, shapes in merged_nuclei(candidates, self.grid, choices, self.block):
                writer.nuclei(shapes, names[index], colour(index))
        return writer.count


def nuclei_parts(sources: Sources, decisions: Decisions, folder: Path) -> Iterator[NucleiPart]:
    """At least one part. Patches whose choice is not a candidate contribute no nuclei."""
    grid = decisions.grid
    choices = np.c_[decisions.corners, decisions.choice][decisions.classed]
    blocks = merge_blocks(grid, {(x, y): index for x, y, index in choices.tolist()})
    for number, block in enumerate(blocks or [grid.box(0, 0)]):
        around = block.grown(4 * max(grid.patch_width, grid.patch_height, _LEAST_REACH_PX))
        near = (choices[:, :2] >= around.corners[:2]) & (choices[:, :2] < around.corners[2:])
        draft = folder / f".{number}.partial.geojson"
        yield NucleiPart(sources, grid, choices[near.all(axis=1)], block, draft)


class _AroundDamage:
    """A candidate that gives what nuclei it can where a tile of its mask is damaged."""

    def __init__(self, candidate: Candidate):
        self._candidate = candidate

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return self._candidate.mask(box, size)

    def processed(self, box: Box) -> bool:
        return self._candidate.processed(box)

    def nuclei(self, box: Box) -> Nuclei:
        try:
            return self._candidate.nuclei(box)
        except UnreadableRegionError:
            if max(box.size) <= _SALVAGE_PX:
                return Nuclei.of()
        step = -(-max(box.size) // 2)
        corners = product(range(box.x, box.right, step), range(box.y, box.bottom, step))
        quarters = (box.intersection(Box(x, y, step, step)) or box for x, y in corners)
        found = Nuclei.joined([self.nuclei(quarter) for quarter in quarters])
        return found[np.unique(shapely.to_wkb(found.outlines), return_index=True)[1]]

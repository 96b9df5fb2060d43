"""One set of nuclei from several candidates, each taken whole from its patch's choice.

A nucleus belongs to the patch that holds its centre. Two candidates may disagree on where that
is, so where the choice changes:

1. Of two chosen nuclei that are versions of each other, the larger stays.
2. A nucleus that was displaced, or whose centre lies across the border, is replaced by the other
   candidate's versions of it, unless one of those would double a nucleus that stays.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Grid
from qcnet.nuclei.candidate import Candidate, readable_nuclei
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.versions import Contenders, settle, versions

_BLOCK_PX = 8192
_MIN_HALO_PX = 256
_UNLISTED = -1

Choices = Mapping[tuple[int, int], int]


def merge_by_patch(
    candidates: Sequence[Candidate], grid: Grid, choices: Choices, block: Box | None = None
) -> Iterator[tuple[int, Nuclei]]:
    """Yield batches of a candidate's index and the nuclei taken from it.

    Args:
        choices: The index of the candidate for each patch, by the patch's top left x and y.
            Patches that are not listed contribute nothing.
        block: Only this one of `merge_blocks`. Blocks are independent, so workers can share them.
    """
    for part in [block] if block else merge_blocks(grid, choices):
        kept = _Neighbourhood(candidates, grid, choices, part).merged()
        kept = kept.take(_centred_in(kept, part))
        for index in np.unique(kept.source).tolist():
            yield index, kept.nuclei[kept.source == index]


def merge_blocks(grid: Grid, choices: Choices) -> list[Box]:
    """Boxes of whole patches that between them hold every listed patch once, in reading order."""
    width, height = (
        side * max(1, _BLOCK_PX // side) for side in (grid.patch_width, grid.patch_height)
    )
    blocks = Grid(grid.width, grid.height, width, height)
    corners = {(y - y % height, x - x % width) for x, y in choices}
    return [blocks.box(x, y) for y, x in sorted(corners)]


class _Neighbourhood:
    """A block and the ring of patches around it, whose nuclei may contend with the block's."""

    def __init__(self, candidates: Sequence[Candidate], grid: Grid, choices: Choices, block: Box):
        self._candidates = candidates
        self._grid = grid
        halo = max(_MIN_HALO_PX, grid.patch_width, grid.patch_height)
        self._slide = Box(0, 0, grid.width, grid.height)
        area = block.grown(halo).intersection(self._slide) or block
        self._origin = grid.box(area.x, area.y)
        xs = range(self._origin.x, area.right, grid.patch_width)
        ys = range(self._origin.y, area.bottom, grid.patch_height)
        table = [choices.get((x, y), _UNLISTED) for y, x in product(ys, xs)]
        self._table = np.reshape(table, (len(ys), len(xs)))
        self._mixed = len(set(table) - {_UNLISTED}) > 1
        self._block = block

    def merged(self) -> Contenders:
        # Most stand-ins lie within this of their candidate's patches, and come in the same read.
        margin = max(16, self._grid.patch_width // 8) if self._mixed else 0
        claims, spares, read = [], [], []
        for index, area in self._areas():
            if box := area if self._mixed else area.intersection(self._block):
                found = self._read(index, box.grown(margin))
                claims.append(found.take(_centred_in(found, box)))
                spares.append(self._spare(found))
                read.append((index, box.grown(margin)))
        claimed = Contenders.joined(claims)
        if not self._mixed:
            return claimed
        stays, loser, winner = settle(claimed, np.zeros(len(claimed.shapes)))
        kept, spare = claimed.take(stays), Contenders.joined(spares).distinct()
        absent = Contenders.joined([claimed.take(loser), spare])
        helper = np.concatenate([claimed.source[winner], self._chosen(spare)])
        spare = Contenders.joined([spare, *self._beyond(absent, helper, read)]).distinct()
        _, stand_ins = versions(absent, spare, lambda i, j: helper[i] == spare.source[j])
        pool = Contenders.joined([kept, spare.take(np.unique(stand_ins))])
        stays, _, _ = settle(pool, np.arange(len(pool.shapes)) >= len(kept.shapes))
        return pool.take(stays)

    def _areas(self) -> Iterator[tuple[int, Box]]:
        """Cover the listed patches with few rectangles, each of one choice."""
        width, height = self._grid.patch_width, self._grid.patch_height
        growing: dict[tuple[int, int, int], Box] = {}
        lines: list[list[int]] = [*self._table.tolist(), []]
        for row, line in enumerate(lines):
            above, growing, x = growing, {}, self._origin.x
            for index, patches in groupby(line):
                length = len(list(patches)) * width
                if index != _UNLISTED:
                    fresh = Box(x, self._origin.y + row * height, length, 0)
                    box = above.pop((index, x, length), fresh)
                    growing[index, x, length] = box._replace(height=box.height + height)
                x += length
            yield from ((index, box) for (index, _, _), box in above.items())

    def _beyond(
        self, absent: Contenders, helper: NDArray[np.intp], read: list[tuple[int, Box]]
    ) -> Iterator[Contenders]:
        """Read on under the long clumps that run past what was read of their helper."""
        tree = shapely.STRtree([shapely.box(*box.corners) for _, box in read])
        inner, outer = tree.query(shapely.envelope(absent.shapes), "covered_by")
        covered = np.zeros(len(helper), bool)
        covered[inner[np.array([index for index, _ in read])[outer] == helper[inner]]] = True
        for index, shape in zip(helper[~covered], absent.shapes[~covered], strict=True):
            x, y, right, bottom = (int(each) for each in shape.bounds)
            yield self._spare(self._read(index, Box(x, y, right - x + 1, bottom - y + 1)))

    def _read(self, index: int, box: Box) -> Contenders:
        found, _ = readable_nuclei(self._candidates[index], box.intersection(self._slide) or box)
        return Contenders.of(found, index, self._slide)

    def _spare(self, nuclei: Contenders) -> Contenders:
        """Those whose patch chose another candidate."""
        chosen = self._chosen(nuclei)
        return nuclei.take((chosen != nuclei.source) & (chosen != _UNLISTED))

    def _chosen(self, nuclei: Contenders) -> NDArray[np.intp]:
        """The choice of each nucleus's patch."""
        steps = self._grid.patch_width, self._grid.patch_height
        cells = ((nuclei.centres - self._origin[:2]) // steps).astype(np.intp) + 1
        column, row = np.clip(cells, 0, np.array(self._table.shape[::-1]) + 1).T
        return np.pad(self._table, 1, constant_values=_UNLISTED)[row, column]


def _centred_in(nuclei: Contenders, box: Box) -> NDArray[np.bool_]:
    x, y = nuclei.centres.T
    return (x >= box.x) & (x < box.right) & (y >= box.y) & (y < box.bottom)

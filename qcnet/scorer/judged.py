"""A slide's verdicts, worked out a block of patches at a time and kept in the study's cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall_arrays
from qcnet.core.files import digest
from qcnet.core.geometry import BLOCK_PATCHES, Box, Grid
from qcnet.core.records import Status
from qcnet.nuclei.candidate import readable_nuclei
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Expected, Overlaps, Verdicts
from qcnet.scorer.belief import BELIEF_MPP
from qcnet.scorer.belief_tiles import TILE_PX, VERSION, BeliefTiles
from qcnet.scorer.evidence import FEATURES
from qcnet.scorer.own import REACH_PX, OwnCandidate
from qcnet.scorer.own_outlines import believed_pixels
from qcnet.scorer.picture import JudgedPicture
from qcnet.scorer.weights import Weights
from qcnet.study.slide import OpenSources, Sources, TiledSlide

_MARGIN_PX = 32
"""How much of the belief around a block is judged with it, so that its nuclei are seen whole."""

_COLUMNS = ("candidate", "centres", "areas_um2", "chances", "iou")
_EXPECTED = tuple(f"expected_{name}" for name in Expected._fields)
_OVERLAPS = tuple(f"overlap_{name}" for name in Overlaps._fields)


@dataclass(frozen=True)
class Block:
    """The patches in one level-0 box, and the nuclei whose centres lie there.

    Attributes:
        rows: Those of its nuclei among the slide's verdicts, once these are counted.
    """

    sources: Sources
    grid: Grid
    box: Box
    weights: Weights
    rows: slice = slice(0)

    @classmethod
    def holding(
        cls, sources: Sources, grid: Grid, weights: Weights, corners: NDArray[np.int64]
    ) -> list[Self]:
        """The blocks that hold the patches at these (N, 2) level-0 points, in reading order."""
        patch_um = grid.patch_width * sources.open().slide.mpp[0]
        count = int(np.clip(round(TILE_PX * BELIEF_MPP / patch_um), 1, BLOCK_PATCHES))
        blocks = replace(
            grid, patch_width=count * grid.patch_width, patch_height=count * grid.patch_height
        )
        cells = np.unique(np.column_stack(blocks.cells(corners)), axis=0).tolist()
        boxes = (blocks.box(x * blocks.patch_width, y * blocks.patch_height) for y, x in cells)
        return [cls(sources, grid, box, weights) for box in boxes]

    @property
    def path(self) -> Path:
        key = digest(VERSION, FEATURES, self.sources.key, self.grid, self.weights.key)
        return self.sources.cache / "verdicts" / key / f"{self.box.x}_{self.box.y}.msgpack"

    @property
    def windows(self) -> list[Box]:
        """What is seen of each of its patches, in reading order."""
        return [self.grid.window(*patch[:2]) for patch in self.grid.touching(self.box)]

    def tiles(self) -> BeliefTiles:
        slide, weights = self.sources.open().slide, self.weights
        return BeliefTiles(slide, self.sources.cache, weights.belief_key, weights.believe)

    def tiles_needed(self, tiles: BeliefTiles) -> list[Box]:
        return list(tiles.grid.touching(self._frame(tiles, REACH_PX)))

    def read(self, *names: str) -> list[NDArray[Any]]:
        """Some of its arrays, which are worked out if the cache lacks them."""
        return recall_arrays(self.path, self._judge, names)

    def nuclei(self) -> Nuclei:
        return Nuclei.from_bytes(self.read("nuclei")[0].tobytes())

    def _frame(self, tiles: BeliefTiles, margin: int) -> Box:
        """The block and a margin, in the belief's pixels. Windows at an edge move inward."""
        x, y, *_ = self.grid.window(*self.box[:2])
        seen = Box(x, y, self.box.right - x, self.box.bottom - y)
        return tiles.around(seen, margin) or tiles.box

    def _judge(self) -> Mapping[str, Any]:
        opened, tiles = self.sources.open(), self.tiles()
        frame, around = (self._frame(tiles, margin) for margin in (_MARGIN_PX, REACH_PX))
        box, view = tiles.level0(frame), tiles.read(around)
        pixels = believed_pixels(view.belief.maps, tiles.step, around[:2])
        believed, view = Nuclei.of(pixels.reaching(box)), view.within(frame, around)
        candidates, damaged = [], bool(view.damaged.any())
        for candidate in opened.candidates:
            same = isinstance(candidate, OwnCandidate) and candidate.tiles.key == tiles.key
            nuclei, whole = (believed, True) if same else readable_nuclei(candidate, box)
            candidates.append(nuclei)
            damaged |= not whole
        picture = JudgedPicture(
            self.weights.verdicts, view, box, believed, candidates, opened.slide.mpp
        )
        verdicts = picture.verdicts
        # One that overhangs the slide belongs to the nearest patch.
        centres = verdicts.centres.clip(0, np.subtract(opened.slide.size, 0.01))
        own, places = self.box.holds(centres), self.box.holds(verdicts.expected.centres)
        columns = replace(verdicts, centres=centres)
        return {
            "status": _statuses(opened, self.windows, damaged),
            "patches": picture.patches(self.windows),
            "nuclei": np.frombuffer(Nuclei.joined(candidates)[own].to_bytes(), np.uint8),
            "own": own,
            "features": picture.features[own].astype(np.float16),
            "keys": _keys(verdicts),
            **{name: getattr(columns, name)[own] for name in _COLUMNS},
            **dict(zip(_EXPECTED, (each[places] for each in verdicts.expected), strict=True)),
            **dict(zip(_OVERLAPS, verdicts.overlaps, strict=True)),
        }


@dataclass(frozen=True)
class JudgedBlocks:
    """The pretrained verdicts on a slide, from the cache.

    Attributes:
        points: (N, 2) level-0 points, whose blocks are the ones judged.
    """

    slide: TiledSlide
    weights: Weights
    points: NDArray[np.int64]

    @cached_property
    def blocks(self) -> list[Block]:
        slide, blocks, start = self.slide, [], 0
        for block in Block.holding(slide.sources, slide.grid, self.weights, self.points):
            count = len(block.read("candidate")[0])
            blocks.append(replace(block, rows=slice(start, start := start + count)))
        return blocks

    @cached_property
    def verdicts(self) -> Verdicts:
        if not self.blocks:
            return Verdicts.none(len(self.slide.entry.candidates))
        parts = [block.read(*_COLUMNS, *_EXPECTED) for block in self.blocks]
        candidate, centres, areas, chances, iou, *places = map(
            np.concatenate, zip(*parts, strict=True)
        )
        del parts
        return Verdicts(
            candidate, centres, areas, chances, iou, self._overlaps(), Expected(*places)
        )

    def _overlaps(self) -> Overlaps:
        """Each block also saw its neighbours' nuclei, which it knows only by their keys."""
        keys = np.concatenate([np.compress(*block.read("own", "keys")) for block in self.blocks])
        order = np.argsort(keys).astype(np.int32)
        inner, crossing = [], []
        for block in self.blocks:
            own, seen, first, second, iou, share = block.read("own", "keys", *_OVERLAPS)
            rows = np.full(len(own), -1, np.int32)
            if len(keys):
                found = order.take(np.searchsorted(keys, seen[~own], sorter=order), mode="clip")
                rows[~own] = np.where(keys[found] == seen[~own], found, -1)
            rows[own] = np.arange(block.rows.start, block.rows.stop)
            pairs = np.minimum(rows[first], rows[second]), np.maximum(rows[first], rows[second])
            within = own[first] & own[second]
            across = (own[first] != own[second]) & (pairs[0] >= 0)
            inner.append([each[within] for each in (*pairs, iou, share)])
            crossing.append([each[across] for each in (*pairs, iou, share)])
        twice = [np.concatenate(each) for each in zip(*crossing, strict=True)]
        once = np.unique(twice[0].astype(np.int64) << 32 | twice[1], return_index=True)[1]
        return Overlaps(
            *map(np.concatenate, zip(*inner, [each[once] for each in twice], strict=True))
        )


def _keys(verdicts: Verdicts) -> NDArray[np.uint64]:
    """A number for each nucleus that is the same in any block."""
    x, y = np.rint(verdicts.centres.T * 1024).astype(np.int64).view(np.uint64)
    key = np.zeros(len(verdicts), np.uint64)
    for part in (x, y, verdicts.areas_um2.view(np.uint32), verdicts.candidate):
        key = (key + part) * np.uint64(0x9E3779B97F4A7C15)
    return key


def _statuses(opened: OpenSources, windows: Sequence[Box], damaged: bool) -> NDArray[np.uint8]:
    if damaged:  # somewhere near, and only reading each patch tells which it spoils
        return opened.read(windows)[0]
    processed = [all(each.processed(window) for each in opened.candidates) for window in windows]
    return np.where(processed, Status.OK, Status.UNPROCESSED).astype(np.uint8)

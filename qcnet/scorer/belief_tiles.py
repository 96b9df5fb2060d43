"""The belief about a whole slide, formed a tile at a time and kept in the study's cache.

This is the scorer's one pass over the pixels. Candidates can be added or replaced without another.
Boxes here count the belief's own pixels, unless they are said to be level-0.
"""

import math
from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall
from qcnet.core.errors import SlideError
from qcnet.core.files import digest
from qcnet.core.geometry import Box, Grid
from qcnet.imaging.artefacts import CAUSES
from qcnet.imaging.resize import resize
from qcnet.imaging.tissue import TISSUE_MPP, tissue_mask
from qcnet.scorer.belief import BELIEF_MPP, CELL_PX, MARGIN_PX, Belief
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage

VERSION = 3
"""Part of every cache key. Raise it when the same weights would give other tiles."""

TILE_PX = 1024
COARSEST_MPP = 1.2

_PIECE_PX = 128  # a tile is stored in squares, so that a margin costs its neighbours little
_MAP_CHANNELS, _CELL_CHANNELS = 4, len(CAUSES) + 6
_NEARLY_WHOLE = 0.04  # a scale this near a whole number is taken for it, as that resizes faster


@dataclass(frozen=True)
class View:
    """A belief, and what else was seen of its cells.

    Attributes:
        colour: (rows, columns, 3), the mean RGB.
        damaged: (rows, columns), above zero where the slide could not be read.
    """

    belief: Belief
    colour: NDArray[np.uint8]
    damaged: NDArray[np.uint8]

    @classmethod
    def of(
        cls, rgb: NDArray[np.uint8], belief: Belief, damaged: NDArray[np.bool_] | None = None
    ) -> Self:
        size = belief.glass.shape[1], belief.glass.shape[0]
        harm = np.full_like(belief.glass, damaged is not None and damaged.any())
        return cls(belief, resize(rgb, size), harm)

    @classmethod
    def unpacked(cls, maps: NDArray[np.uint8], cells: NDArray[np.uint8]) -> Self:
        belief = Belief(maps, cells[..., :-6], 255 - cells[..., -6], cells[..., -5])
        return cls(belief, 255 - cells[..., -4:-1], cells[..., -1])

    def within(self, box: Box, whole: Box) -> Self:
        """The part in a box that starts on a cell, given the `whole` that this shows."""
        maps, cells = self.packed()
        maps = np.ascontiguousarray(maps[box.slices(whole)])
        return self.unpacked(maps, cells[cells_of(box).slices(cells_of(whole))])

    def packed(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The maps and the cells' fields, as two arrays that are zero on bare glass."""
        maps, artefacts, glass, novelty = vars(self.belief).values()
        return maps, np.dstack([artefacts, 255 - glass, novelty, 255 - self.colour, self.damaged])


class BeliefTiles:
    """Threads and processes may share the tiles. Each is formed when it is first needed.

    Args:
        key: Changes with the network behind `believe`.

    Attributes:
        step: Level-0 pixels to one of the belief's, across and down.
        box: The whole slide.
    """

    def __init__(
        self, slide: Slide, cache: Path, key: str, believe: Callable[[NDArray[np.uint8]], Belief]
    ):
        check_resolution(slide)
        self.slide, self.key, self._believe = slide, key, believe
        self.step = np.array([_step(axis) for axis in slide.mpp])
        self.box = Box(0, 0, *np.ceil(slide.size / self.step).astype(int).tolist())
        self.grid = Grid(*self.box.size, TILE_PX, TILE_PX)
        self._folder = cache / "belief" / digest(VERSION, key, slide.key, slide.mpp)

    def around(self, box: Box, margin: int) -> Box | None:
        """The whole cells, as far as the slide goes, within `margin` of a level-0 box."""
        corners = np.reshape(box.corners, (2, 2)) / self.step + [[-margin], [margin]]
        x, y = (CELL_PX * math.floor(each / CELL_PX) for each in corners[0])
        right, bottom = (CELL_PX * math.ceil(each / CELL_PX) for each in corners[1])
        return Box(x, y, right - x, bottom - y).intersection(self.box)

    def level0(self, box: Box) -> Box:
        x, y, right, bottom = np.rint(box.corners * np.tile(self.step, 2)).astype(int).tolist()
        return Box(x, y, max(1, right - x), max(1, bottom - y))

    def read(self, box: Box) -> View:
        """The tiles stitched together, in a box from `around`."""
        whole = _blank(box)
        for tile in self.grid.touching(box):
            recall(self.path(tile), partial(self._write, tile), partial(_load, tile, whole, box))
        return View.unpacked(*whole)

    def form(self, tile: Box) -> None:
        """Have a tile in the cache."""
        recall(self.path(tile), partial(self._write, tile), Path.stat)

    def path(self, tile: Box) -> Path:
        return self._folder / f"{tile.x}_{tile.y}.zst"

    def _write(self, tile: Box, path: Path) -> None:
        window = tile.grown(MARGIN_PX).intersection(self.box) or tile
        rgb, damaged = read_around_damage(self.slide, self.level0(window), window.size)
        maps, cells = _blank(tile)
        if seen := _tissue_within(rgb, damaged, window):
            rgb = rgb[seen.slices(window)]
            formed = View.of(rgb, self._believe(rgb), damaged).packed()
            _paste(formed[0], seen, maps, tile)
            _paste(formed[1], cells_of(seen), cells, cells_of(tile))
        parts = [cells, *(maps[piece.slices(tile)] for piece in _pieces(tile))]
        path.write_bytes(msgspec.msgpack.encode([zstd.compress(p.tobytes(), 1) for p in parts]))


def check_resolution(slide: Slide) -> None:
    """Refuse a scan so coarse that the scorer would miss most nuclei, and be confidently wrong."""
    if (mpp := max(slide.mpp)) > COARSEST_MPP:
        raise SlideError(
            f"{slide.path} has {mpp:.3g} µm/px, and the scorer needs {COARSEST_MPP} or finer. "
            "Check its mpp, or use a scan at higher magnification."
        )


def _step(mpp: float) -> float:
    step = BELIEF_MPP / mpp
    return round(step) if abs(step - round(step)) < _NEARLY_WHOLE * step else step


def _tissue_within(rgb: NDArray[np.uint8], damaged: NDArray[np.bool_], window: Box) -> Box | None:
    """The whole cells that bound a window's tissue, with the margin that the network needs."""
    coarser = round(TISSUE_MPP / BELIEF_MPP)
    overview = resize(rgb, (-(-window.width // coarser), -(-window.height // coarser)))
    ys, xs = np.nonzero(tissue_mask(overview) | damaged.any())
    if not len(xs):
        return None
    x, y, right, bottom = (
        int(each) * coarser // CELL_PX * CELL_PX
        for each in (xs.min(), ys.min(), xs.max(), ys.max())
    )
    bounds = Box(window.x + x, window.y + y, right - x + CELL_PX, bottom - y + CELL_PX)
    return bounds.grown(2 * MARGIN_PX).intersection(window)


def cells_of(box: Box) -> Box:
    """A box that starts on a cell, counted in cells."""
    return Box(*(-(-each // CELL_PX) for each in box))


def _blank(box: Box) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    return (
        np.zeros((box.height, box.width, _MAP_CHANNELS), np.uint8),
        np.zeros((*cells_of(box).size[::-1], _CELL_CHANNELS), np.uint8),
    )


def _paste(source: NDArray[np.uint8], held: Box, target: NDArray[np.uint8], box: Box) -> None:
    if shared := held.intersection(box):
        target[shared.slices(box)] = source[shared.slices(held)]


def _pieces(tile: Box) -> list[Box]:
    return list(Grid(tile.right, tile.bottom, _PIECE_PX, _PIECE_PX).touching(tile))


def _load(tile: Box, targets: tuple[NDArray[np.uint8], ...], box: Box, path: Path) -> None:
    """Paste what a tile's file holds of a box."""

    def unpacked(part: memoryview, *shape: int) -> NDArray[np.uint8]:
        return np.frombuffer(zstd.decompress(part), np.uint8).reshape(shape)

    try:
        fields, *parts = msgspec.msgpack.decode(path.read_bytes(), type=list[memoryview])
        cells = unpacked(fields, *cells_of(tile).size[::-1], _CELL_CHANNELS)
        _paste(cells, cells_of(tile), targets[1], cells_of(box))
        for piece, part in zip(_pieces(tile), parts, strict=True):
            if piece.intersection(box):
                _paste(unpacked(part, *piece.size[::-1], _MAP_CHANNELS), piece, targets[0], box)
    except (zstd.ZstdError, msgspec.DecodeError) as error:
        raise ValueError(f"{path} is cut short.") from error

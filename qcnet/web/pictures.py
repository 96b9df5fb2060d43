"""Tissue, outlines and maps as the bytes that the page draws."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Box, Size
from qcnet.imaging.overlay import colour
from qcnet.imaging.resize import resize
from qcnet.nuclei.footprints import Footprints, owned_rings
from qcnet.nuclei.metrics import is_missed
from qcnet.nuclei.nuclei import Nuclei, Outlines
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage
from qcnet.study.slide import TiledSlide

type Groups = Sequence[Outlines]
"""Lines to draw, as an array of geometry for each colour."""

TILE_PX = 512
BLOCK_MICRONS = 128
"""Outlines are sent in squares of about this side."""

NO_TISSUE, NO_VALUE = 255, 254
"""In a map of bytes for each patch."""

_AGREEING_IOU = 0.7
_CROSS_MICRONS = 1.2 * np.array([(-1, -1), (1, 1), (0, 0), (1, -1), (-1, 1)])


def tissue(slide: Slide, box: Box, longest_px: int) -> NDArray[np.uint8]:
    """A box, shrunk if it is larger than `longest_px` either way. Damaged tiles are left white."""
    return read_around_damage(slide, box, _fitted(box, longest_px))[0]


def tile(slide: Slide, halvings: int, column: int, row: int) -> NDArray[np.uint8]:
    """One tile of the slide, shrunk by exactly a power of two so that overlays stay on it."""
    require(0 <= halvings <= (max(slide.size) // TILE_PX).bit_length(), "There is no such level.")
    scale = 1 << halvings
    box = _square(slide, column, row, TILE_PX * scale)
    width, height = -(-box.width // scale), -(-box.height // scale)
    return tissue(slide, Box(box.x, box.y, width * scale, height * scale), max(width, height))


def outlined(slide: Slide, box: Box, side: int, drawn: Mapping[int, Nuclei]) -> NDArray[np.uint8]:
    """A box as a square picture, with some candidates' nuclei, each in its colour."""
    rgb = resize(tissue(slide, box, side), (side, side)).copy()
    for candidate, nuclei in drawn.items():
        lines = (shapely.get_coordinates(ring) - box[:2] for ring in rings(nuclei.outlines))
        sixteenths = [(16 * side * line / box.size - 8).astype(np.int32) for line in lines]
        cv2.polylines(rgb, sixteenths, True, colour(candidate), 2, cv2.LINE_AA, shift=4)
    return rgb


def block_side(slide: TiledSlide) -> int:
    """The level-0 side of a block of outlines."""
    return 1 << max(0, round(np.log2(BLOCK_MICRONS / max(slide.mpp))))


def block(slide: TiledSlide, column: int, row: int) -> Box:
    return _square(slide.sources.open().slide, column, row, block_side(slide))


def rings(outlines: Outlines) -> Outlines:
    return owned_rings(outlines)[0]


def crosses(centres: NDArray[np.float64], slide: TiledSlide) -> Outlines:
    return np.asarray(shapely.linestrings(centres[:, None] + _CROSS_MICRONS / slide.mpp), object)


def differences(panels: Sequence[Nuclei], box: Box, slide: TiledSlide) -> list[Groups]:
    """For each panel: the nuclei that all agree on, its others, and those it has nothing for."""
    every, size = Nuclei.joined(panels), _fitted(box, 1024)
    panel = np.repeat(np.arange(len(panels)), [len(each) for each in panels])
    footprints = Footprints.of(every.outlines, box, size)
    (first, second, pixels), areas = footprints.shared(), footprints.areas
    iou = pixels / (areas[first] + areas[second] - pixels)
    best, covered = np.zeros((2, len(every), len(panels)))
    for own, other in ((first, second), (second, first)):
        np.maximum.at(best, (own, panel[other]), iou)
        np.add.at(covered, (own, panel[other]), pixels)
    best[np.arange(len(every)), panel] = len(panels) > 1
    agreed = (best > _AGREEING_IOU).all(axis=1)
    return [
        [
            rings(every.outlines[(panel == own) & agreed]),
            rings(every.outlines[(panel == own) & ~agreed]),
            crosses(every[(panel != own) & is_missed(covered[:, own], areas)].centres, slide),
        ]
        for own in range(len(panels))
    ]


def packed(groups: Groups, box: Box) -> bytes:
    """Lines as little-endian float32, with points counted from the corner of a box.

    First comes the number of groups. Then for each: its number of lines, each line's number of
    points, and every point's x and y.
    """
    parts: list[NDArray[np.number]] = [np.array([len(groups)])]
    for lines in groups:
        points = shapely.get_coordinates(lines) - (box.x, box.y)
        parts += [np.array([len(lines)]), shapely.get_num_coordinates(lines), points.ravel()]
    return np.concatenate(parts, dtype="<f4").tobytes()


def on_grid(slide: TiledSlide, values: NDArray[np.number]) -> bytes:
    """Each patch's bytes in its cell of the grid, row by row. Below 0 or NaN is `NO_VALUE`."""
    cells = np.full((*slide.grid.shape, *values.shape[1:]), NO_TISSUE, np.uint8)
    cells[slide.grid.cells(slide.corners)] = np.where(values >= 0, values, NO_VALUE)
    return cells.tobytes()


def _fitted(box: Box, longest_px: int) -> Size:
    scale = max(1.0, max(box.size) / longest_px)
    return max(1, round(box.width / scale)), max(1, round(box.height / scale))


def _square(slide: Slide, column: int, row: int, side: int) -> Box:
    box = Box(column * side, row * side, side, side).intersection(slide.box)
    require(box, "That square lies outside the slide.")
    assert box is not None
    return box

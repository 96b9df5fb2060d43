"""Tissue, outlines and maps as the bytes that the page draws."""

from collections.abc import Iterable

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Box, Size
from qcnet.imaging import overlay
from qcnet.nuclei.candidate import Candidate
from qcnet.nuclei.raster import rings_of
from qcnet.prediction.decisions import Decisions
from qcnet.slides.reader import Slide
from qcnet.study.manifest_labels import UNLABELLED, Codes
from qcnet.study.slide import TiledSlide

TILE_PX = 512
BLOCK_MICRONS = 128
"""Outlines are sent in squares of about this side."""

NO_TISSUE, NO_VALUE = 255, 254
"""In a map of one byte for each patch."""

_SURROUND = 0.1
"""A question shows this share of a patch's side around it."""


def jpeg(rgb: NDArray[np.uint8]) -> bytes:
    return overlay.jpeg(rgb, quality=88)


def tile(slide: Slide, halvings: int, column: int, row: int) -> NDArray[np.uint8]:
    """One tile of the slide, shrunk by exactly a power of two so that overlays stay on it."""
    require(0 <= halvings <= (max(slide.size) // TILE_PX).bit_length(), "There is no such level.")
    scale = 1 << halvings
    box = _square(slide, column, row, TILE_PX * scale)
    size: Size = -(-box.width // scale), -(-box.height // scale)
    return slide.read(Box(box.x, box.y, size[0] * scale, size[1] * scale), size)


def block_side(slide: TiledSlide) -> int:
    """The level-0 side of a block of outlines."""
    return 1 << max(0, round(np.log2(BLOCK_MICRONS / max(slide.mpp))))


def block(slide: TiledSlide, column: int, row: int) -> Box:
    return _square(slide.sources.open().slide, column, row, block_side(slide))


def surroundings(window: Box) -> Box:
    return window.grown(round(_SURROUND * window.width))


def outlines(candidates: Iterable[Candidate], box: Box) -> bytes:
    """The nuclei that reach into a box, as little-endian float32.

    For each candidate: its number of rings, each ring's number of points, and then every point's
    x and y, counted from the box's corner.
    """
    parts: list[NDArray[np.number]] = [np.empty(0)]
    for candidate in candidates:
        rings = rings_of(candidate.nuclei(box).outlines)
        points = shapely.get_coordinates(rings) - (box.x, box.y)
        parts += [np.array([len(rings)]), shapely.get_num_coordinates(rings), points.ravel()]
    return np.concatenate(parts, dtype="<f4").tobytes()


def label_map(slide: TiledSlide, labels: Codes) -> bytes:
    """A byte for each cell of the grid, row by row: its label's position in the study's answers."""
    return _on_grid(slide, np.where(labels == UNLABELLED, NO_VALUE, labels), NO_TISSUE)


def score_map(slide: TiledSlide, decisions: Decisions, uncertain_above: float) -> bytes:
    """Six bytes for each cell of the grid, row by row.

    They are its red, green and blue in the heatmap, the model's choice, and that choice's
    probability and estimated quality in percent.
    """
    quality = np.full(len(slide), np.nan) if decisions.quality is None else decisions.quality
    shares = np.c_[decisions.probabilities.max(axis=1), quality]
    percents = np.nan_to_num(np.round(100 * shares.clip(0, 1)), nan=NO_VALUE)
    choice = np.where(decisions.classed, decisions.choice, NO_VALUE)
    return _on_grid(slide, np.c_[decisions.colours(uncertain_above), choice, percents], NO_TISSUE)


def _on_grid(slide: TiledSlide, values: NDArray[np.number], blank: int) -> bytes:
    grid = slide.grid
    cells = np.full((*grid.shape, *values.shape[1:]), blank, np.uint8)
    cells[grid.cells(slide.corners)] = values
    return cells.tobytes()


def _square(slide: Slide, column: int, row: int, side: int) -> Box:
    box = Box(column * side, row * side, side, side).intersection(slide.box)
    require(box, "That square lies outside the slide.")
    assert box is not None
    return box

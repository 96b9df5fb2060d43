"""Decisions as files: the table of patches, patch GeoJSON for QuPath, and heatmaps."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from qcnet.core.files import atomic
from qcnet.core.geometry import Box
from qcnet.core.records import Status
from qcnet.formats.pyramid import write_pyramid
from qcnet.formats.qupath_writer import write_features
from qcnet.formats.table import write_table
from qcnet.imaging.heatmap import cell_side, heatmap, patch_colours
from qcnet.prediction.decisions import LABEL, NOTHING, SOURCES, Decisions
from qcnet.slides.class_mask import UNANNOTATED

_COLUMNS = ("slide", "x", "y", "width", "height", "status", "choice", "uncertainty", "source")
_STATUSES = [status.name.lower() for status in Status]


def write_patch_table(
    path: Path, scores: Sequence[str], slides: Iterable[tuple[str, Decisions]]
) -> None:
    """Write a row for every patch, slide by slide and in reading order.

    Args:
        scores: The names of the columns of `Decisions.scores` to write.
        slides: Each slide's id and decisions. One is held at a time.
    """
    rows = (row for slide, decisions in slides for row in _rows(slide, decisions, scores))
    write_table(path, [*_COLUMNS, *scores, "label"], rows)


def write_patch_features(path: Path, decisions: Decisions, bounds: Box) -> None:
    """Write each patch as a QuPath tile, classed by its choice or else by its status."""
    names = ["uncertainty", *decisions.scores]
    numbers = np.column_stack([decisions.uncertainty, *decisions.scores.values()])
    numbers = numbers.astype(float).round(4)
    # QuPath keeps one colour for each class, so uncertainty shows only as a measurement.
    colours = patch_colours(decisions.choice, len(decisions.classes), uncertain=False)
    with write_features(path, bounds) as writer:
        for index in _reading_order(decisions):
            choice = decisions.choice[index]
            name = decisions.answers[choice] if choice >= 0 else _STATUSES[decisions.status[index]]
            measurements = dict(zip(names, numbers[index].tolist(), strict=True))
            measurements["labelled"] = decisions.source[index] == LABEL
            box = decisions.grid.box(*decisions.corners[index].tolist())
            writer.tile(box, name, colours[index].tolist(), measurements)


def write_heatmaps(
    stem: Path, decisions: Decisions, mpp: tuple[float, float], uncertain_above: float
) -> None:
    """Write `stem.png`, and `stem.tif` as a pyramid that records its resolution.

    Args:
        mpp: The slide's.
    """
    grid = decisions.grid
    pixels = heatmap(grid, decisions.corners, decisions.colours(uncertain_above))
    with atomic(stem.with_suffix(".png")) as draft:
        Image.fromarray(pixels).save(draft, compress_level=3)
    side = cell_side(grid)
    scale = mpp[0] * grid.patch_width / side, mpp[1] * grid.patch_height / side
    write_pyramid(stem.with_suffix(".tif"), pixels, scale)


def write_class_map(path: Path, decisions: Decisions) -> None:
    """Write a class mask with one pixel for each tile."""
    grid, classed = decisions.grid, decisions.classed
    cells = np.full(grid.shape, UNANNOTATED, np.uint8)
    cells[grid.cells(decisions.corners[classed])] = decisions.choice[classed]
    with atomic(path) as draft:
        Image.fromarray(cells).save(draft)


def _reading_order(decisions: Decisions) -> list[int]:
    return np.lexsort(decisions.corners.T).tolist()


def _rows(slide: str, decisions: Decisions, scores: Sequence[str]) -> Iterator[list[object]]:
    answers = [*decisions.answers, ""]  # `NOTHING` picks the last
    numbers = np.column_stack([decisions.uncertainty, *(decisions.scores[each] for each in scores)])
    columns = decisions.corners, decisions.status, decisions.choice, decisions.source
    order = _reading_order(decisions)
    for corner, status, choice, source, label, (uncertainty, *rest) in zip(
        *(column[order].tolist() for column in (*columns, decisions.label, numbers)), strict=True
    ):
        yield [
            slide,
            *decisions.grid.box(*corner),
            _STATUSES[status],
            answers[choice],
            uncertainty,
            "" if choice == NOTHING else SOURCES[source],
            *rest,
            answers[label],
        ]

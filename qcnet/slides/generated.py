"""Cohorts of drawn slides with reference nuclei, for the demo and for tests."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.errors import require
from qcnet.core.files import atomic
from qcnet.core.geometry import Size
from qcnet.core.parallel import parallel_map
from qcnet.formats.pyramid import write_pyramid
from qcnet.formats.table import write_table
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.instance_faults import (
    Labels,
    with_bad_outlines,
    with_merged,
    with_missed,
    with_split,
    with_spurious,
)

_JPEG_QUALITY = 92
_MOST_LABELS = 2**16 - 1
_OUT_OF_FOCUS, _BLUR_UM = {5: 0.25, 6: 0.75}, 3


def generate_cohort(
    folder: Path,
    slides: int = 6,
    size: Size = (2048, 1536),
    mpp: float = 0.5,
    seed: int = 0,
    workers: int | None = None,
    flawed: bool = False,
) -> Path:
    """Write one slide for each patient, with its nuclei as a 16-bit label image.

    A slide depends on the seed and its own number alone, not on the cohort's size.

    Args:
        flawed: Add three candidates that miss, merge and split nuclei as learned segmenters do.
            Part of the fifth slide is then out of focus, and most of the sixth.

    Returns:
        The manifest, whose columns are `slide`, `patient`, `truth` and any candidates.
    """
    require(slides > 0 and min(size) > 0 and mpp > 0, "slides, size and mpp must be positive.")
    write = partial(_write_slide, folder, size, mpp, seed, flawed)
    rows = list(parallel_map(write, range(1, slides + 1), "Drawing slides", workers, threads=True))
    write_table(folder / "manifest.csv", list(rows[0]), (row.values() for row in rows))
    return folder / "manifest.csv"


def _write_slide(
    folder: Path, size: Size, mpp: float, seed: int, flawed: bool, number: int
) -> dict[str, str]:
    rgb, labels = draw_tissue(size, mpp, rng := np.random.default_rng([seed, number]))
    masks = {"truth": labels}
    if flawed:
        masks |= {f"candidate:{name}": each for name, each in _candidates(rgb, labels, mpp, rng)}
        if width := round(size[0] * _OUT_OF_FOCUS.get(number, 0)):
            rgb[:, :width] = cv2.GaussianBlur(rgb[:, :width], (0, 0), _BLUR_UM / mpp)
    row = {"slide": f"slides/case_{number:02}.tif", "patient": f"patient_{number:02}"}
    write_pyramid(folder / row["slide"], rgb, mpp, _JPEG_QUALITY)
    for column, mask in masks.items():
        if mask.max() > _MOST_LABELS:  # nuclei that share a label are almost never adjacent
            mask = np.where(mask > 0, mask % _MOST_LABELS + 1, 0)
        row[column] = f"{column.removeprefix('candidate:')}/case_{number:02}.png"
        with atomic(folder / row[column]) as draft:
            Image.fromarray(mask.astype(np.uint16)).save(draft, compress_level=1)
    return row


def _candidates(
    rgb: NDArray[np.uint8], labels: Labels, mpp: float, rng: np.random.Generator
) -> Iterator[tuple[str, Labels]]:
    """Each is weak on its own kind of nucleus, so which is best depends on the tissue."""
    areas = np.maximum(np.bincount(labels.ravel()), 1)
    pallor = np.bincount(labels.ravel(), rgb[..., 0].ravel()) / areas
    pale = (pallor > np.median(pallor))[labels]
    large = (areas > np.median(areas))[labels]

    def where(chosen: NDArray[np.bool_], spoilt: Labels) -> Labels:
        return np.where(chosen & (spoilt > 0), spoilt + labels.max(), labels * ~chosen)

    found = {
        "misser": where(pale, with_missed(labels, mpp, 0.7, rng)),
        "merger": with_merged(labels, mpp, 0.7, rng, gap_um=2.5),
        "splitter": with_spurious(where(large, with_split(labels, mpp, 0.5, rng)), mpp, 0.05, rng),
    }
    return ((name, with_bad_outlines(each, mpp, 0.1, rng)) for name, each in found.items())

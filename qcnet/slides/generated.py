"""Cohorts of drawn slides with reference nuclei, for the demo and for tests."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from qcnet.core.errors import require
from qcnet.core.files import atomic, write_text
from qcnet.core.geometry import Size
from qcnet.core.parallel import parallel_map
from qcnet.formats.pyramid import write_pyramid
from qcnet.imaging.synthetic import draw_tissue

_JPEG_QUALITY = 92
_MOST_LABELS = 2**16 - 1


def generate_cohort(
    folder: Path,
    slides: int = 6,
    size: Size = (2048, 1536),
    mpp: float = 0.5,
    seed: int = 0,
    workers: int | None = None,
) -> Path:
    """Write one slide for each patient, with its nuclei as a 16-bit label image.

    A slide depends on the seed and its own number alone, not on the cohort's size.

    Returns:
        The manifest, whose columns are `slide`, `patient` and `truth`.
    """
    require(slides > 0 and min(size) > 0 and mpp > 0, "slides, size and mpp must be positive.")
    write = partial(_write_slide, folder, size, mpp, seed)
    rows = parallel_map(write, range(1, slides + 1), "Drawing slides", workers, threads=True)
    manifest = folder / "manifest.csv"
    write_text(manifest, "\n".join(["slide,patient,truth", *rows, ""]))
    return manifest


def _write_slide(folder: Path, size: Size, mpp: float, seed: int, number: int) -> str:
    rgb, labels = draw_tissue(size, mpp, np.random.default_rng([seed, number]))
    if labels.max() > _MOST_LABELS:  # Reused labels fall on nuclei that are almost never adjacent.
        labels = np.where(labels > 0, labels % _MOST_LABELS + 1, 0)
    slide, truth = f"slides/case_{number:02}.tif", f"truth/case_{number:02}.png"
    write_pyramid(folder / slide, rgb, mpp, _JPEG_QUALITY)
    with atomic(folder / truth) as draft:
        Image.fromarray(labels.astype(np.uint16)).save(draft, compress_level=1)
    return f"{slide},patient_{number:02},{truth}"

"""Each tile's true class, for simulated users and for scoring."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall_array
from qcnet.core.errors import SlideError
from qcnet.core.files import digest
from qcnet.core.progress import track
from qcnet.formats.names import mask_format
from qcnet.slides.class_mask import tile_classes
from qcnet.study.slide import TiledSlide
from qcnet.study.standing import UNLABELLED, Codes, drawn_labels, standing
from qcnet.study.study import Study


def class_truth(study: Study) -> Codes:
    """Each row's class, from its slide's `truth`: a class mask, or regions named by class.

    A slide without one keeps the labels it has, from the manifest or from a person.
    """
    codes = standing(study).codes.copy()
    for slide in track(study.slides, "Reading the truth"):
        if (path := slide.entry.truth) is None:
            continue
        try:
            if not path.exists():
                raise SlideError(f"{path} does not exist. Check its path in the manifest.")
            read = _from_mask if mask_format(path) else drawn_labels
            codes[study.rows(slide.id)] = read(study, slide, path)
        except SlideError as error:
            codes[study.rows(slide.id)] = UNLABELLED
            study.fail(slide.id, str(error))
    return codes


def _from_mask(study: Study, slide: TiledSlide, path: Path) -> NDArray[np.int16]:
    sources, grid, classes = slide.sources, slide.grid, len(study.classes)
    codes = recall_array(
        sources.cache / "classes" / f"{digest(sources.key, sources.truth_key, grid, classes)}.npy",
        lambda: tile_classes(path, sources.open().slide, grid, classes),
    )
    return codes[grid.cells(slide.corners)]

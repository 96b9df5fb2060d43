"""Labels that come with the manifest: one for a whole image, or drawn as regions.

They are read afresh each time rather than copied into the label store, so editing the manifest
or a region file changes them.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import QcnetError, SlideError
from qcnet.core.progress import say
from qcnet.slides.regions import region_labels
from qcnet.study.labels import LabelStore
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

UNLABELLED = -1

Codes = NDArray[np.int16]
"""For each row, its label's position in `Study.answers`, or `UNLABELLED`."""


def given_labels(study: Study) -> Codes:
    """The manifest's labels. Where an image has both, its regions win."""
    codes = np.full(len(study), UNLABELLED, np.int16)
    known = {name.casefold(): code for code, name in enumerate(study.answers)}
    for slide in study.slides:
        entry, rows = slide.entry, study.rows(slide.id)
        if entry.label is not None:
            if entry.label.casefold() not in known:
                raise QcnetError(
                    f"{entry.path} has the label '{entry.label}' in the manifest. "
                    f"Use one of: {', '.join(study.answers)}."
                )
            codes[rows] = known[entry.label.casefold()]
        if entry.regions is None:
            continue
        try:
            drawn = drawn_labels(study, slide, entry.regions)
        except SlideError as error:
            study.fail(slide.id, str(error))
            continue
        codes[rows] = np.where(drawn == UNLABELLED, codes[rows], drawn)
    return codes


def drawn_labels(study: Study, slide: TiledSlide, path: Path) -> Codes:
    """The labels that a file of regions gives to one slide's patches."""
    reader, field = slide.sources.open().slide, study.settings.region_field
    regions = region_labels(path, reader, slide.grid, study.answers, field)
    if regions.unmatched:
        names = ", ".join(f"'{name}' ({count})" for name, count in regions.unmatched.items())
        say(f"{path}: regions named {names} match none of: {', '.join(study.answers)}.")
    codes = np.full(len(slide), UNLABELLED, np.int16)
    for (x, y), label in regions.labels.items():
        if (index := slide.index(x, y)) is not None:
            codes[index] = study.answers.index(label)
    return codes


def current_labels(study: Study, given: Codes, store: LabelStore) -> Codes:
    """The manifest's labels, overridden by the answers that stand in a store."""
    codes = given.copy()
    known = {name: code for code, name in enumerate(study.answers)}
    for patch, answer in store.latest().items():
        if (row := study.row(patch)) is None:
            continue
        if answer.label not in known:
            kind = study.task.noun
            raise QcnetError(
                f"{store.path} has labels for '{answer.label}', which is not among the {kind} "
                f"({', '.join(study.classes)}). Add it back, or use another --out."
            )
        codes[row] = known[answer.label]
    return codes

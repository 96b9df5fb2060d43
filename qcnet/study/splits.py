"""Splits of a study. None ever divides a patient."""

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import QcnetError, require
from qcnet.study.study import Study


def patients(study: Study) -> NDArray[np.intp]:
    """A number for each row's patient. A slide with none named is its own."""
    names = [
        f"patient {slide.entry.patient.casefold()}" if slide.entry.patient else f"slide {slide.id}"
        for slide in study.slides
    ]
    return np.unique(names, return_inverse=True)[1][study.slide_of]


def manifest_split(study: Study) -> NDArray[np.bool_]:
    """The rows of every patient whom the manifest's `split` column holds out."""
    patient = patients(study)
    split = np.array([slide.entry.split or "" for slide in study.slides])[study.slide_of]
    test = np.isin(patient, patient[split == "test"])
    if (crossing := test & (split == "train")).any():
        entry = study.slides[study.slide_of[crossing.argmax()]].entry
        raise QcnetError(
            f"Patient '{entry.patient}' ({entry.path}) is in both the train and the test split. "
            "Put all of a patient's slides in one."
        )
    return test


def patient_split(
    study: Study, among: NDArray[np.bool_], seed: int, folds: int
) -> NDArray[np.bool_]:
    """The manifest's test split if it has one, else one fold of the patients with rows `among`.

    Seeds 0 to `folds` - 1 deal the patients the same way and take each fold in turn, so together
    they score every patient once. The next `folds` seeds deal afresh.
    """
    if (fixed := manifest_split(study)).any():
        return fixed
    patient = patients(study)
    present = np.unique(patient[among])
    require(
        len(present) >= 2,
        "Scoring on unseen patients needs at least two patients. Add slides to the manifest.",
    )
    folds = min(folds, len(present))
    deal, fold = divmod(seed, folds)
    return np.isin(patient, np.random.default_rng(deal).permutation(present)[fold::folds])

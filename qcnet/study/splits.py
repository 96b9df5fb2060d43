"""Splits of a study. None ever divides a patient."""

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import QcnetError, require
from qcnet.core.records import SlideEntry
from qcnet.study.study import Study


def patients(study: Study) -> NDArray[np.intp]:
    """A number for each row's patient. A slide with none named is its own."""
    names = [_patient(slide.entry) for slide in study.slides]
    return np.unique(names, return_inverse=True)[1][study.slide_of]


def held_out_patients(study: Study) -> set[str]:
    """Those with a slide in the manifest's test split.

    Failed slides count too, or a patient would be trained on while their test slide is away.
    """
    return {_patient(entry) for entry in study.entries if entry.split == "test"}


def manifest_split(study: Study) -> NDArray[np.bool_]:
    """The rows of every patient whom the manifest's `split` column holds out."""
    split = np.array([slide.entry.split or "" for slide in study.slides])[study.slide_of]
    listed = held_out_patients(study)
    test = np.array([_patient(slide.entry) in listed for slide in study.slides], bool)
    test = test[study.slide_of]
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


def _patient(entry: SlideEntry) -> str:
    return f"patient {entry.patient.casefold()}" if entry.patient else f"slide {entry.id}"

"""Superseded by `qcnet.study.standing`."""

from qcnet.study.labels import LabelStore
from qcnet.study.standing import UNLABELLED, Codes, Standing, given, standing
from qcnet.study.study import Study

__all__ = ["UNLABELLED", "Codes", "current_labels", "given_labels"]


def given_labels(study: Study) -> Codes:
    return given(study).codes.copy()


def current_labels(study: Study, given: Codes, store: LabelStore) -> Codes:
    return standing(study, store, base=Standing.of(study, given)).codes.copy()

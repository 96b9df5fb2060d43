"""Checking a scikit-learn model from a file before any compiled code sees it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.svm._base import BaseLibSVM


def vet_estimator(estimator: Any, features: int, classes: int) -> None:
    """Try a classifier on one row, once the sizes that libsvm takes on trust are known to agree.

    Raises:
        Exception: Of any kind, if it is no model for that many features and classes.
    """
    for machine in _machines(estimator, set()):
        counts, (vectors, width) = machine._n_support, machine.support_vectors_.shape
        pairs = len(counts) * (len(counts) - 1) // 2
        if not (
            machine.kernel != "precomputed"
            and not machine._sparse
            and len(counts) >= 2
            and counts.min() >= 0
            and counts.sum() == vectors == len(machine.support_)
            and width == machine.n_features_in_
            and machine._dual_coef_.shape == (len(counts) - 1, vectors)
            and machine._intercept_.shape == (pairs,)
            and machine._probA.shape == machine._probB.shape in ((0,), (pairs,))
        ):
            raise ValueError("The SVM's arrays do not agree.")
    chances = np.zeros((1, classes))
    chances[:, estimator.classes_] = estimator.predict_proba(np.zeros((1, features), np.float32))
    if not np.isfinite(chances).all():
        raise ValueError("The model gives no probabilities.")


def _machines(part: Any, seen: set[int]) -> Iterator[Any]:
    """Every fitted support vector machine, however it is wrapped."""
    if id(part) in seen:
        return
    seen.add(id(part))
    if isinstance(part, BaseLibSVM) and hasattr(part, "support_vectors_"):
        yield part
    inner = getattr(part, "__dict__", part)
    if isinstance(inner, dict):
        inner = list(inner.values())
    if isinstance(inner, list | tuple) or getattr(inner, "dtype", None) == np.dtype(object):
        for each in inner:
            yield from _machines(each, seen)

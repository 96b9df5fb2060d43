"""How good a model's choices are."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from qcnet.study.standing import Codes

ROC_POINTS = np.linspace(0, 1, 101)
"""The false-positive rates at which ROC curves are kept, so that they can be averaged."""


def classification_scores(probabilities: NDArray[np.float32], targets: Codes) -> dict[str, float]:
    """Accuracy, the accuracy of always naming the commonest class, and the AUC.

    With more than two classes the AUC is the mean of each against the rest. Whatever the targets
    cannot define is NaN.
    """
    if not len(targets):
        return dict.fromkeys(("accuracy", "majority", "auc"), np.nan)
    areas = [np.trapezoid(true, false) for false, true in _curves(probabilities, targets)]
    return {
        "accuracy": float(np.mean(probabilities.argmax(axis=1) == targets)),
        "majority": float(np.bincount(targets).max() / len(targets)),
        "auc": float(np.mean(areas)) if areas else np.nan,
    }


def roc(probabilities: NDArray[np.float32], targets: Codes) -> list[float]:
    """The true-positive rate at each of `ROC_POINTS`; empty if the targets are all one class."""
    curves = [np.interp(ROC_POINTS, *curve) for curve in _curves(probabilities, targets)]
    return np.mean(curves, axis=0).tolist() if curves else []


def true_scores(
    probabilities: NDArray[np.float32], scores: Mapping[str, NDArray[np.float32]]
) -> dict[str, float]:
    """Each metric's mean for the model's choices, the best one candidate and perfect choices.

    Args:
        scores: By metric, each candidate's (N, K) true score.
    """
    means, rows = {}, np.arange(len(probabilities))
    for name, values in scores.items() if len(rows) else ():
        means[name] = float(values[rows, probabilities.argmax(axis=1)].mean())
        means[f"{name}_best_single"] = float(values.mean(axis=0).max())
        means[f"{name}_oracle"] = float(values.max(axis=1).mean())
    return means


def _curves(probabilities: NDArray[np.float32], targets: Codes) -> list[NDArray[np.float64]]:
    """The false- and true-positive rates of each class against the rest."""
    if len(present := np.unique(targets)) < 2:
        return []
    from sklearn.metrics import roc_curve  # which takes longer than a round of the scorer

    positives = present[:1] if probabilities.shape[1] == 2 else present
    return [np.array(roc_curve(targets == each, probabilities[:, each])[:2]) for each in positives]

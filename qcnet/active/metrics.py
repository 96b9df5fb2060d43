"""How good a model's choices are."""

import numpy as np
from numpy.typing import NDArray

from qcnet.study.manifest_labels import Codes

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


def dice_scores(probabilities: NDArray[np.float32], dice: NDArray[np.float32]) -> dict[str, float]:
    """Mean patch Dice of the model's choices, of the best one candidate, and of perfect choices."""
    if not len(dice):
        return {}
    return {
        "dice": float(dice[np.arange(len(dice)), probabilities.argmax(axis=1)].mean()),
        "dice_best_single": float(dice.mean(axis=0).max()),
        "dice_oracle": float(dice.max(axis=1).mean()),
    }


def _curves(probabilities: NDArray[np.float32], targets: Codes) -> list[NDArray[np.float64]]:
    """The false- and true-positive rates of each class against the rest."""
    if len(present := np.unique(targets)) < 2:
        return []
    from sklearn.metrics import roc_curve  # which takes longer than a round of the scorer

    positives = present[:1] if probabilities.shape[1] == 2 else present
    return [np.array(roc_curve(targets == each, probabilities[:, each])[:2]) for each in positives]

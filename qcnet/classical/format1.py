"""The forests and SVMs of checkpoint format 1."""

from typing import Any

import numpy as np

from qcnet.classical.forest import RandomForest
from qcnet.classical.svm import SupportVectorMachine, pair_weights
from qcnet.classical.trees import LEAF, rounded_down


def forest(arrays: dict[str, Any]) -> RandomForest:
    """From one tree's nodes after another's, each naming its children within the tree."""
    sizes, inner = arrays["sizes"], arrays["left_child"] != LEAF
    if sizes.min() < 1 or sum(sizes.tolist()) != len(inner):
        raise ValueError("The trees' sizes do not match their nodes.")
    levels = [roots := sizes.cumsum() - sizes]
    children = (np.array([arrays["left_child"], arrays["right_child"]]) + roots.repeat(sizes)).T
    if not np.array_equal(np.sort(np.append(roots, children[inner])), np.arange(len(inner))):
        raise ValueError("The nodes do not make trees.")
    while len(nodes := levels[-1]):
        levels.append(children[nodes[inner[nodes]]].ravel())
    order = np.concatenate(levels)
    return RandomForest(
        arrays["classes"],
        np.where(inner, arrays["feature"], LEAF)[order],
        rounded_down(arrays["threshold"])[order],
        arrays["votes"][order[~inner[order]], 0].astype(np.float32),
    )


def svm(pipeline: dict[str, Any]) -> SupportVectorMachine:
    """From the attributes of a scikit-learn scaler and calibrated SVC."""
    (_, scaler), (_, calibration) = pipeline["steps"]
    (calibrated,) = calibration["calibrated_classifiers_"]
    machine = calibrated["estimator"]
    if sum(machine["_n_support"].tolist()) != len(machine["support_vectors_"]):
        raise ValueError("The support vectors do not match their counts.")
    return SupportVectorMachine(
        machine["classes_"],
        scaler["mean_"],
        scaler["scale_"],
        float(machine["_gamma"]),
        machine["support_vectors_"],
        pair_weights(machine["_n_support"], machine["dual_coef_"], machine["intercept_"]),
        -np.array([[curve[name] for curve in calibrated["calibrators"]] for name in ("a_", "b_")]),
    )

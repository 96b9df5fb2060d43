"""The SVM's grid search and calibration."""

import threading
import warnings
from collections.abc import Sequence

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from qcnet.classical.svm import (
    Floats,
    SupportVectorMachine,
    decisions,
    margins,
    pair_weights,
    votes,
)
from qcnet.core.parallel import parallel_map

MAX_SEARCH_PATCHES = 6000
"""The search holds a kernel matrix, so beyond this many it runs on a random sample."""

_SEARCH_TOLERANCE = 0.1
"""The search only counts held-out hits, which settle long before the solver's default of 0.001."""
_KERNEL_ROWS = 64  # at a time, to stay in the processor's cache

type Folds = list[tuple[NDArray[np.intp], NDArray[np.intp]]]


def fit_svm(
    features: NDArray[np.float32],
    targets: NDArray[np.int16],
    patients: NDArray[np.intp],
    costs: Sequence[float],
    gammas: Sequence[float],
    folds: int = 5,
    seed: int = 0,
    workers: int = 1,
) -> SupportVectorMachine:
    """Choose C and gamma by cross-validation, then fit with Platt's calibration.

    The order of the patches changes nothing, nor does how their patients are numbered.
    """
    order = np.lexsort((targets, *features.T))
    _, firsts, patients = np.unique(patients[order], return_index=True, return_inverse=True)
    classes, targets = np.unique(targets[order], return_inverse=True)
    scaler, patients = StandardScaler(), firsts[patients]
    scaled, everything = scaler.fit_transform(features[order].astype(float)), np.arange(len(order))
    sample = np.sort(np.random.default_rng(seed).permutation(everything)[:MAX_SEARCH_PATCHES])
    cost, gamma = 1.0, 1 / scaled.shape[1]
    if searched := make_folds(targets[sample], patients[sample], folds, seed):
        cost, gamma = _search(scaled[sample], targets[sample], searched, costs, gammas, workers)

    def fit(fold: tuple[NDArray[np.intp], NDArray[np.intp]]) -> tuple[SVC, Floats]:
        train, test = fold
        machine = SVC(C=cost, gamma=gamma).fit(scaled[train], targets[train])
        decided = decisions(scaled[test], machine.support_vectors_, _weights(machine), gamma)
        return machine, margins(decided, len(classes))

    parts = [(everything, everything), *make_folds(targets, patients, folds, seed)]
    (machine, in_sample), *held_out = parallel_map(fit, parts, "Calibrating", workers, True)
    if held_out:
        tested = targets[np.concatenate([test for _, test in parts[1:]])]
        curves = _platt(np.concatenate([each for _, each in held_out]), tested)
    # Platt's curve runs backwards, and so overturns the SVM, if the held-out patients are mostly
    # wrong; and with a class of one patch none can be held out. Then it is fitted in-sample.
    if not held_out or curves[0].min() <= 0:
        curves = _platt(in_sample, targets)
    vectors, weights = machine.support_vectors_, _weights(machine)
    return SupportVectorMachine(
        classes, scaler.mean_, scaler.scale_, gamma, vectors, weights, curves
    )


def _weights(machine: SVC) -> Floats:
    return pair_weights(machine.n_support_, machine.dual_coef_, machine.intercept_)


def _platt(margin: Floats, targets: NDArray[np.integer]) -> Floats:
    """Each column's slope and intercept, fitted to Platt's softened targets."""
    curves = []
    for code, column in enumerate(margin.T, margin.shape[1] == 1):
        hits = targets == code
        soft = np.where(hits, 1 - 1 / (hits.sum() + 2), 1 / ((~hits).sum() + 2))
        curve = LogisticRegression(alpha=0, tol=1e-8).fit(
            np.tile(column, 2)[:, None], np.repeat([1, 0], len(hits)), np.append(soft, 1 - soft)
        )
        curves.append((curve.coef_.item(), curve.intercept_.item()))
    return np.transpose(curves)


def make_folds(
    targets: NDArray[np.integer], patients: NDArray[np.intp], most: int, seed: int
) -> Folds:
    """Folds whose training parts each hold every class: by patient if possible, else by patch."""
    classes, counts = np.unique(targets, return_counts=True)
    if (count := min(most, len(np.unique(patients)), counts.max())) >= 2:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
            folds = [fold for fold in splitter.split(targets, targets, patients) if len(fold[1])]
        if all(len(np.unique(targets[train])) == len(classes) for train, _ in folds):
            return folds
    if (count := min(most, counts.min())) >= 2:
        return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(targets, targets))
    return []


def _search(
    features: Floats,
    targets: NDArray[np.integer],
    folds: Folds,
    costs: Sequence[float],
    gammas: Sequence[float],
    workers: int,
) -> tuple[float, float]:
    """The pair that gets most held-out patches right; among equals, the smoothest.

    Hits are pooled over the folds, since one fold may hold a single class. Each kernel matrix is
    computed once and shared by all the costs.
    """
    # The product of these is minus the squared distance, so one call gives a kernel's exponent.
    squares, ones = np.square(features).sum(axis=1), np.ones(len(features))
    left = np.column_stack([2 * features, -squares, ones]).astype(np.float32)
    right = np.column_stack([features, ones, -squares]).astype(np.float32)
    costs, gammas = sorted(costs), sorted(gammas)
    own = threading.local()  # a thread reuses its kernel's memory, which is slow to come by

    def hits(task: tuple[float, int]) -> list[int]:
        gamma, (train, test) = task[0], folds[task[1]]
        rows, columns = gamma * left[np.concatenate([train, test])], right[train].T.copy()
        # libsvm takes doubles, though it keeps only their single precision.
        if not hasattr(own, "memory"):
            own.memory = np.empty(len(rows) ** 2)
        kernel = own.memory[: len(rows) * len(train)].reshape(len(rows), -1)
        for start in range(0, len(rows), _KERNEL_ROWS):
            part = slice(start, start + _KERNEL_ROWS)
            kernel[part] = np.exp(rows[part] @ columns)
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            machines = [
                SVC(C=cost, kernel="precomputed", tol=_SEARCH_TOLERANCE).fit(
                    kernel[: len(train)], targets[train]
                )
                for cost in costs
            ]
        return [
            np.sum(_predicted(each, kernel[len(train) :]) == targets[test]) for each in machines
        ]

    tasks = [(gamma, fold) for gamma in gammas for fold in range(len(folds))]
    with threadpool_limits(1, "blas"):  # the tasks have the cores already
        scores = np.array([*parallel_map(hits, tasks, "Searching C and gamma", workers, True)])
    pooled = scores.reshape(len(gammas), len(folds), len(costs)).sum(axis=1)
    best_gamma, best_cost = np.unravel_index(pooled.argmax(), pooled.shape)
    return costs[best_cost], gammas[best_gamma]


def _predicted(machine: SVC, kernel: Floats) -> NDArray[np.intp]:
    """Where `machine.predict(kernel)` is in its classes, by matrix products."""
    pairs = _weights(machine)
    weights = np.zeros((kernel.shape[1], pairs.shape[1]))
    weights[machine.support_] = pairs[:-1]
    return votes(kernel @ weights + pairs[-1], len(machine.classes_))[0].argmax(axis=1)

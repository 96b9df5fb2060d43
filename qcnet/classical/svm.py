"""The SVM's grid search and calibration."""

import threading
import warnings
from itertools import combinations

import joblib
import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from qcnet.classical.learners import SVM
from qcnet.classical.model import Examples
from qcnet.core.parallel import parallel_map

MAX_SEARCH_PATCHES = 6000
"""The search holds a kernel matrix, so beyond this many it runs on a random sample."""

_SEARCH_TOLERANCE = 0.1
"""The search only counts held-out hits, which settle long before the solver's default of 0.001."""
_KERNEL_ROWS = 64  # at a time, to stay in the processor's cache

Folds = list[tuple[NDArray[np.intp], NDArray[np.intp]]]


def fit_svm(learner: SVM, examples: Examples) -> Pipeline:
    """Choose C and gamma by cross-validation, then fit with Platt's calibration."""
    scaler = StandardScaler()
    features, targets = scaler.fit_transform(examples.features.astype(np.float64)), examples.targets
    sample = np.random.default_rng(examples.seed).permutation(len(targets))[:MAX_SEARCH_PATCHES]
    sample.sort()
    cost, gamma = 1.0, 1 / features.shape[1]
    if folds := make_folds(
        targets[sample], examples.patients[sample], learner.folds, examples.seed
    ):
        cost, gamma = _search(learner, features[sample], targets[sample], folds, examples.workers)
    # Platt's curve runs backwards, and so overturns the SVM, if the held-out patients are mostly
    # wrong; and with a class of one patch none can be held out. Then it is fitted in-sample.
    everything = np.arange(len(targets))
    by_patient = make_folds(targets, examples.patients, learner.folds, examples.seed)
    for folds in filter(None, (by_patient, [(everything, everything)])):
        calibrated = CalibratedClassifierCV(
            SVC(C=cost, gamma=gamma), cv=folds, ensemble=False, n_jobs=examples.workers
        )
        with joblib.parallel_config(backend="threading"):  # libsvm lets go of the GIL
            calibrated.fit(features, targets)
        if all(curve.a_ < 0 for curve in calibrated.calibrated_classifiers_[0].calibrators):
            break
    calibrated.set_params(cv=None, n_jobs=None)  # these are not part of the model
    return Pipeline([("scale", scaler), ("svm", calibrated)])


def make_folds(
    targets: NDArray[np.int16], patients: NDArray[np.intp], most: int, seed: int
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
    learner: SVM,
    features: NDArray[np.float64],
    targets: NDArray[np.int16],
    folds: Folds,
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
    costs, gammas = sorted(learner.costs), sorted(learner.gammas)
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


def _predicted(machine: SVC, kernel: NDArray[np.float64]) -> NDArray[np.int16]:
    """`machine.predict(kernel)`, by matrix products: each pair of classes casts one vote."""
    count = len(machine.classes_)
    owner = np.repeat(np.arange(count), machine.n_support_)
    sign = -1 if count == 2 else 1  # scikit-learn turns libsvm's signs round for two classes
    votes = np.zeros((count, len(kernel)), np.intp)
    for intercept, (first, second) in zip(
        machine.intercept_, combinations(range(count), 2), strict=True
    ):
        weights = np.zeros(kernel.shape[1])
        for own, row in ((first, second - 1), (second, first)):
            weights[machine.support_[owner == own]] = machine.dual_coef_[row, owner == own]
        wins = sign * (kernel @ weights + intercept) > 0
        votes[first] += wins
        votes[second] += ~wins
    return machine.classes_[votes.argmax(axis=0)]

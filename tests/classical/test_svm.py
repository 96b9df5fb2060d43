import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from qcnet.classical.svm_fit import _predicted, fit_svm, make_folds


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_it_is_a_plain_search_and_calibration_even_with_one_class_to_a_patient(classes):
    features, targets = make_classification(
        120, 8, n_informative=6, n_redundant=0, n_classes=classes, random_state=1
    )
    order = np.lexsort(features.T)
    features, targets = features[order], targets[order]
    patients = (np.arange(120) % 3 + 3 * targets).tolist()
    patients = np.array([patients.index(each) for each in patients])
    costs, gammas = (0.01, 1, 100), (0.001, 0.1, 10)
    folds = make_folds(targets, patients, 5, seed=0)
    hits = {
        (cost, gamma): np.sum(
            cross_val_predict(SVC(C=cost, gamma=gamma), scale(features), targets, cv=folds)
            == targets
        )
        for gamma in gammas
        for cost in costs
    }
    cost, gamma = max(hits, key=hits.get)
    assert (cost, gamma) != (0.01, 0.001)
    theirs = CalibratedClassifierCV(SVC(C=cost, gamma=gamma), cv=folds, ensemble=False)
    expected = theirs.fit(scale(features), targets).predict_proba(scale(features))
    # In another order, and with the patients numbered otherwise.
    ours = fit_svm(features[::-1], targets[::-1], -patients[::-1], costs, gammas)
    np.testing.assert_allclose(ours.probabilities(features), expected, atol=1e-3)
    assert all(not set(patients[train]) & set(patients[test]) for train, test in folds)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), min_size=2, max_size=25))
def test_folds_test_each_patch_once_and_always_train_on_every_class(patches):
    targets, patients = np.array(patches).T
    folds = make_folds(targets, patients, 5, seed=0)
    assert folds or np.unique(targets, return_counts=True)[1].min() == 1
    assert not folds or sorted(np.concatenate([test for _, test in folds])) == [
        *range(len(patches))
    ]
    assert all(set(targets[train]) == set(targets) for train, _ in folds)


def test_calibration_never_overturns_the_svm():
    # The classes alternate along a line, so every held-out patient is taken for its neighbours.
    patients = np.repeat(np.arange(6), 10)
    features = (patients + np.random.default_rng(0).normal(0, 0.05, 60))[:, None]
    machine = fit_svm(features, patients % 2, patients, costs=[10], gammas=[10])
    assert np.array_equal(machine.probabilities(features).argmax(axis=1), patients % 2)


@given(st.integers(2, 5), st.integers(0, 1000))
def test_the_search_counts_the_hits_that_scikit_learn_would(classes, seed):
    rng = np.random.default_rng(seed)
    features, targets = rng.normal(size=(90, 3)), 2 * rng.permutation(60) % (2 * classes)
    kernel = rbf_kernel(features, features[:60])
    machine = SVC(C=5, kernel="precomputed").fit(kernel[:60], targets)
    found = machine.classes_[_predicted(machine, kernel[60:])]
    assert np.array_equal(found, machine.predict(kernel[60:]))

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from qcnet.classical.forest import RandomForest


def examples(count, seed=0, width=6):
    rng = np.random.default_rng(seed)
    targets = rng.choice([0, 2, 3], count).astype(np.int16)
    return (rng.normal(size=(count, width)) + targets[:, None]).astype(np.float32), targets


@settings(max_examples=15)
@given(st.integers(1, 60), st.integers(0, 2**31 - 1), st.sampled_from([5, 4000]), st.booleans())
def test_it_is_scikit_learns_forest(count, seed, asked, coarse):
    (features, targets), others = examples(count, seed), examples(asked, 1)[0]
    if coarse:  # equal samples with different targets, and values that sit on thresholds
        features, others = np.round(features / 3), np.round(others / 1.5) / 2
    theirs = RandomForestClassifier(7, random_state=seed).fit(features, targets)
    ours = RandomForest.grow(features, targets, 7, seed)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    np.testing.assert_allclose(ours.predict_proba(others), theirs.predict_proba(others), atol=1e-12)


def test_neighbouring_floats_are_parted_and_many_trees_do_not_overflow_the_count():
    low = np.float32(1000.00006)
    pair = np.array([[low], [np.nextafter(low, np.inf)]], np.float32)
    forest = RandomForest.grow(np.tile(pair, (20, 1)), np.tile([0, 1], 20), 300, 0)
    assert (forest.predict_proba(np.tile(pair, (2000, 1))) == np.tile(np.eye(2), (2000, 1))).all()


def test_threads_grow_the_same_forest():
    features, targets = examples(500)
    one, three = (RandomForest.grow(features, targets, 5, 0, workers) for workers in (1, 3))
    assert np.array_equal(one.predict_proba(features + 0.5), three.predict_proba(features + 0.5))


def test_its_arrays_give_it_back():
    forest, others = RandomForest.grow(*examples(50), 5, 0), examples(3000, 1)[0]
    again = RandomForest.of(forest.arrays(), features=6, classes=4)
    for rows in (others, others[:9]):
        assert np.array_equal(again.predict_proba(rows), forest.predict_proba(rows))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("left_child", 0),
        ("left_child", 10**6),
        ("right_child", -1),
        ("right_child", 1),
        ("feature", 6),
        ("feature", -2),
        ("sizes", 0),
        ("sizes", 10**6),
        ("classes", 9),
        ("votes", np.nan),
    ],
)
def test_damaged_arrays_are_refused(name, value):
    arrays = RandomForest.grow(*examples(50), 5, 0).arrays()
    arrays[name][0] = value
    with pytest.raises(ValueError, match=r"do not"):
        RandomForest.of(arrays, features=6, classes=4)


def test_the_wrong_number_of_features_is_refused():
    with pytest.raises(ValueError, match="Expected 6"):
        RandomForest.grow(*examples(9), 2, 0).predict_proba(np.zeros((3, 5)))

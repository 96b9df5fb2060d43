from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from qcnet.classical import forest as module
from qcnet.classical.forest import RandomForest
from qcnet.classical.trees import Samples


def examples(count, seed=0, width=6):
    rng = np.random.default_rng(seed)
    targets = rng.choice([0, 2, 3], count).astype(np.int16)
    return (rng.normal(size=(count, width)) + targets[:, None]).astype(np.float32), targets


def one_tree(features, targets, weights):
    """A tree that tries every feature."""
    classes, codes = np.unique(targets, return_inverse=True)
    order = np.lexsort((codes, *features.T[::-1]))
    samples = Samples(features, codes)
    levels = samples.grow(weights[None, order], features.shape[1], np.random.default_rng(0))
    return RandomForest(classes, *map(np.concatenate, zip(*levels, strict=True)))


@settings(max_examples=25)
@given(st.integers(2, 80), st.integers(0, 2**31 - 1), st.booleans())
def test_a_tree_splits_as_well_as_scikit_learns_and_fits_the_same(count, seed, coarse):
    features, targets = examples(count, seed)
    features = np.round(features / 3) if coarse else features  # equal samples, different targets
    weights = np.random.default_rng(seed).integers(1, 4, count)
    ours = one_tree(features, targets, weights)
    theirs = DecisionTreeClassifier().fit(features, targets, weights)
    np.testing.assert_allclose(ours.probabilities(features), theirs.predict_proba(features), 1e-6)

    def purity(feature, threshold):
        above = features[:, feature] > threshold
        sides = [np.bincount(targets[side], weights[side]) for side in (above, ~above)]
        return sum(side @ side / side.sum() for side in sides)

    if theirs.tree_.node_count > 1:
        best = purity(theirs.tree_.feature[0], theirs.tree_.threshold[0])
        assert purity(ours.feature[0], ours.threshold[0]) == pytest.approx(best)


def test_it_votes_as_scikit_learns_forest_does():
    (features, targets), others = examples(60, width=9), examples(300, 1, width=9)[0]
    features[:, 3:6] = 0
    theirs = RandomForestClassifier(300, random_state=0).fit(features, targets)
    ours = RandomForest.grow(features, targets, 3000, 0)
    assert ours.classes.tolist() == theirs.classes_.tolist()
    assert np.abs(ours.probabilities(others) - theirs.predict_proba(others)).mean() < 0.02
    nodes = np.mean([tree.tree_.node_count for tree in theirs])
    assert len(ours.feature) / ours.trees == pytest.approx(nodes, rel=0.05)


@pytest.mark.parametrize("rows", [0, 1, 65, 4100])
def test_walking_and_sieving_agree(monkeypatch, rows):
    features, targets = examples(200)
    forest = RandomForest.grow(np.round(features / 2), targets, 70, 0)
    others = np.round(examples(rows, 1)[0]) / 2  # some sit on thresholds
    sieved = forest.probabilities(others)
    monkeypatch.setattr(module, "_WALK_FROM_NODES", 0)
    np.testing.assert_allclose(forest.probabilities(others), sieved, atol=1e-6)


def test_neighbouring_floats_are_parted():
    low = np.float32(1000.00006)
    pair = np.array([[low], [np.nextafter(low, np.inf)]], np.float32)
    forest = RandomForest.grow(np.tile(pair, (20, 1)), np.tile([0, 1], 20), 300, 0)
    assert (forest.probabilities(pair) == np.eye(2)).all()


def test_one_sample_or_samples_all_alike_make_stumps():
    assert RandomForest.grow(*examples(1), 5, 0).probabilities(examples(3)[0]).tolist() == [[1]] * 3
    alike = np.array([[0.0], [-0.0]], np.float32)
    chances = RandomForest.grow(alike, np.arange(2), 500, 0).probabilities(alike)
    np.testing.assert_allclose(chances, 0.5, atol=0.05)


def test_neither_threads_nor_the_order_of_samples_change_the_forest():
    features, targets = examples(500)
    features, order = np.round(features), np.random.default_rng(0).permutation(500)
    one = RandomForest.grow(features, targets, 70, 0)
    other = RandomForest.grow(features[order], targets[order], 70, 0, workers=3)
    assert np.array_equal(one.probabilities(features + 0.5), other.probabilities(features + 0.5))


def test_a_node_cannot_be_its_own_descendant():
    forest = RandomForest.grow(*examples(50), 1, 0)
    assert forest.is_sound(6)
    assert not replace(forest, feature=forest.feature[::-1]).is_sound(6)

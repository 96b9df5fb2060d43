import numpy as np
import pytest

from qcnet.scorer.head import Head

TIE, NONE = 7, 8


def embeddings(count, candidates=2, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, candidates, 6))
    values[..., 0] = rng.uniform(0.6, 0.8, (count, candidates))
    return values


def fit(values, labels):
    return Head.fit(values, labels, np.arange(len(labels)) % 10, TIE, NONE)


def test_without_labels_it_follows_the_pretrained_estimate():
    values = embeddings(50, 3)
    head = fit(values[:0], np.array([], int))
    assert np.array_equal(head.probabilities(values).argmax(1), values[..., 0].argmax(1))
    assert np.allclose(head.quality(values), values[..., 0], atol=1e-5)
    assert head.rejection(values).max() < 0.5 < head.rejection(values / 2).min()


def test_it_recovers_a_simulated_taste_with_calibrated_probabilities():
    taste, rng = np.array([20, 1.5, -1, 0, 0, 0]), np.random.default_rng(1)
    train, test = embeddings(400), embeddings(2000, seed=2)
    head = fit(train, (train @ taste + rng.gumbel(size=(400, 2))).argmax(1))
    true_chance = 1 / (1 + np.exp((test[:, 1] - test[:, 0]) @ taste))
    assert np.abs(head.probabilities(test)[:, 0] - true_chance).mean() < 0.04
    assert np.array_equal(head.quality(test).argmax(1), head.probabilities(test).argmax(1))


def test_one_contrary_label_does_not_overturn_the_ranking():
    values = embeddings(300)
    head = fit(values[:1], values[:1, :, 0].argmin(1))
    assert np.mean(head.probabilities(values).argmax(1) == values[..., 0].argmax(1)) > 0.8


def test_ties_make_it_less_sure():
    values = embeddings(100)
    sure = Head.untrained(6).probabilities(values).max(1).mean()
    assert fit(values, np.full(100, TIE)).probabilities(values).max(1).mean() < sure - 0.15


@pytest.mark.parametrize("candidates", [1, 2])
def test_none_answers_move_the_bar_for_what_is_acceptable(candidates):
    values = embeddings(300, candidates)
    poor = values[..., 0].max(1) < 0.72
    head = fit(values, np.where(poor, NONE, values[..., 0].argmax(1)))
    assert np.mean((head.rejection(values) > 0.5) == poor) > 0.8


def test_quirks_of_single_patients_are_not_carried_to_new_ones():
    rng, values, fresh = np.random.default_rng(0), embeddings(200), embeddings(1000, seed=1)
    patients = np.arange(200) % 5
    values[:, 0, 1:] = 3 * np.eye(5)[patients]  # each patient has a look of its own
    values[:, 1, 1:] = 0
    quirks = np.array([2, -2, 2, -2, 2])[patients, None] * [1, 0]
    labels = (35 * values[..., 0] + quirks + rng.gumbel(size=(200, 2))).argmax(1)

    def agreement(groups):
        choices = Head.fit(values, labels, groups, TIE, NONE).probabilities(fresh).argmax(1)
        return np.mean(choices == fresh[..., 0].argmax(1))

    assert agreement(patients) > 0.9 > agreement(0 * patients)

"""Each strategy's choice and stopping rule, on images small enough to work out by hand."""

import numpy as np
import pytest

from qcnet.core.errors import QcnetError
from qcnet.experiments.users import Rules, User, View
from qcnet.study.task import uncertain


def image(*groups, sampled=()):
    """A view from groups of (tiles, true class, class shown, weight of the class shown)."""
    truth, weights = [], []
    for count, true, shown, weight in groups:
        row = np.full(3, (1 - weight) / 2)
        row[shown] = weight
        truth += [true] * count
        weights += [row] * count
    taken = np.isin(np.arange(len(truth)), list(sampled))
    return View(np.array(truth), taken, lambda: np.array(weights))


def choices(name, view, **rules):
    user, rng = User(name, Rules(**rules)), np.random.default_rng(0)
    return {user.select(view, rng) for _ in range(200)}


def test_two_thirds_of_the_votes_are_certain_and_fewer_are_not():
    votes = np.array([[20, 10, 0], [19, 11, 0], [5, 5, 20], [10, 10, 10], [0, 30, 0]]) / 30
    for kind in (np.float32, np.float64):
        assert uncertain(votes.astype(kind)).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("wrong", "doubtful", "samples", "satisfied"),
    [
        (0, 0, 1, {"error", "uncertainty"}),
        (7, 7, 14, {"error", "uncertainty"}),
        (7, 8, 14, {"error"}),  # 8% uncertain is not under 8%
        (7, 8, 15, {"random", "margin", "error", "error_min"}),
        (8, 0, 15, {"random", "margin"}),  # 92% right is not above 92%
        (8, 0, 14, set()),
        (7, 7, 15, {"random", "margin", "error", "error_min", "uncertainty"}),
    ],
)
def test_each_user_moves_on_at_the_papers_thresholds(wrong, doubtful, samples, satisfied):
    groups = (100 - wrong - doubtful, 0, 0, 1), (wrong, 1, 0, 1), (doubtful, 2, 2, 0.6)
    view = image(*groups, sampled=range(samples))
    names = ("random", "margin", "error", "error_min", "uncertainty")
    assert {name for name in names if User(name).satisfied(view)} == satisfied


# Class 0 has most errors, but only 4 of 20. Class 1 has 2 of 5 wrong. Class 2 has none wrong,
# and 3 of 5 uncertain.
MIXED = (4, 0, 1, 1), (16, 0, 0, 1), (2, 1, 2, 0.9), (3, 1, 1, 1), (3, 2, 2, 0.5), (2, 2, 2, 1)


@pytest.mark.parametrize("name", ["error", "error_min"])
def test_error_sampling_corrects_the_class_with_the_highest_false_negative_rate(name):
    assert choices(name, image(*MIXED)) == {20, 21}
    assert choices(name, image(*MIXED, sampled=[20])) == {21}
    assert choices(name, image(*MIXED, sampled=[20, 21])) == {0, 1, 2, 3}


def test_uncertainty_sampling_takes_the_higher_of_the_two_rates_not_their_sum():
    assert choices("uncertainty", image(*MIXED)) == {25, 26, 27}
    # Class 0: 30% wrong and another 30% uncertain. Class 1: 40% wrong.
    view = image((3, 0, 1, 1), (3, 0, 0, 0.5), (4, 0, 0, 1), (4, 1, 0, 1), (6, 1, 1, 1))
    assert choices("uncertainty", view) == {10, 11, 12, 13}


def test_uncertainty_sampling_offers_both_wrong_and_uncertain_tiles_of_its_class():
    view = image((1, 0, 1, 1), (2, 0, 0, 0.6), (3, 0, 0, 1), (5, 1, 1, 1))
    assert choices("uncertainty", view) == {0, 1, 2}


def test_only_error_min_goes_on_when_nothing_is_left_to_correct():
    view = image((1, 0, 1, 1), (3, 0, 0, 1), (2, 1, 1, 1), sampled=[0])
    assert choices("error", view) == choices("uncertainty", view) == {None}
    assert choices("error_min", view) == {1, 2, 3}
    assert choices("error_min", view, min_samples=1) == {None}


def test_before_any_sample_every_tile_is_wrong():
    view = View(np.zeros(4, int), np.zeros(4, bool), lambda: np.zeros((4, 2)))
    assert not User("error").satisfied(view)
    assert choices("error", view) == {0, 1, 2, 3}


def test_random_takes_any_free_tile_without_looking():
    view = View(np.zeros(4, int), np.array([0, 1, 0, 0], bool), lambda: pytest.fail("it looked"))
    assert choices("random", view) == {0, 2, 3}
    assert not User("random").satisfied(view)


def test_margin_takes_the_closest_call_whatever_the_truth():
    weights = np.array([[0.5, 0.5, 0], [0.4, 0.3, 0.3], [0.5, 0.45, 0.05], [0, 0, 1]])
    for truth in ([0, 0, 0, 0], [2, 1, 0, 1]):
        view = View(np.array(truth), np.array([1, 0, 0, 0], bool), lambda: weights)
        assert choices("margin", view) == {2}


@pytest.mark.parametrize("name", ["random", "margin", "error", "error_min", "uncertainty"])
def test_an_exhausted_image_ends(name):
    assert choices(name, image((3, 0, 1, 0.5), sampled=range(3))) == {None}
    view = image((9, 0, 1, 0.5), sampled=range(3))
    assert choices(name, view, min_samples=3, max_samples=3) == {None}


@pytest.mark.parametrize("rule", [{"accuracy": 92}, {"min_samples": 0}, {"max_samples": 14}])
def test_impossible_rules_are_refused_by_name(rule):
    with pytest.raises(QcnetError, match=next(iter(rule))):
        Rules(**rule)

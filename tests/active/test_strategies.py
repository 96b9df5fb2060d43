"""One contract for every strategy, and what is particular to each."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnet.active.strategies import Informative, Random, Uncertainty, uncertainty


@dataclass
class Pool:
    probabilities: np.ndarray
    gradients: np.ndarray | None = None
    slide_of: list | None = None

    @property
    def slides(self):
        return np.array(self.slide_of or [0] * len(self))

    def __len__(self):
        return len(self.probabilities)

    def contrasts(self, positions):
        return None if self.gradients is None else self.gradients[positions]


def binary(*first):
    return np.column_stack([first, 1 - np.array(first)]).astype(np.float32)


def select(strategy, pool, count, seed=0):
    return strategy.select(pool, count, np.random.default_rng(seed)).tolist()


@pytest.mark.parametrize("strategy", [Random(), Uncertainty(), Informative(shortlist=4)], ids=repr)
@given(
    count=st.integers(1, 10),
    classes=st.integers(1, 4),
    seed=st.integers(0, 99),
    linear=st.booleans(),
)
def test_picks_are_distinct_and_repeatable_among_lookalikes(strategy, count, classes, seed, linear):
    rng, twins = np.random.default_rng(seed), np.arange(10) % 2
    gradients = rng.normal(size=(2, 3))[twins] if linear else None
    pool = Pool(rng.dirichlet(np.ones(classes), 2).astype(np.float32)[twins], gradients)
    picks = select(strategy, pool, count, seed)
    assert len(set(picks) & set(range(10))) == len(picks) == count
    assert picks == select(strategy, pool, count, seed)


def test_uncertainty_takes_the_probability_nearest_a_half_or_the_smallest_margin():
    assert select(Uncertainty(), Pool(binary(0.9, 0.45, 0.02, 0.52, 0.7)), 3) == [3, 1, 4]
    three = np.array([[0.4, 0.3, 0.3], [0.02, 0.48, 0.5]], np.float32)
    assert uncertainty(three) == pytest.approx([0.9, 0.98])


def test_before_any_model_picks_come_from_all_over_the_pool():
    assert np.ptp(select(Uncertainty(), Pool(binary(*[0.5] * 1000)), 20)) > 500


def test_informative_passes_over_a_repeat_and_a_toss_up_between_equals():
    gradients = np.array([[0, 0], [9, 0], [9, 0], [9, 0], [0, 6.0]])
    chances = binary(0.5, 0.55, 0.55, 0.55, 0.7)
    picks = select(Informative(), Pool(chances, gradients), 2)
    assert picks[0] in (1, 2, 3) and picks[1] == 4
    # On another slide, the like question is no repeat.
    assert 3 in select(Informative(), Pool(chances, gradients, [0, 0, 0, 1, 0]), 2)

import numpy as np
import pytest

from qcnet.classical.forest import RandomForest
from qcnet.experiments.simulated_sampling import Images, SamplingSession
from qcnet.experiments.users import User


def drawn(patients, held_out=(), tiles=40):
    rng, count = np.random.default_rng(0), len(patients)
    truth = rng.integers(3, size=count * tiles).astype(np.int16)
    features = (rng.normal(size=(len(truth), 9)) + 2 * truth[:, None]).astype(np.float32)
    image_of = np.repeat(np.arange(count), tiles)
    return Images(features, truth, image_of, np.array(patients), np.isin(range(count), held_out))


@pytest.mark.parametrize("name", ["random", "error", "error_min", "uncertainty", "margin"])
def test_a_run_scores_a_forest_on_its_samples_against_the_remaining_images(name):
    images = drawn(range(4))
    session = SamplingSession(images, User(name), trees=9, seed=1, subset=2)
    _, run = session.runs(2)
    samples, seen = session.samples, session.order[:2]
    assert len(set(samples)) == len(samples) == run.samples
    assert set(images.image_of[samples]) <= set(seen)
    forest = RandomForest.grow(
        images.features[samples], images.truth[samples], 9, session.forest_seed
    )
    rest = ~np.isin(images.image_of, seen)
    found = forest.classes[forest.probabilities(images.features[rest]).argmax(axis=1)]
    assert run.accuracy == np.mean(found == images.truth[rest])
    assert run.test_tiles == 80


def test_a_shorter_run_is_the_start_of_a_longer_one():
    short, long = (
        list(SamplingSession(drawn(range(5)), User("uncertainty"), 9, 0, 0).runs(most))
        for most in (2, 4)
    )
    assert short == long[:2]


def test_no_patient_is_both_trained_on_and_scored():
    images = drawn([0, 1, 0, 2, 1, 0])
    assert images.most_for_training == 3
    for seed in range(20):
        order = images.order(np.random.default_rng(seed))
        for count in (1, 2, 3):
            scored = set(images.patients[images.image_of[images.scored(order[:count])]])
            assert scored == {0, 1, 2} - set(images.patients[order[:count]]) != set()


def test_a_test_split_is_always_and_only_scored():
    images = drawn(range(4), held_out=[1])
    assert sorted(images.order(np.random.default_rng(0))) == [0, 2, 3]
    assert set(images.image_of[images.scored([0])]) == {1}


def test_a_user_gives_up_on_tiles_that_cannot_be_told_apart():
    images = drawn(range(2), tiles=12)
    images.features[:] = 0
    (run,) = SamplingSession(images, User("error"), 5, 0, 0).runs(1)
    assert run.gave_up == 1
    assert run.samples <= 12

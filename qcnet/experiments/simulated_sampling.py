"""A simulated user's session: sampling and refitting, image after image (the paper's Figure 1).

It works on arrays in memory, because a study makes tens of thousands of fits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.classical.forest import RandomForest
from qcnet.experiments.users import User, View


@dataclass(frozen=True)
class Images:
    """Every tile with a known class, image after image.

    Attributes:
        features: (N, F).
        truth: (N,), each tile's class.
        image_of: (N,), each tile's image, counted from 0 without gaps.
        patients: A number for each image's patient.
        held_out: Which images the manifest keeps for testing.
    """

    features: NDArray[np.float32]
    truth: NDArray[np.int16]
    image_of: NDArray[np.intp]
    patients: NDArray[np.intp]
    held_out: NDArray[np.bool_]

    def tiles(self, image: int) -> slice:
        return slice(*np.searchsorted(self.image_of, [image, image + 1]))

    @property
    def most_for_training(self) -> int:
        """The most images that can be trained on, in any order, and leave a patient to score."""
        if self.held_out.any():
            return int(np.count_nonzero(~self.held_out))
        return int(len(self.patients) - np.bincount(self.patients).max())

    def order(self, rng: np.random.Generator) -> list[int]:
        """The training images, shuffled. A patient's stay together, to leave most to score on."""
        images = rng.permutation(np.flatnonzero(~self.held_out))
        turns = rng.permutation(self.patients.max() + 1)[self.patients[images]]
        return images[np.argsort(turns, kind="stable")].tolist()

    def scored(self, trained: Sequence[int]) -> NDArray[np.bool_]:
        """The tiles of the manifest's test split, or else of every patient not trained on."""
        unseen = ~np.isin(self.patients, self.patients[list(trained)])
        return (self.held_out if self.held_out.any() else unseen)[self.image_of]


class Run(NamedTuple):
    """One of the paper's runs: the outcome of training on a number of images.

    Attributes:
        majority: The accuracy of always naming the commonest class among the scored tiles.
        gave_up: On how many images the user ran out of tiles or patience while not satisfied.
    """

    images: int
    samples: int
    accuracy: float
    majority: float
    test_tiles: int
    gave_up: int


class SamplingSession:
    """One user on one subset. For a seed and subset, all users get the same images and forest seed.

    Attributes:
        samples: The tiles taken so far, in order.
    """

    def __init__(self, images: Images, user: User, trees: int, seed: int, subset: int):
        self.images, self.user, self.trees = images, user, trees
        self.rng = np.random.default_rng([seed, subset])
        self.order = images.order(self.rng)
        self.forest_seed = int(self.rng.integers(2**31))
        self.samples: list[int] = []
        self.gave_up = 0
        self._classes = int(images.truth.max()) + 1
        self._forest: tuple[int, RandomForest] | None = None

    def runs(self, most: int) -> Iterator[Run]:
        """The runs on 1 to `most` images. Each carries on from the one before."""
        for count, image in enumerate(self.order[:most], 1):
            self.train_on(image)
            yield self.score(count)

    def train_on(self, image: int) -> None:
        """Sample an image until the user moves on."""
        tiles = self.images.tiles(image)
        truth, classify = self.images.truth[tiles], partial(self.weights, tiles)
        sampled = np.zeros(len(truth), bool)
        while not self.user.satisfied(view := View(truth, sampled, classify)):
            if (tile := self.user.select(view, self.rng)) is None:
                self.gave_up += 1
                return
            sampled[tile] = True
            self.samples.append(tiles.start + tile)

    def score(self, count: int) -> Run:
        """Score the present forest, `count` images having been trained on."""
        scored = self.images.scored(self.order[:count])
        truth = self.images.truth[scored]
        accuracy = float(np.mean(self.weights(scored).argmax(axis=1) == truth))
        majority = float(np.bincount(truth).max() / len(truth))
        return Run(count, len(self.samples), accuracy, majority, len(truth), self.gave_up)

    def weights(self, tiles: slice | NDArray[np.bool_]) -> NDArray[np.float64]:
        """These tiles' class weights, from a forest on all the samples so far."""
        features = self.images.features[tiles]
        weights = np.zeros((len(features), self._classes))
        if self.samples:
            forest = self.forest()
            weights[:, forest.classes] = forest.probabilities(features)
        return weights

    def forest(self) -> RandomForest:
        """Refitted from scratch, but only when it is wanted and the samples have changed."""
        if self._forest is None or self._forest[0] != len(self.samples):
            features, truth = self.images.features[self.samples], self.images.truth[self.samples]
            forest = RandomForest.grow(features, truth, self.trees, self.forest_seed)
            self._forest = len(self.samples), forest
        return self._forest[1]

"""The scikit-learn adapter: any classifier on a table of features, saved without pickle."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from qcnet.classical.forest import RandomForest
from qcnet.classical.learners import Forest
from qcnet.classical.skops_import import import_skops
from qcnet.classical.stored_estimator import vet_estimator
from qcnet.classical.tile_features import TileFeatures
from qcnet.core.card import Card, unreadable, vet_archive
from qcnet.core.files import atomic
from qcnet.core.geometry import DEFAULT_PATCH_PX
from qcnet.core.parallel import worker_count
from qcnet.core.records import Patches
from qcnet.imaging.features import FEATURE_NAMES, patch_features
from qcnet.imaging.tile_features import TILE_FEATURE_NAMES
from qcnet.learn.learner import Learner
from qcnet.learn.model import Model
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import Sources

if TYPE_CHECKING:
    from qcnet.learn.rounds import Rounds

L = TypeVar("L", bound=Learner)

# Beyond scikit-learn's public estimators, which skops trusts already.
_TRUSTED_TYPES = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
]


class Features(Encoder):
    """The paper's 38 features."""

    name = "features"
    reads_masks = False

    def key(self, sources: Sources) -> object:
        return None

    def __call__(self, patches: Patches) -> Values:
        return np.stack([patch_features(rgb) for rgb in patches.rgb])


class ClassicalModel(Model):
    """A scikit-learn classifier whose classes are positions in `card.classes`.

    Attributes:
        estimator: The fitted classifier.
    """

    suffix = ".skops"

    def __init__(self, estimator: Any, card: Card):
        self.estimator, self.card = estimator, card
        patch_px = card.patch_px or DEFAULT_PATCH_PX
        self.encoder = TileFeatures(patch_px, *card.feature_mpp) if card.feature_mpp else Features()

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        # A class that no label has named yet has no column in the estimator.
        probabilities = np.zeros((len(values), len(self.card.classes)), np.float32)
        probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(values)
        return probabilities

    def save(self, path: Path) -> None:
        stored = {"qcnet": self.card.stored()}
        if isinstance(self.estimator, RandomForest):
            stored["forest"] = self.estimator.arrays()
        else:
            stored["estimator"] = self.estimator
        with atomic(path) as draft:
            import_skops().dump(stored, draft, compression=zipfile.ZIP_DEFLATED, compresslevel=1)

    @classmethod
    def load(cls, path: Path) -> ClassicalModel:
        vet_archive(path)
        skops = import_skops()
        try:
            stored = skops.load(path, trusted=_TRUSTED_TYPES)
        except Exception as error:  # a damaged file fails in any way at all
            raise unreadable(path) from error
        card = Card.of(stored, path)
        sizes = len(TILE_FEATURE_NAMES if card.feature_mpp else FEATURE_NAMES), len(card.classes)
        try:
            if "forest" in stored:
                return cls(RandomForest.of(stored["forest"], *sizes), card)
            vet_estimator(stored["estimator"], *sizes)
            return cls(stored["estimator"], card)
        except Exception as error:
            raise unreadable(path) from error


@dataclass(frozen=True)
class Examples:
    """What a scikit-learn learner is fitted on.

    Attributes:
        features: (N, F).
        targets: (N,), each a class's position.
        patients: (N,), equal for patches that cross-validation must keep together.
    """

    features: NDArray[np.float32]
    targets: NDArray[np.int16]
    patients: NDArray[np.intp]
    seed: int = 0
    workers: int = 1


def fit_on_features[L: Learner](
    learner: L,
    data: Rounds,
    fit: Callable[[L, Examples], Any],
    feature_mpp: tuple[float, ...] = (),
) -> ClassicalModel:
    """Run a scikit-learn learner on the round's labels. `feature_mpp` is for the card."""
    rows, targets = data.training_set()
    workers = worker_count(data.study.settings.workers)
    features = data.table[rows]
    examples = Examples(features, targets, data.patients[rows], data.round_seed, workers)
    card = replace(data.card(len(rows)), tiles=data.study.tiles, feature_mpp=feature_mpp)
    return ClassicalModel(fit(learner, examples), card)


def fit_forest(learner: Forest, examples: Examples) -> RandomForest:
    """Grow the forest."""
    return RandomForest.grow(
        examples.features, examples.targets, learner.trees, examples.seed, examples.workers
    )

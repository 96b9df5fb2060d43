"""The model of the SVM and the forests: a classifier on a table of features."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.classical import archive, format1
from qcnet.classical.forest import RandomForest
from qcnet.classical.svm import SupportVectorMachine
from qcnet.classical.tile_features import TileFeatures
from qcnet.core.card import Card, unreadable
from qcnet.core.geometry import DEFAULT_PATCH_PX
from qcnet.core.records import Patches
from qcnet.imaging.features import FEATURE_NAMES, patch_features
from qcnet.imaging.tile_features import TILE_FEATURE_NAMES
from qcnet.learn.model import Model
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import Sources

type Classifier = RandomForest | SupportVectorMachine


class Features(Encoder):
    """The paper's 38 features."""

    name = "features"
    reads_masks = False

    def key(self, sources: Sources) -> object:
        return None

    def __call__(self, patches: Patches) -> Values:
        return np.stack([patch_features(rgb) for rgb in patches.rgb])


class ClassicalModel(Model):
    """A forest or an SVM whose classes are positions in `card.classes`."""

    suffix = ".skops"

    def __init__(self, classifier: Classifier, card: Card):
        self.classifier, self.card = classifier, card
        patch_px = card.patch_px or DEFAULT_PATCH_PX
        self.encoder = TileFeatures(patch_px, *card.feature_mpp) if card.feature_mpp else Features()

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        # A class that no label has named yet has no column in the classifier.
        probabilities = np.zeros((len(values), len(self.card.classes)), np.float32)
        probabilities[:, self.classifier.classes] = self.classifier.probabilities(values)
        return probabilities

    def save(self, path: Path) -> None:
        kind = "trees" if isinstance(self.classifier, RandomForest) else "svm"
        arrays = {
            each.name: getattr(self.classifier, each.name) for each in fields(self.classifier)
        }
        archive.write(path, {"qcnet": self.card.stored(), kind: arrays})

    @classmethod
    def load(cls, path: Path) -> ClassicalModel:
        stored = archive.read(path)
        card = Card.of(stored, path)
        try:
            classifier = _classifier(stored)
            known = classifier.classes
            if (
                classifier.is_sound(len(TILE_FEATURE_NAMES if card.feature_mpp else FEATURE_NAMES))
                and known.dtype.kind == "i"
                and np.array_equal(known, np.intersect1d(known, np.arange(len(card.classes))))
            ):
                return cls(classifier, card)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise unreadable(path) from error
        raise unreadable(path)


def _classifier(stored: dict[str, Any]) -> Classifier:
    if "trees" in stored:
        return RandomForest(**stored["trees"])
    if "svm" in stored:
        return SupportVectorMachine(**stored["svm"])
    if "forest" in stored:
        return format1.forest(stored["forest"])
    return format1.svm(stored["estimator"])

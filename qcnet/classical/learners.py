"""The SVM and the forests as learners, and their settings."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from qcnet.core.errors import require
from qcnet.learn.learner import Learner

if TYPE_CHECKING:
    from qcnet.learn.data import ActiveLearningData
    from qcnet.learn.model import Model
    from qcnet.study.cache import Encoder
    from qcnet.study.study import Study


class _OnFeatures(Learner):
    uses_gpu: ClassVar[bool] = False

    def encoder(self, study: Study) -> Encoder:
        from qcnet.classical.model import Features

        return Features()


@dataclass(frozen=True, kw_only=True)
class SVM(_OnFeatures):
    """An RBF support vector machine on the 38 features, searched and calibrated each round.

    Args:
        costs: The values of C to try.
        gammas: The values of gamma to try, on standardised features.
        folds: Of the cross-validation, which keeps each patient in one fold.
    """

    name: ClassVar[str] = "svm"

    costs: tuple[float, ...] = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)
    gammas: tuple[float, ...] = (0.001, 0.004, 0.016, 0.064, 0.256)
    folds: int = 5

    def __post_init__(self) -> None:
        require(
            self.costs and self.gammas and min(*self.costs, *self.gammas) > 0,
            "The SVM needs at least one cost and one gamma, all above 0.",
        )
        require(self.folds >= 2, "The SVM needs at least 2 folds.")

    def fit(self, data: ActiveLearningData) -> Model:
        from qcnet.classical.model import ClassicalModel
        from qcnet.classical.svm_fit import fit_svm
        from qcnet.core.parallel import worker_count

        rows, targets = data.training_set()
        examples = data.table[rows], targets, data.patients[rows]
        workers = worker_count(data.study.settings.workers)
        machine = fit_svm(*examples, self.costs, self.gammas, self.folds, data.seed, workers)
        return ClassicalModel(machine, data.card(len(rows)))


@dataclass(frozen=True, kw_only=True)
class Forest(_OnFeatures):
    """A random forest on the 38 features.

    Args:
        trees: How many to grow.
    """

    name: ClassVar[str] = "rf"

    trees: int = 1000

    def __post_init__(self) -> None:
        require(self.trees >= 1, "The forest needs at least one tree.")

    def fit(self, data: ActiveLearningData) -> Model:
        return self._fit(data)

    def _fit(self, data: ActiveLearningData, feature_mpp: tuple[float, ...] = ()) -> Model:
        from qcnet.classical.forest import RandomForest
        from qcnet.classical.model import ClassicalModel
        from qcnet.core.parallel import worker_count

        rows, targets = data.training_set()
        workers = worker_count(data.study.settings.workers)
        forest = RandomForest.grow(data.table[rows], targets, self.trees, data.seed, workers)
        return ClassicalModel(forest, replace(data.card(len(rows)), feature_mpp=feature_mpp))


@dataclass(frozen=True, kw_only=True)
class TileForest(Forest):
    """A random forest on the colour and texture of tiles, after Homeyer et al. (2011).

    Args:
        trees: How many to grow.
        spectral_mpp: Microns per pixel of the colour statistics; 8 is the paper's 12.5×.
        texture_mpp: Microns per pixel of the local binary patterns; 2 is the paper's 50×.
    """

    name: ClassVar[str] = "tile_forest"

    trees: int = 100
    spectral_mpp: float = 8.0
    texture_mpp: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0.1 <= self.texture_mpp <= self.spectral_mpp <= 1000,
            "texture_mpp and spectral_mpp must be from 0.1 to 1000, texture_mpp being the finer.",
        )

    @property
    def quick(self) -> bool:
        return True

    def encoder(self, study: Study) -> Encoder:
        from qcnet.classical.tile_features import TileFeatures

        return TileFeatures(study.patch_px, self.spectral_mpp, self.texture_mpp)

    def fit(self, data: ActiveLearningData) -> Model:
        return self._fit(data, (self.spectral_mpp, self.texture_mpp))

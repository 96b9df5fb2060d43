"""The learners and their settings.

Each imports its libraries only when it is fitted, so that reading a config is instant.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from qcnet.core.errors import require
from qcnet.learn.trainer_settings import TrainerSettings

if TYPE_CHECKING:
    from qcnet.learn.model import Model
    from qcnet.learn.rounds import Rehearsal, Rounds
    from qcnet.study.cache import Encoder
    from qcnet.study.study import Study


class Learner(ABC):
    """Fits a model to a round's labels. Its `repr` must show all of its settings.

    Attributes:
        uses_gpu: It takes a GPU if there is one, so its simulations then run one at a time.
    """

    name: ClassVar[str]
    uses_gpu: ClassVar[bool] = True

    @property
    def quick(self) -> bool:
        """Whether a round is brief enough to run after every few answers."""
        return False

    @abstractmethod
    def encoder(self, study: "Study") -> "Encoder":
        """What its models need computed for each patch."""

    @abstractmethod
    def fit(self, data: "Rounds") -> "Model":
        """Fit a model to `data.training_set()`."""

    def untrained(self, study: "Study") -> "Model | None":
        """Its model before any label, if it has one."""
        return None

    def rounds(
        self, study: "Study", trainer: TrainerSettings, rehearsal: "Rehearsal | None" = None
    ) -> "Rounds":
        """The `data` that `fit` is given."""
        from qcnet.learn.rounds import Rounds

        return Rounds(study, self, trainer, rehearsal)


@dataclass(frozen=True, kw_only=True)
class Scorer(Learner):
    """A pretrained network that estimates each candidate's Dice. A round refits a small head.

    Args:
        weights: A checkpoint from `qcnet pretrain`, in place of the shipped one.
        fine_tune_epochs: Train the whole network for this many epochs each round instead.
        fine_tune_rate: The learning rate for that.
    """

    name: ClassVar[str] = "scorer"

    weights: str | None = None
    fine_tune_epochs: int = 0
    fine_tune_rate: float = 1e-4

    def __post_init__(self) -> None:
        require(self.fine_tune_epochs >= 0, "fine_tune_epochs cannot be negative.")
        require(self.fine_tune_rate > 0, "fine_tune_rate must be above 0.")

    @property
    def quick(self) -> bool:
        return not self.fine_tune_epochs

    def encoder(self, study: "Study") -> "Encoder":
        return self.untrained(study).encoder

    def fit(self, data: "Rounds") -> "Model":
        from qcnet.learn.scorer import fit_scorer

        return fit_scorer(self, data)

    def untrained(self, study: "Study") -> "Model":
        from qcnet.learn.scorer import pretrained

        return pretrained(self, study)


@dataclass(frozen=True, kw_only=True)
class CNN(Learner):
    """The paper's four-channel network. The defaults are the paper's.

    Args:
        width: Scales the channels of the convolutions.
        mask: The candidate in the fourth channel, by default the last; or "all" for the share of
            candidates that mark each pixel.
        optimiser: SGD with Nesterov momentum, or Muon over one cycle.
        learning_rate: Of the first round.
        warm_rate: Later rounds start from the previous weights, at this share of that rate.
        head_only: Later rounds refit only the dense layers, on cached features.
        momentum: For SGD.
        batch_size: Crops in each step.
        crops_per_epoch: By default, one crop of each labelled patch.
        balanced: Draw each class equally often, so that the cohort's mix is not learnt.
        degrees: The largest rotation either way.
        stain_scale: The largest relative change to haematoxylin and to eosin.
        stain_shift: The largest amount added to either, in optical density.
    """

    name: ClassVar[str] = "cnn"

    width: float = 1.0
    mask: str | None = None
    optimiser: Literal["sgd", "muon"] = "sgd"
    learning_rate: float = 1e-3
    warm_rate: float = 0.1
    head_only: bool = False
    momentum: float = 0.985
    batch_size: int = 100
    crops_per_epoch: int | None = None
    balanced: bool = False
    degrees: float = 45.0
    stain_scale: float = 0.15
    stain_shift: float = 0.03

    def __post_init__(self) -> None:
        require(0 < self.width <= 4, f"The CNN's width is {self.width}. Use above 0 and up to 4.")
        require(self.learning_rate > 0 < self.warm_rate, "The CNN's rates must be above 0.")
        require(0 <= self.momentum < 1, "The CNN's momentum must be at least 0 and under 1.")
        require(
            min(self.batch_size, self.crops_per_epoch or 2) >= 2,
            "Batch norm needs a batch_size and crops_per_epoch of at least 2.",
        )

    def encoder(self, study: "Study") -> "Encoder":
        from qcnet.learn.pixels import Pixels

        return Pixels(study.classes, self.mask)

    def fit(self, data: "Rounds") -> "Model":
        from qcnet.learn.cnn import fit_cnn

        return fit_cnn(self, data)

    def rounds(
        self, study: "Study", trainer: TrainerSettings, rehearsal: "Rehearsal | None" = None
    ) -> "Rounds":
        from qcnet.learn.datamodule import ActiveLearningDataModule

        return ActiveLearningDataModule(study, self, trainer, rehearsal)


class _OnFeatures(Learner):
    uses_gpu: ClassVar[bool] = False

    def encoder(self, study: "Study") -> "Encoder":
        from qcnet.learn.classical import Features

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

    def fit(self, data: "Rounds") -> "Model":
        from qcnet.learn.classical import fit_on_features
        from qcnet.learn.svm import fit_svm

        return fit_on_features(self, data, fit_svm)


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

    def fit(self, data: "Rounds") -> "Model":
        from qcnet.learn.classical import fit_forest, fit_on_features

        return fit_on_features(self, data, fit_forest)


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

    def encoder(self, study: "Study") -> "Encoder":
        from qcnet.study.tiles import TileFeatures

        return TileFeatures(study.patch_px, self.spectral_mpp, self.texture_mpp)

    def fit(self, data: "Rounds") -> "Model":
        from qcnet.learn.classical import fit_forest, fit_on_features

        return fit_on_features(self, data, fit_forest, (self.spectral_mpp, self.texture_mpp))

"""What every learner offers.

A learner imports its libraries only when it is fitted, so that reading a config is instant.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from qcnet.learn.trainer_settings import TrainerSettings

if TYPE_CHECKING:
    from qcnet.learn.batches import Recipe
    from qcnet.learn.data import ActiveLearningData, Simulation
    from qcnet.learn.model import Model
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

    @property
    def origin(self) -> str | None:
        """A key of the pretrained weights that its settings name, if they name any."""
        return None

    @abstractmethod
    def encoder(self, study: Study) -> Encoder:
        """What its models need computed for each patch."""

    @abstractmethod
    def fit(self, data: ActiveLearningData) -> Model:
        """Fit a model to `data.training_set()`."""

    def untrained(self, study: Study) -> Model | None:
        """Its model before any label, if it has one."""
        return None

    def recipe(self, study: Study) -> Recipe:
        """How the data module's loaders serve what the encoder computed."""
        from qcnet.learn.batches import Recipe

        return Recipe()

    def data(
        self, study: Study, trainer: TrainerSettings, simulation: Simulation | None = None
    ) -> ActiveLearningData:
        """The data module that `fit` is given. A quick learner is spared Lightning's import."""
        if self.quick:
            from qcnet.learn.data import ActiveLearningData

            return ActiveLearningData(study, self, trainer, simulation)
        from qcnet.learn.datamodule import ActiveLearningDataModule

        return ActiveLearningDataModule(study, self, trainer, simulation)

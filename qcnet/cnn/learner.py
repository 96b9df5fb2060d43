"""The CNN as a learner."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from qcnet.cnn.settings import CNNSettings
from qcnet.learn.learner import Learner

if TYPE_CHECKING:
    from qcnet.learn.batches import Recipe
    from qcnet.learn.data import ActiveLearningData
    from qcnet.learn.model import Model
    from qcnet.study.cache import Encoder
    from qcnet.study.study import Study


@dataclass(frozen=True, kw_only=True)
class CNN(CNNSettings, Learner):
    """The paper's four-channel network. The defaults are the paper's."""

    name: ClassVar[str] = "cnn"

    def encoder(self, study: Study) -> Encoder:
        from qcnet.cnn.pixels import Pixels

        return Pixels(study.classes, self.mask)

    def recipe(self, study: Study) -> Recipe:
        from qcnet.cnn.training import recipe_of

        return recipe_of(self, study)

    def fit(self, data: ActiveLearningData) -> Model:
        from qcnet.cnn.training import fit_cnn
        from qcnet.learn.datamodule import ActiveLearningDataModule

        assert isinstance(data, ActiveLearningDataModule)
        return fit_cnn(self, data)

"""The rounds of a study as a Lightning data module, with the CNN's loaders."""

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader

from qcnet.cnn.augment import Augmentation
from qcnet.cnn.learner import CNN
from qcnet.cnn.pixels import Batch, PatchBatches
from qcnet.core.errors import QcnetError
from qcnet.core.parallel import worker_count
from qcnet.learn.data import ActiveLearningData, Simulation
from qcnet.learn.devices import best_device
from qcnet.learn.epochs import EvenBatches, in_order
from qcnet.learn.learner import Learner
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.study import Study

_MAX_LOADERS = 16


class ActiveLearningDataModule(ActiveLearningData, pl.LightningDataModule):
    """Owns the labelled set, the pool, the round and the last checkpoint, for any learner.

    With the CNN, which is its default, it also works with a Lightning `Trainer` of your own.
    """

    def __init__(
        self,
        study: Study,
        learner: Learner | None = None,
        trainer_settings: TrainerSettings | None = None,
        simulation: Simulation | None = None,
    ):
        pl.LightningDataModule.__init__(self)
        ActiveLearningData.__init__(self, study, learner or CNN(), trainer_settings, simulation)

    def train_dataloader(self) -> DataLoader[Batch]:
        """Batches of uint8 (N, 4, 100, 100) augmented crops, and their classes."""
        cnn, (rows, targets) = self._cnn(), self.training_set()
        augmentation = Augmentation(cnn.degrees, cnn.stain_scale, cnn.stain_shift)
        draws = cnn.crops_per_epoch or len(rows)
        if cnn.balanced:
            members = [np.flatnonzero(targets == each) for each in np.unique(targets)]
            even = np.concatenate([np.resize(each, max(map(len, members))) for each in members])
            rows, targets = rows[even], targets[even]
        batches = EvenBatches(len(rows), draws, cnn.batch_size, self.round_seed)
        workers = self.study.settings.workers
        if workers is None:  # on a CPU, the network itself needs every core
            workers = (
                0 if best_device().type == "cpu" else min(worker_count(None) - 1, _MAX_LOADERS)
            )
        return PatchBatches(self.table, rows, targets, augmentation).loader(batches, workers)

    def val_dataloader(self) -> list[DataLoader[Batch]]:
        """The test set's whole patches, if there are any. They feed curves, never a choice."""
        self._cnn()
        rows, targets = self.test_set()
        batches = in_order(len(rows), 64)
        return [PatchBatches(self.table, rows, targets).loader(batches, 0)] if batches else []

    def _cnn(self) -> CNN:
        if not isinstance(self.learner, CNN):
            raise QcnetError(f"Loaders serve the CNN. Run the {self.learner.name} with fit_round.")
        return self.learner

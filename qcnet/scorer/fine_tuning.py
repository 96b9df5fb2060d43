"""Fine-tuning the whole scorer on a study's labels."""

import copy
import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from qcnet.core.files import digest
from qcnet.core.progress import track
from qcnet.learn import trainer
from qcnet.learn.epochs import Draws, EvenBatches
from qcnet.scorer.area_network import working_side, working_views
from qcnet.scorer.head import SHARPNESS
from qcnet.scorer.module import Scorer

if TYPE_CHECKING:
    from qcnet.learn.rounds import Rounds
    from qcnet.scorer import learner as learners

_BATCH_PATCHES = 8


class _Turned(Dataset[tuple[Tensor, Tensor]]):
    """Batches of (K, 4, side, side) views and their labels, each turned and mirrored at random."""

    def __init__(self, views: Tensor, targets: Tensor):
        self.views, self.targets = views, targets

    def __getitem__(self, draws: Draws) -> tuple[Tensor, Tensor]:
        turned = [
            self.views[position].rot90(seed % 4, (-2, -1)).flip([-1] if seed & 4 else [])
            for position, seed in draws.tolist()
        ]
        return torch.stack(turned), self.targets[draws[:, 0]]


class _Preferring(pl.LightningModule):
    """Teaches a scorer to give the chosen candidate the highest estimate."""

    def __init__(self, scorer: Scorer, learning_rate: float):
        super().__init__()
        self.scorer, self.learning_rate = scorer, learning_rate

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        views, targets = batch
        self.scorer.eval()  # a few patches are too few to move batch norm's statistics
        estimates = self.scorer(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        loss = functional.cross_entropy(SHARPNESS * estimates.float(), targets)
        self.log("train_loss", loss, on_step=False, on_epoch=True, logger=False, sync_dist=True)
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), self.learning_rate)


def fine_tune(
    pretrained: Scorer, learner: learners.Scorer, data: Rounds
) -> tuple[Scorer, trainer.History]:
    """A copy of the scorer trained on the labels that name a candidate, if there are any."""
    study, (rows, targets) = data.study, data.labelled()
    naming = targets < len(study.classes)
    rows, targets = rows[naming], targets[naming]
    if len(study.classes) < 2 or not len(rows):
        return pretrained, []
    pl.seed_everything(data.round_seed, verbose=False)
    module = _Preferring(copy.deepcopy(pretrained), learner.fine_tune_rate)
    settings = replace(data.trainer_settings, max_epochs=learner.fine_tune_epochs)
    key = digest(learner, settings, data.key, rows.tolist(), targets.tolist())
    side = working_side(study.patch_px)
    with tempfile.TemporaryFile(dir=data.folder) as file:  # read once, yet not held in memory
        views = np.memmap(
            file, np.uint8, "w+", shape=(len(rows), len(study.classes), 4, side, side)
        )
        for view, row in zip(views, track(rows, "Reading labelled patches"), strict=True):
            view[:] = working_views(study.read(study.patch(row)), study.patch_px)[0].numpy()
        examples = _Turned(torch.from_numpy(views), torch.from_numpy(targets).long())
        batches = EvenBatches(len(rows), len(rows), _BATCH_PATCHES, data.round_seed)
        history = trainer.fit(
            module,
            settings,
            data.resume_file(key),
            data.board,
            first_epoch=data.round * settings.max_epochs,
            train_dataloaders=DataLoader(examples, batch_size=None, sampler=batches),
        )
    return module.scorer.eval(), history

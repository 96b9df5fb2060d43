"""Fine-tuning the scorer's map of nuclei, so that the chosen candidates overlap it best."""

import copy
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from qcnet.core.files import digest
from qcnet.core.progress import track
from qcnet.learn import trainer
from qcnet.learn.batches import loader
from qcnet.learn.callbacks import History
from qcnet.learn.data import ActiveLearningData
from qcnet.learn.epochs import Draws, EvenBatches
from qcnet.scorer.area_encoder import AreaEncoder
from qcnet.scorer.area_measures import belief, expected_dice
from qcnet.scorer.area_network import working_side, working_views
from qcnet.scorer.head import SHARPNESS
from qcnet.scorer.instance_encoder import InstanceEncoder
from qcnet.scorer.network import BeliefNetwork
from qcnet.scorer.weights import arrays_of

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


class _BelievedDice(nn.Module):
    """From (N, K, 4, side, side) views to each mask's Dice against the belief.

    The encoder is left alone, since the artefact detector depends on it.
    """

    def __init__(self, network: BeliefNetwork):
        super().__init__()
        self.network = network.requires_grad_(False)
        for layer in (network.nuclei.middle_up, network.nuclei.fine_up, network.nuclei.out):
            layer.requires_grad_(True)

    def forward(self, views: Tensor) -> Tensor:
        side = views.shape[-1] // 8 * 8
        views = views[..., :side, :side]
        nuclei = belief(self.network.nuclei(views[:, 0, :3])[:, 0].float())
        return torch.stack(
            [expected_dice(nuclei, mask / 255) for mask in views[:, :, 3].unbind(1)], 1
        )


class _Preferring(pl.LightningModule):
    """Teaches a scorer to give the chosen candidate the highest estimate."""

    def __init__(self, scorer: nn.Module, learning_rate: float):
        super().__init__()
        self.scorer, self.learning_rate = scorer, learning_rate

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        views, targets = batch
        self.scorer.eval()  # a few patches are too few to move batch norm's statistics
        loss = functional.cross_entropy(SHARPNESS * self.scorer(views).float(), targets)
        self.log("train_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), self.learning_rate)


def fine_tune(
    encoder: InstanceEncoder | AreaEncoder, data: ActiveLearningData, epochs: int, rate: float
) -> tuple[InstanceEncoder | AreaEncoder, History]:
    """A copy of the scorer trained on the answers that name a candidate, if there are any."""
    if len(data.study.classes) < 2 or not len(data.choices().rows):
        return encoder, []
    if isinstance(encoder, AreaEncoder):
        history = _train(area := copy.deepcopy(encoder.network), data, epochs, rate)
        return replace(encoder, network=area.eval()), history
    history = _train(_BelievedDice(network := encoder.weights.module()), data, epochs, rate)
    weights = replace(encoder.weights, network=arrays_of(network.state_dict()))
    return replace(encoder, weights=weights), history


def _train(scorer: nn.Module, data: ActiveLearningData, epochs: int, rate: float) -> History:
    study, (rows, targets) = data.study, data.choices()
    pl.seed_everything(data.round_seed, verbose=False)
    module, settings = _Preferring(scorer, rate), replace(data.trainer_settings, max_epochs=epochs)
    key = digest(data.learner, settings, data.key, rows.tolist(), targets.tolist())
    side = working_side(study.patch_px)
    with tempfile.TemporaryFile(dir=data.folder) as file:  # read once, yet not held in memory
        views = np.memmap(
            file, np.uint8, "w+", shape=(len(rows), len(study.classes), 4, side, side)
        )
        for view, row in zip(views, track(rows, "Reading labelled patches"), strict=True):
            view[:] = working_views(study.read(study.patch(row)), study.patch_px)[0].numpy()
        examples = _Turned(torch.from_numpy(views), torch.from_numpy(targets).long())
        batches = EvenBatches(len(rows), len(rows), _BATCH_PATCHES, data.round_seed)
        served = loader(examples, batches, workers=0)
        return trainer.fit(
            module, settings, data.resume_file(key), data.round_logs, train_dataloaders=served
        )

"""The Lightning module that trains each part of the scorer, and the U-Net's objective."""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.learn.muon import Muon
from qcnet.nuclei.metrics import Matching, Tally
from qcnet.scorer.belief import instances
from qcnet.scorer.network import OFFSET_UNIT_PX, belief_maps
from qcnet.scorer.pretrain_data import Batch

_WARM_UP = 0.03

type Objective = Callable[[nn.Module, Any], dict[str, Tensor]]
"""From a network and a batch to its `loss`, and any other figures to log."""


class Pretraining(pl.LightningModule):
    """Trains a network with Muon, at a rate that rises briefly and then falls to zero."""

    def __init__(
        self, network: nn.Module, objective: Objective, learning_rate: float, weight_decay: float
    ):
        super().__init__()
        self.network, self.objective = network, objective
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def training_step(self, batch: Any, index: int) -> Tensor:
        return self._score("train", batch)

    def validation_step(self, batch: Any, index: int) -> None:
        self._score("test", batch)

    def configure_optimizers(self) -> Any:
        optimiser = Muon(self.parameters(), self.learning_rate, self.weight_decay)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), max(0, 1 - step / steps))
        )
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def _score(self, stage: str, batch: Any) -> Tensor:
        figures = self.objective(self.network, batch)
        self.log_dict(
            {f"{stage}_{name}": value for name, value in figures.items()},
            on_step=False,
            on_epoch=True,
            sync_dist=True,
            batch_size=len(batch[0]),
        )
        return figures["loss"]


def nucleus_objective(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """The loss of the belief's maps, and outside training the PQ of the nuclei in them."""
    output = network(batch.views[:, :3]).float().contiguous()
    loss = pixel_loss(output[:, 0], batch.maps[:, 0], batch)
    loss += 2 * pixel_loss(output[:, 1], batch.maps[:, 1], batch)
    loss += offset_loss(output[:, 2:], batch)
    if network.training:
        return {"loss": loss}
    maps = (belief_maps(output) * (batch.maps[:, 2, ..., None] > 0.5)).cpu().numpy()
    matchings = map(
        Matching.of_labels, map(instances, maps), batch.labels.cpu().numpy(), strict=True
    )
    tally = sum((each.tally() for each in matchings), Tally())
    return {"loss": loss, "pq": loss.new_tensor(tally.pq)}


def pixel_loss(logits: Tensor, target: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy, over the pixels that lie in their tiles."""
    return functional.binary_cross_entropy_with_logits(logits, target, batch.maps[:, 2])


def offset_loss(offsets: Tensor, batch: Batch) -> Tensor:
    """The error in the way to a nucleus's centre."""
    target = batch.offsets / OFFSET_UNIT_PX
    errors = functional.smooth_l1_loss(offsets, target, reduction="none", beta=0.25)
    return 2 * (errors * batch.weights[:, None]).mean()

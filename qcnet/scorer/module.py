"""The scorer as a Lightning module: its network, and how that is trained."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qcnet.learn.module import DescribedModule
from qcnet.learn.muon import Muon
from qcnet.scorer.area_measures import belief, expected_dice
from qcnet.scorer.area_network import AreaNetwork

_WARM_UP = 0.03


class Scorer(AreaNetwork, DescribedModule):
    """Estimates a candidate's Dice without a reference.

    Args:
        width: Scales the channels of the convolutions; 1.0 is the paper's network.
        learning_rate: The peak of a schedule that rises briefly and then falls to zero.
    """

    kind = "scorer"

    def __init__(
        self, width: float = 0.125, learning_rate: float = 0.01, weight_decay: float = 0.05
    ):
        super().__init__(width)
        settings = {"width": width, "learning_rate": learning_rate, "weight_decay": weight_decay}
        self.save_hyperparameters({k: float(value) for k, value in settings.items()}, logger=False)

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        return self._score("train", *batch)

    def validation_step(self, batch: tuple[Tensor, Tensor], index: int) -> None:
        self._score("test", *batch)

    def configure_optimizers(self) -> Any:
        settings = self.hparams
        optimiser = Muon(self.parameters(), settings["learning_rate"], settings["weight_decay"])
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), max(0, 1 - step / steps))
        )
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def _score(self, stage: str, views: Tensor, coverage: Tensor) -> Tensor:
        logits, truth, mask = self.nucleus_logits(views), coverage / 255, views[:, 3] / 255
        loss = functional.binary_cross_entropy_with_logits(logits, truth)
        error = expected_dice(belief(logits.detach()), mask) - expected_dice(truth, mask)
        self.log_dict(
            {f"{stage}_loss": loss, f"{stage}_dice_error": error.abs().mean()},
            on_step=False,
            on_epoch=True,
            logger=False,
            sync_dist=True,
            batch_size=len(views),
        )
        return loss

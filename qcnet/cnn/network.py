"""The paper's classifier as a Lightning module."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.cnn.crops import SharedCrops
from qcnet.core.errors import require
from qcnet.core.records import MAX_CLASSES, PATCH_SIDE
from qcnet.learn.devices import fast_dtype, in_batches
from qcnet.learn.epochs import EpochSampler
from qcnet.learn.module import DescribedModule
from qcnet.learn.muon import Muon
from qcnet.learn.trunk import Trunk, dense_head

OPTIMISERS = ("sgd", "muon")
_SETTLING_BATCHES = 20
_MAP_GAIN, _MAP_WEIGHT = 4, 3


class QCNet(DescribedModule):
    """Table 1 of Wen et al. (2018), which says which candidate suits a patch.

    Args:
        width: Scales the channels of the convolutions; 1.0 is the paper's network.
        classes: Two share one sigmoid output, as in the paper. More get a softmax.
        optimiser: "sgd", the paper's, with Nesterov momentum at a constant rate; "muon" over one
            cycle, which needs far fewer steps; or a class to call with the parameters and `lr`.
            Checkpoints keep only the word "own" of such a class.
        momentum: For SGD.
    """

    kind = "cnn"

    def __init__(
        self,
        width: float = 1.0,
        classes: int = 2,
        optimiser: str | Callable[..., torch.optim.Optimizer] = "sgd",
        learning_rate: float = 1e-3,
        momentum: float = 0.985,
    ):
        super().__init__()
        require(width > 0, f"width must be above 0, not {width}.")
        require(classes >= 2, f"QCNet needs at least two classes, not {classes}.")
        require(classes <= MAX_CLASSES, f"QCNet takes up to {MAX_CLASSES} classes, not {classes}.")
        # As Python's own types, since a weights-only load refuses NumPy's.
        settings = {
            "width": float(width),
            "classes": int(classes),
            "optimiser": "own" if callable(optimiser) else str(optimiser),
            "learning_rate": float(learning_rate),
            "momentum": float(momentum),
        }
        self.save_hyperparameters(settings, logger=False)
        self._own_optimiser = optimiser if callable(optimiser) else None
        self.trunk = Trunk(width)
        self.head = dense_head(self.trunk.channels, 1 if classes == 2 else classes)

    def forward(self, crops: Tensor) -> Tensor:
        """Logits of float (N, 4, 100, 100) crops in [0, 1], mask last.

        For two classes they are (N, 1), and their sigmoid is the first candidate's probability.
        Otherwise they are (N, K).
        """
        return self.head(self._maps(crops).mean((2, 3)))

    @torch.no_grad()
    def predict_patches(self, patches: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The (N, K) probabilities of (N, 4, 256, 256) patches: the mean over 25 crops.

        Args:
            patches: Floats in [0, 1] or bytes, mask last.
            dtype: What to compute in. By default, bfloat16 where the hardware has it.
        """
        require(
            patches.shape[1:] == (4, PATCH_SIDE, PATCH_SIDE),
            f"Patches must be (N, 4, {PATCH_SIDE}, {PATCH_SIDE}), not {tuple(patches.shape)}.",
        )
        if not len(patches):
            return torch.empty(0, self.hparams["classes"], device=self.device)
        crops = SharedCrops(self.trunk, dtype or fast_dtype(self.device))
        autocast = torch.amp.is_autocast_available(self.device.type)
        with torch.autocast(self.device.type if autocast else "cpu", enabled=False):
            features = in_batches(lambda x: crops(_unit_range(x)), patches, self.device, 1, 64)
            return mean_probabilities(copy.deepcopy(self.head).eval(), features)

    def training_step(self, batch: Sequence[Tensor], index: int) -> Tensor:
        """A teacher adds each crop's (25, 25) chances of a nucleus, for two channels to learn."""
        crops, targets, *taught = batch
        maps = self._maps(crops)
        loss = self._score("train", per_class(self.head(maps.mean((2, 3)))).log_softmax(1), targets)
        for nuclei in taught:
            found = _MAP_GAIN * (maps[:, 0] - maps[:, -1]).float()
            loss = loss + _MAP_WEIGHT * functional.binary_cross_entropy_with_logits(found, nuclei)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], index: int) -> None:
        patches, targets = batch
        self._score("test", self.predict_patches(patches).clamp(min=1e-7).log(), targets)

    def predict_step(self, batch: Tensor | tuple[Tensor, Tensor], index: int) -> Tensor:
        return self.predict_patches(batch if isinstance(batch, Tensor) else batch[0])

    def configure_callbacks(self) -> pl.Callback:
        return _SettleBatchNorm()

    def configure_optimizers(self) -> Any:
        rate = self.hparams["learning_rate"]
        if self._own_optimiser:
            return self._own_optimiser(self.parameters(), lr=rate)
        require(
            self.hparams["optimiser"] in OPTIMISERS,
            f"QCNet's optimiser is '{self.hparams['optimiser']}'. Pass sgd, muon or a class.",
        )
        if self.hparams["optimiser"] == "sgd":
            momentum = self.hparams["momentum"]
            return torch.optim.SGD(self.parameters(), rate, momentum, nesterov=momentum > 0)
        optimiser = Muon(self.parameters(), rate, weight_decay=0.05)
        steps = max(10, int(self.trainer.estimated_stepping_batches))
        cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, rate, steps, pct_start=0.15, cycle_momentum=False
        )
        return [optimiser], [{"scheduler": cycle, "interval": "step"}]

    def _maps(self, crops: Tensor) -> Tensor:
        return self.trunk(_unit_range(crops).contiguous(memory_format=torch.channels_last))

    def _score(self, stage: str, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        """`targets` are (N,) classes, or a teacher's (N, K) probabilities."""
        loss = functional.cross_entropy(log_probabilities, targets)
        classes = targets.argmax(1) if targets.ndim > 1 else targets
        accuracy = (log_probabilities.argmax(1) == classes).float().mean()
        self.log_dict(
            {f"{stage}_loss": loss, f"{stage}_accuracy": accuracy},
            on_step=False,
            on_epoch=True,
            sync_dist=True,
            batch_size=len(targets),
        )
        return loss


class _SettleBatchNorm(pl.Callback):
    """Measures batch norm's statistics afresh with the final weights.

    Their running averages lag behind, and after the few steps that a small set gives they are
    still so near their starting values that the network answers the same for every patch.
    """

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        count = 1 if trainer.fast_dev_run else _SETTLING_BATCHES  # type: ignore[attr-defined]
        batches = list(islice(_further(trainer.train_dataloader, trainer.current_epoch), count))
        if batches:  # a generator is spent
            with trainer.precision_plugin.forward_context():
                torch.optim.swa_utils.update_bn(batches, module, module.device)


def _further(loader: Any, first_epoch: int) -> Iterator[object]:
    for epoch in range(first_epoch, first_epoch + _SETTLING_BATCHES):
        if isinstance(sampler := getattr(loader, "sampler", None), EpochSampler):
            sampler.set_epoch(epoch)
        yield from loader


@torch.no_grad()
def mean_probabilities(head: nn.Module, features: Tensor) -> Tensor:
    """The (N, K) mean probabilities of each patch's crops, from (N, 25, channels) features."""
    logits = per_class(head(features.float().flatten(0, 1)))
    return logits.softmax(1).unflatten(0, features.shape[:2]).mean(1)


def _unit_range(images: Tensor) -> Tensor:
    """Loaders deliver bytes, a quarter of the traffic of floats."""
    return images / 255 if images.dtype == torch.uint8 else images


def per_class(logits: Tensor) -> Tensor:
    """One logit for each class. The softmax of (z, 0) is the sigmoid of z."""
    return functional.pad(logits.float(), (0, 1)) if logits.shape[1] == 1 else logits.float()

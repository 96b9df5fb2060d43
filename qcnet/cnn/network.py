"""The paper's classifier as a Lightning module."""

import copy
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.cnn.crops import SharedCrops
from qcnet.core.errors import require
from qcnet.core.records import MAX_CLASSES, PATCH_SIDE
from qcnet.learn.devices import fast_dtype, in_batches
from qcnet.learn.module import DescribedModule
from qcnet.learn.muon import Muon
from qcnet.learn.trunk import Trunk, dense_head


class QCNet(DescribedModule):
    """Table 1 of Wen et al. (2018), which says which candidate suits a patch.

    Args:
        width: Scales the channels of the convolutions; 1.0 is the paper's network.
        classes: Two share one sigmoid output, as in the paper. More get a softmax.
        optimiser: The paper's SGD with Nesterov momentum at a constant rate, or Muon over one
            cycle, which needs far fewer steps.
        momentum: For SGD.
    """

    kind = "cnn"

    def __init__(
        self,
        width: float = 1.0,
        classes: int = 2,
        optimiser: Literal["sgd", "muon"] = "sgd",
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
            "optimiser": str(optimiser),
            "learning_rate": float(learning_rate),
            "momentum": float(momentum),
        }
        self.save_hyperparameters(settings, logger=False)
        self.trunk = Trunk(width)
        self.head = dense_head(self.trunk.channels, 1 if classes == 2 else classes)

    def forward(self, crops: Tensor) -> Tensor:
        """Logits of float (N, 4, 100, 100) crops in [0, 1], mask last.

        For two classes they are (N, 1), and their sigmoid is the first candidate's probability.
        Otherwise they are (N, K).
        """
        maps = self.trunk(_unit_range(crops).contiguous(memory_format=torch.channels_last))
        return self.head(maps.mean((2, 3)))

    def predict_patches(self, patches: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The (N, K) probabilities of (N, 4, 256, 256) patches: the mean over 25 crops.

        Args:
            patches: Floats in [0, 1] or bytes, mask last.
            dtype: What to compute in. By default, bfloat16 where the hardware has it.
        """
        return self.frozen(dtype)(patches)

    def frozen(self, dtype: torch.dtype | None = None) -> FrozenQCNet:
        """`predict_patches` with its set-up done once, for many calls on the present weights."""
        return FrozenQCNet(self, dtype or fast_dtype(self.device))

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        crops, targets = batch
        logits = per_class(self(crops))
        return self._score("train", logits.log_softmax(1), targets)

    def validation_step(self, batch: tuple[Tensor, Tensor], index: int) -> None:
        patches, targets = batch
        self._score("test", self.predict_patches(patches).clamp(min=1e-7).log(), targets)

    def predict_step(self, batch: Tensor, index: int) -> Tensor:
        return self.predict_patches(batch)

    def configure_optimizers(self) -> Any:
        rate = self.hparams["learning_rate"]
        if self.hparams["optimiser"] == "sgd":
            momentum = self.hparams["momentum"]
            return torch.optim.SGD(self.parameters(), rate, momentum, nesterov=momentum > 0)
        optimiser = Muon(self.parameters(), rate, weight_decay=0.05)
        steps = max(10, int(self.trainer.estimated_stepping_batches))
        cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, rate, steps, pct_start=0.15, cycle_momentum=False
        )
        return [optimiser], [{"scheduler": cycle, "interval": "step"}]

    def _score(self, stage: str, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        loss = functional.nll_loss(log_probabilities, targets)
        accuracy = (log_probabilities.argmax(1) == targets).float().mean()
        self.log_dict(
            {f"{stage}_loss": loss, f"{stage}_accuracy": accuracy},
            on_step=False,
            on_epoch=True,
            logger=False,
            sync_dist=True,
            batch_size=len(targets),
        )
        return loss


class FrozenQCNet(nn.Module):
    """A copy of a `QCNet` on the tuned path: (N, 4, 256, 256) patches to (N, K) probabilities."""

    def __init__(self, model: QCNet, dtype: torch.dtype):
        super().__init__()
        self.crops = SharedCrops(model.trunk, dtype)
        self.head = copy.deepcopy(model.head).eval()
        self.channels = model.trunk.channels
        self.device = model.device

    def forward(self, patches: Tensor) -> Tensor:
        return self.judge(self.features(patches))

    @torch.no_grad()
    def features(self, patches: Tensor) -> Tensor:
        """The trunk's average over each crop: (N, 25, channels)."""
        require(
            patches.shape[1:] == (4, PATCH_SIDE, PATCH_SIDE),
            f"Patches must be (N, 4, {PATCH_SIDE}, {PATCH_SIDE}), not {tuple(patches.shape)}.",
        )
        if not len(patches):
            return torch.empty(0, 25, self.channels, device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            return in_batches(
                lambda each: self.crops(_unit_range(each)),
                patches,
                self.device,
                on_cpu=1,
                on_gpu=64,
            )

    @torch.no_grad()
    def judge(self, features: Tensor) -> Tensor:
        """The mean probabilities of each patch's crops, from their features."""
        with torch.autocast(self.device.type, enabled=False):
            logits = per_class(self.head(features.to(self.device).float().flatten(0, 1)))
        return logits.softmax(1).unflatten(0, features.shape[:2]).mean(1)


def _unit_range(images: Tensor) -> Tensor:
    """Loaders deliver bytes, a quarter of the traffic of floats."""
    return images / 255 if images.dtype == torch.uint8 else images


def per_class(logits: Tensor) -> Tensor:
    """One logit for each class. The softmax of (z, 0) is the sigmoid of z."""
    return functional.pad(logits.float(), (0, 1)) if logits.shape[1] == 1 else logits.float()

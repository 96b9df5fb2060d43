"""The callbacks that qcnet adds to Lightning's Trainer."""

import logging
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch.nn import functional
from torchvision.utils import draw_segmentation_masks, make_grid

from qcnet.core.errors import QcnetError
from qcnet.core.memory import keeping_freed_memory
from qcnet.core.progress import bar, in_worker, say
from qcnet.learn.network_file import read_tensors
from qcnet.learn.tensorboard_log import MAX_PICTURES
from qcnet.learn.trunk import Trunk

_STEPS_WORTH_COMPILING = 20_000

type History = list[dict[str, float]]
"""For each epoch: its number, the seconds trained so far, and whatever the module logged."""


class ShowCrops(pl.Callback):
    """Shows TensorBoard the first batch as the network gets it, with any mask outlined."""

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int
    ) -> None:
        if not index == trainer.global_step == trainer.global_rank == 0:
            return
        sheet = make_grid(batch[0][:MAX_PICTURES].cpu(), nrow=4, padding=4)
        if len(sheet) > 3:
            outside = (sheet[3:4] == 0).float()
            outline = functional.max_pool2d(outside, 3, stride=1, padding=1) > outside
            sheet = draw_segmentation_masks(sheet[:3], outline, alpha=1, colors="lime")
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image("augmented_crops", sheet, 0)


class ProcessSetUp(pl.Callback):
    """What each process does for itself before it trains. Leaving `undo` reverses it."""

    def __init__(self, compile: bool | None):
        self.compile = compile
        self.undo = ExitStack()

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        quieten()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if module.device.type == "cpu":
            self.undo.enter_context(keeping_freed_memory())
        long = trainer.estimated_stepping_batches >= _STEPS_WORTH_COMPILING
        if self.compile or (self.compile is None and long and module.device.type == "cuda"):
            for trunk in module.modules():
                if isinstance(trunk, Trunk):
                    _compile(trunk, module.device)


def _compile(trunk: Trunk, device: torch.device) -> None:
    try:  # on something small first, as a machine may have no compiler
        torch.compile(functional.silu)(torch.ones(8, device=device))
    except RuntimeError as error:
        say(f"Training without torch.compile: {str(error).strip().splitlines()[0]}")
    else:
        trunk.compile()


def quieten() -> None:
    """Silence Lightning's announcements, and its advice on workers and logging."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.simplefilter("ignore", PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec")


class SaveEpochs(pl.callbacks.Checkpoint):
    """Shows progress, and records and saves each finished epoch, after every other callback."""

    def __init__(self, resume_file: Path):
        self.resume_file = resume_file
        self.history: History = []
        self.bars = ExitStack()

    def saved(self) -> tuple[History, int]:
        """The epochs in the resume file, and the steps that they took. A damaged one is deleted."""
        if not self.resume_file.exists():
            return [], 0
        try:
            saved = read_tensors(self.resume_file)
        except QcnetError:
            say(f"{self.resume_file} cannot be read, so training starts from its first epoch.")
            self.resume_file.unlink()
            return [], 0
        return saved["callbacks"][self.state_key]["history"], saved["global_step"]

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        batches = int(trainer.estimated_stepping_batches) * trainer.accumulate_grad_batches
        if not trainer.is_global_zero or trainer.progress_bar_callback:
            self.bars.callback(in_worker.reset, in_worker.set(True))
        self._advance = self.bars.enter_context(bar("Training", batches))
        self._advance(trainer.global_step * trainer.accumulate_grad_batches)
        self._start = time.perf_counter() - (self.history[-1]["seconds"] if self.history else 0)

    def on_train_batch_end(self, *_: Any) -> None:
        self._advance(1)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        trainer.callback_metrics.clear()  # or an old validation score would be recorded again
        epoch, seconds = trainer.current_epoch + 1, time.perf_counter() - self._start
        self.history.append(metrics | {"epoch": epoch, "seconds": seconds})
        if epoch != trainer.max_epochs and not 0 <= trainer.max_steps <= trainer.global_step:
            trainer.save_checkpoint(self.resume_file, weights_only=False)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        # The last epoch is saved only now, after the other callbacks have finished the weights.
        # A run resumed with no epoch left never calls them.
        trainer.save_checkpoint(self.resume_file, weights_only=False)
        self.bars.close()

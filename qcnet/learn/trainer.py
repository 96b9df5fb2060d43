"""Running Lightning's Trainer: tuned, resumable by epoch, and truthful about how it ended."""

import logging
import signal
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from qcnet.core.errors import QcnetError, require
from qcnet.core.files import atomic
from qcnet.core.progress import bar
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nn.hardware import best_device, fast_dtype

History = list[dict[str, float]]
"""For each epoch: its number, the seconds trained so far, and whatever the module logged."""


def fit(
    module: pl.LightningModule,
    settings: TrainerSettings,
    resume_file: Path,
    logger: Logger | None = None,
    callbacks: Sequence[pl.Callback] = (),
    first_epoch: int = 0,
    **data: Any,
) -> History:
    """Train a module with a Trainer of its own, since a finished one takes no more steps.

    Args:
        resume_file: Where each finished epoch is saved, and training resumes from. Its name
            should cover the data and settings. The caller removes it once the result is safe.
        logger: Gets the module's epoch metrics, at steps counted from `first_epoch`.
        data: `datamodule`, or `train_dataloaders` and `val_dataloaders`.
    """
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    epochs = _Epochs(resume_file, first_epoch)
    trainer = _trainer(settings, logger, [*callbacks, epochs])
    resume_from = resume_file.absolute() if resume_file.exists() else None
    try:
        with warnings.catch_warnings(), epochs.bars:
            warnings.simplefilter("ignore", PossibleUserWarning)  # advice on workers and logging
            warnings.filterwarnings("ignore", ".*LeafSpec")
            trainer.fit(module.train(), ckpt_path=resume_from, weights_only=True, **data)
    except SystemExit:
        if not trainer.received_sigterm:
            raise KeyboardInterrupt from None  # Lightning turns this one into exit status 1
    if trainer.received_sigterm:  # and this one into 0
        raise SystemExit(128 + signal.SIGTERM)
    require(trainer.global_step, "Training took no step. Check the trainer's limits.")
    require(
        all(weight.isfinite().all() for weight in module.parameters()),
        "Training diverged. Lower the learning rate.",
    )
    return epochs.history


def _trainer(
    settings: TrainerSettings, logger: Logger | None, callbacks: list[pl.Callback]
) -> pl.Trainer:
    device = torch.device("cpu") if settings.accelerator == "cpu" else best_device()
    fast = "bf16-mixed" if fast_dtype(device) == torch.bfloat16 else 32
    try:
        return pl.Trainer(
            **asdict(settings) | {"precision": settings.precision or fast},
            devices=1,
            benchmark=not settings.deterministic,
            logger=logger or False,
            callbacks=callbacks,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
    except (MisconfigurationException, ValueError) as error:
        raise QcnetError(f"Change the trainer settings: {error}") from error


class _Epochs(pl.Callback):
    """Shows progress, and records, logs and saves each finished epoch."""

    def __init__(self, resume_file: Path, first_epoch: int):
        self.resume_file, self.first_epoch = resume_file, first_epoch
        self.history: History = []
        self.bars = ExitStack()

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        batches = int(trainer.estimated_stepping_batches) * trainer.accumulate_grad_batches
        self._advance = self.bars.enter_context(bar("Training", batches))
        self._advance(trainer.global_step * trainer.accumulate_grad_batches)
        self._start = time.perf_counter() - (self.history[-1]["seconds"] if self.history else 0)

    def on_train_batch_end(self, *_: Any) -> None:  # type: ignore[override]
        self._advance(1)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        trainer.callback_metrics.clear()  # or an old validation score would be recorded again
        epoch = trainer.current_epoch + 1
        self.history.append(
            metrics | {"epoch": epoch, "seconds": time.perf_counter() - self._start}
        )
        if trainer.logger:
            by_epoch = {f"by_epoch/{name}": value for name, value in metrics.items()}
            trainer.logger.log_metrics(by_epoch, self.first_epoch + epoch)
        with atomic(self.resume_file) as draft:
            trainer.save_checkpoint(draft, weights_only=False)

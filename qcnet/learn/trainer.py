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
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from qcnet.core.errors import QcnetError, require
from qcnet.core.memory import keeping_freed_memory
from qcnet.core.progress import bar, in_worker, say
from qcnet.imaging.overlay import outlined
from qcnet.learn.board import MAX_PICTURES, Board
from qcnet.learn.devices import best_device, fast_dtype
from qcnet.learn.network_file import read_tensors, write_checkpoint
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.learn.trunk import Trunk

_PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: 32}
_STEPS_WORTH_COMPILING = 20_000

History = list[dict[str, float]]
"""For each epoch: its number, the seconds trained so far, and whatever the module logged."""


def fit(
    module: pl.LightningModule,
    settings: TrainerSettings,
    resume_file: Path,
    board: Board | None = None,
    callbacks: Sequence[pl.Callback] = (),
    first_epoch: int = 0,
    **data: Any,
) -> History:
    """Train a module with a Trainer of its own, since a finished one takes no more steps.

    Args:
        resume_file: Where each finished epoch is saved, and training resumes from. Its name
            should cover the data and settings. The caller removes it once the result is safe.
        board: Gets the module's epoch metrics, at steps counted from `first_epoch`.
        data: `train_dataloaders`, which draws from an `EpochSampler`, and any `val_dataloaders`.
    """
    epochs = _Epochs(resume_file, board, first_epoch)
    callbacks = [set_up := _SetUp(settings.compile), *callbacks, epochs]
    done = epochs.saved()
    resume_from = resume_file.absolute() if done else None
    # Workers start fetching before Lightning has restored the epoch.
    data["train_dataloaders"].sampler.set_epoch(len(done))
    try:
        with warnings.catch_warnings(), epochs.bars, set_up.undo:
            _quieten()
            trainer = _trainer(settings, callbacks)
            trainer.fit(module.train(), ckpt_path=resume_from, weights_only=True, **data)
    except SystemExit:
        if not trainer.received_sigterm:
            raise KeyboardInterrupt from None  # Lightning turns this one into exit status 1
    if trainer.received_sigterm:  # and this one into 0
        raise SystemExit(128 + signal.SIGTERM)
    require(resume_file.exists(), "Training took no step. Check the trainer's limits.")
    require(
        all(weight.isfinite().all() for weight in module.parameters()),
        "Training diverged. Lower the learning rate.",
    )
    return epochs.saved()  # from the file, since under DDP they ran in other processes


class ShowCrops(pl.Callback):
    """Shows the first batch of a round as the network gets it, with its mask outlined."""

    def __init__(self, board: Board, step: int):
        self.board, self.step = board, step

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int
    ) -> None:
        if index == trainer.global_step == trainer.global_rank == 0:
            crops = batch[0][:MAX_PICTURES].permute(0, 2, 3, 1).cpu().numpy()
            pictures = [outlined(crop[..., :3], [crop[..., 3] > 0]) for crop in crops]
            self.board.pictures("augmented_crops", pictures, self.step)


def _trainer(settings: TrainerSettings, callbacks: list[pl.Callback]) -> pl.Trainer:
    device = torch.device("cpu") if settings.accelerator == "cpu" else best_device()
    arguments: dict[str, Any] = asdict(settings) | {
        "precision": settings.precision or _PRECISIONS[fast_dtype(device)]
    }
    del arguments["compile"]
    try:
        return pl.Trainer(
            **arguments,
            # Plain DDP would run the whole command again for each rank. Spawned ranks only train,
            # and with this environment they are spawned inside a SLURM job too.
            strategy="ddp_spawn" if settings.devices > 1 else "auto",
            plugins=[LightningEnvironment(), _AtomicCheckpoints()],
            use_distributed_sampler=False,
            benchmark=not settings.deterministic,
            logger=False,
            callbacks=callbacks,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
    except (MisconfigurationException, ValueError) as error:
        raise QcnetError(f"Change the trainer settings: {error}") from error


def _quieten() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.simplefilter("ignore", PossibleUserWarning)  # advice on workers and logging
    warnings.filterwarnings("ignore", ".*LeafSpec")


class _AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own saving stages on another file system, and swallows a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(Path(path), checkpoint)


class _SetUp(pl.Callback):
    """What each process does for itself before it trains."""

    def __init__(self, compile: bool | None):
        self.compile = compile
        self.undo = ExitStack()

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        _quieten()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if module.device.type == "cpu":
            self.undo.enter_context(keeping_freed_memory())
        long = trainer.estimated_stepping_batches >= _STEPS_WORTH_COMPILING
        if self.compile or (self.compile is None and long and module.device.type == "cuda"):
            import torch._dynamo

            torch._dynamo.config.suppress_errors = True
            for trunk in module.modules():
                if isinstance(trunk, Trunk):
                    trunk.compile()


class _Epochs(pl.Callback):
    """Shows progress, and records, logs and saves each finished epoch."""

    def __init__(self, resume_file: Path, board: Board | None, first_epoch: int):
        self.resume_file, self.board, self.first_epoch = resume_file, board, first_epoch
        self.history: History = []
        self.bars = ExitStack()

    def saved(self) -> History:
        """The epochs in the resume file. A damaged one is deleted."""
        if not self.resume_file.exists():
            return []
        try:
            return read_tensors(self.resume_file)["callbacks"][self.state_key]["history"]
        except QcnetError:
            say(f"{self.resume_file} is damaged, so training starts from its first epoch.")
            self.resume_file.unlink()
            return []

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        batches = int(trainer.estimated_stepping_batches) * trainer.accumulate_grad_batches
        in_worker.set(in_worker.get() or not trainer.is_global_zero)
        self._advance = self.bars.enter_context(bar("Training", batches))
        self._advance(trainer.global_step * trainer.accumulate_grad_batches)
        self._start = time.perf_counter() - (self.history[-1]["seconds"] if self.history else 0)

    def on_train_batch_end(self, *_: Any) -> None:
        self._advance(1)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        trainer.callback_metrics.clear()  # or an old validation score would be recorded again
        epoch = trainer.current_epoch + 1
        self.history.append(
            metrics | {"epoch": epoch, "seconds": time.perf_counter() - self._start}
        )
        if self.board and trainer.is_global_zero:
            self.board.scalars("by_epoch", metrics, self.first_epoch + epoch)
        if epoch != trainer.max_epochs and not 0 <= trainer.max_steps <= trainer.global_step:
            trainer.save_checkpoint(self.resume_file, weights_only=False)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        # The last epoch is saved only now, after the other callbacks have finished the weights.
        # A run resumed with no epoch left never calls them.
        trainer.save_checkpoint(self.resume_file, weights_only=False)
        self.bars.close()

"""Running Lightning's Trainer: tuned, resumable by epoch, and truthful about how it ended."""

import signal
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from qcnet.core.errors import QcnetError, require
from qcnet.core.progress import say
from qcnet.learn.callbacks import History, ProcessSetUp, SaveEpochs, quieten
from qcnet.learn.components import instances
from qcnet.learn.devices import CPU, best_device, devices, fast_dtype, sole_use
from qcnet.learn.network_file import write_checkpoint
from qcnet.learn.tensorboard_log import raise_write_errors_once
from qcnet.learn.trainer_settings import TrainerSettings

_PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: 32}


def fit(
    module: pl.LightningModule,
    settings: TrainerSettings,
    resume_file: Path,
    logs: Path | None = None,
    callbacks: Sequence[pl.Callback] = (),
    **loaders: Any,
) -> History:
    """Train a module with a Trainer of its own, since a finished one takes no more steps.

    Args:
        resume_file: Where each finished epoch is saved, and training resumes from. Its name
            should cover the data and settings. The caller removes it once the result is safe.
        logs: A folder for this run's curves alone. They replace those of any other run.
        loaders: `train_dataloaders`, which draws from an `EpochSampler`, and any `val_dataloaders`.
    """
    epochs, set_up = SaveEpochs(resume_file), ProcessSetUp(settings.compile)
    done, steps = epochs.saved()
    if done:
        say(f"Resuming after epoch {len(done)} of {settings.max_epochs}, from {resume_file}.")
    # Workers start fetching before Lightning has restored the epoch.
    loaders["train_dataloaders"].sampler.set_epoch(len(done))
    device = CPU if settings.accelerator == "cpu" else best_device()
    try:
        with warnings.catch_warnings(), epochs.bars, set_up.undo, sole_use(device):
            quieten()
            trainer = _trainer(settings, device, logs, steps, [set_up, *callbacks], epochs)
            resume_from = resume_file.absolute() if done else None
            trainer.fit(module.train(), ckpt_path=resume_from, weights_only=True, **loaders)
    except MisconfigurationException as error:
        raise QcnetError(f"Change the trainer settings: {error}") from error
    except SystemExit:
        if not trainer.received_sigterm:
            raise KeyboardInterrupt from None  # Lightning turns this one into exit status 1
    finally:
        torch.backends.cudnn.benchmark = False  # it would time every size of batch in prediction
    if trainer.received_sigterm:  # and this one into 0
        raise SystemExit(128 + signal.SIGTERM)
    require(resume_file.exists(), "Training took no step. Check the trainer's limits.")
    require(
        all(weight.isfinite().all() for weight in module.parameters()),
        "Training diverged. Lower the learning rate.",
    )
    history, _ = epochs.saved()  # from the file, since under DDP they ran in other processes
    if settings.fast_dev_run:
        resume_file.unlink()
    return history


def _trainer(
    settings: TrainerSettings,
    device: torch.device,
    logs: Path | None,
    steps_done: int,
    callbacks: list[pl.Callback],
    epochs: SaveEpochs,
) -> pl.Trainer:
    root = settings.default_root_dir or logs
    arguments = vars(settings) | _placement(settings, device)
    del arguments["compile"]
    try:
        callbacks += instances(settings.callbacks, pl.Callback, "pytorch_lightning.callbacks")
        if settings.enable_checkpointing and not any(
            isinstance(each, pl.callbacks.Checkpoint) for each in callbacks
        ):
            callbacks.append(pl.callbacks.ModelCheckpoint(save_on_train_epoch_end=True))
        arguments |= {
            "logger": _loggers(settings, root, steps_done) or False,
            "callbacks": [*callbacks, epochs],
            "default_root_dir": root,
            "enable_checkpointing": True,
            # With this environment, ranks are spawned inside a SLURM job too.
            "plugins": [LightningEnvironment(), _AtomicCheckpoints()],
            "use_distributed_sampler": False,
        }
        return pl.Trainer(**arguments)
    except (TypeError, ValueError, ImportError) as error:
        raise QcnetError(f"Change the trainer settings: {error}") from error


def _placement(settings: TrainerSettings, device: torch.device) -> dict[str, Any]:
    """The Trainer's arguments that follow from `--device`."""
    accelerator, wanted = settings.accelerator, settings.devices
    if accelerator == "auto":
        accelerator = device.type
    if wanted in ("auto", -1):
        wanted = [each.index for each in devices()] if device.type == "cuda" else 1
    elif wanted == 1 and device.type == "cuda":
        wanted = [device.index]
    several = wanted != 1 and not (isinstance(wanted, list) and len(wanted) == 1)
    # Plain DDP would run the whole command again for each rank. Spawned ranks only train.
    spawned = settings.strategy == "ddp" or (several and settings.strategy == "auto")
    return {
        "accelerator": accelerator,
        "devices": wanted,
        "strategy": "ddp_spawn" if spawned else settings.strategy.replace("ddp_f", "ddp_spawn_f"),
        "precision": settings.precision or _PRECISIONS[fast_dtype(device)],
        "benchmark": not settings.deterministic
        if settings.benchmark is None
        else settings.benchmark,
    }


def _loggers(settings: TrainerSettings, root: str | Path | None, steps_done: int) -> list[Logger]:
    raise_write_errors_once()
    if not isinstance(settings.logger, bool):
        home = "pytorch_lightning.loggers"
        return instances(settings.logger, Logger, home, save_dir=root or ".")  # type: ignore[type-abstract]
    if not settings.logger or root is None or settings.fast_dev_run:
        return []
    if settings.default_root_dir:  # which every round shares, so Lightning numbers them
        return [TensorBoardLogger(root, default_hp_metric=False)]
    if not steps_done:
        for earlier in Path(root).glob("events.out.tfevents.*"):
            earlier.unlink()
    resumed: dict[str, Any] = {"purge_step": steps_done} if steps_done else {}
    return [TensorBoardLogger(root, name="", version="", default_hp_metric=False, **resumed)]


class _AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own saving stages on another file system, and swallows a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(Path(path), checkpoint)

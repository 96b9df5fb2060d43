"""The `trainer` section of a config. It is kept apart so that reading a config needs no torch."""

from dataclasses import dataclass

from qcnet.core.errors import require


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Arguments of Lightning's Trainer, for learners that train a network.

    Args:
        max_epochs: Epochs in each round.
        max_steps: Stop a round after this many steps; -1 for no limit.
        accelerator: auto, cpu, cuda or mps.
        devices: How many to train on, through DDP. They divide each batch between them.
        precision: As Lightning names it. By default bf16-mixed where the hardware has it,
            16-mixed on older GPUs, else 32.
        compile: Use torch.compile, which repays its start-up only on long runs. Whatever it
            cannot compile runs as usual. By default, for long runs on CUDA.
        check_val_every_n_epoch: How often to score the held-out patches, for the curves only.
        limit_train_batches: At most this many batches in an epoch.
        accumulate_grad_batches: Batches to each optimiser step.
        gradient_clip_val: Clip the gradient's norm to this.
        deterministic: Use only repeatable GPU kernels.
    """

    max_epochs: int = 80
    max_steps: int = -1
    accelerator: str = "auto"
    devices: int = 1
    precision: str | int | None = None
    compile: bool | None = None
    check_val_every_n_epoch: int = 4
    limit_train_batches: int | None = None
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    deterministic: bool = False

    def __post_init__(self) -> None:
        for name in ("max_epochs", "devices", "check_val_every_n_epoch", "accumulate_grad_batches"):
            require(getattr(self, name) >= 1, f"trainer.{name} must be at least 1.")

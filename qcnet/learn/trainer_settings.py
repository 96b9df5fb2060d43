"""The `trainer` section of a config. It is kept apart so that reading a config needs no torch."""

from dataclasses import dataclass, field

from qcnet.core.errors import require
from qcnet.learn.components import Component


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Arguments of Lightning's Trainer, for learners that train a network.

    Args:
        max_epochs: Epochs in each round.
        min_epochs: Train for at least this many, whatever a callback says.
        max_steps: Stop a round after this many steps; -1 for no limit.
        min_steps: Take at least this many.
        max_time: Stop a round after this long, as "DD:HH:MM:SS".
        accelerator: cpu, cuda or mps, for training alone. With auto, as --device.
        devices: How many to train on, a list of their numbers, or auto for all. They divide each
            batch between them.
        strategy: As Lightning names it. With several devices, auto and ddp mean ddp_spawn.
        sync_batchnorm: Share batch norm's statistics between GPUs.
        precision: As Lightning names it. By default bf16-mixed where the hardware has it,
            16-mixed on older GPUs, else 32.
        compile: Use torch.compile, which repays its start-up only on long runs. Whatever it
            cannot compile runs as usual. By default, for long runs on CUDA.
        logger: true for TensorBoard, false for none, or one or more of Lightning's loggers, each a
            name such as CSVLogger, a class path, or a class_path with init_args.
        callbacks: Lightning's or your own, named in the same ways.
        fast_dev_run: Try one batch, or this many, and save no round.
        check_val_every_n_epoch: How often to score the held-out patches, for the curves only.
        val_check_interval: Also score them within an epoch, after this share or number of batches.
        num_sanity_val_steps: Batches of them to try before training.
        limit_train_batches: At most this number or share of the batches in an epoch.
        limit_val_batches: The same for held-out patches.
        log_every_n_steps: For metrics that are logged by step.
        default_root_dir: Where loggers and callbacks write. By default, beside the run's curves.
        enable_checkpointing: Keep Lightning's own checkpoint there too. Rounds are always saved.
        enable_progress_bar: Show Lightning's bar in place of qcnet's.
        enable_model_summary: Print the network's layers.
        profiler: simple, advanced or pytorch.
        detect_anomaly: Stop at the operation that first gives NaN.
        accumulate_grad_batches: Batches to each optimiser step.
        gradient_clip_val: Clip the gradient to this.
        gradient_clip_algorithm: By its norm, the default, or by value.
        deterministic: Use only repeatable GPU kernels.
        benchmark: Have cuDNN time its kernels. By default, unless deterministic.
    """

    max_epochs: int = 80
    min_epochs: int | None = None
    max_steps: int = -1
    min_steps: int | None = None
    max_time: str | None = None
    accelerator: str = "auto"
    devices: int | list[int] | str = 1
    strategy: str = "auto"
    sync_batchnorm: bool = False
    precision: str | int | None = None
    compile: bool | None = None
    logger: bool | list[Component | str] | Component | str = True
    callbacks: list[Component | str] | Component | str = field(default_factory=list)
    fast_dev_run: bool | int = False
    check_val_every_n_epoch: int = 4
    val_check_interval: int | float | None = None
    num_sanity_val_steps: int = 0
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    log_every_n_steps: int = 50
    default_root_dir: str | None = None
    enable_checkpointing: bool = False
    enable_progress_bar: bool = False
    enable_model_summary: bool = False
    profiler: str | None = None
    detect_anomaly: bool = False
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    deterministic: bool = False
    benchmark: bool | None = None

    def __post_init__(self) -> None:
        for name in ("max_epochs", "check_val_every_n_epoch", "accumulate_grad_batches"):
            require(getattr(self, name) >= 1, f"trainer.{name} must be at least 1.")
        require(self.devices, "trainer.devices must be at least 1.")

    @property
    def fewest_ranks(self) -> int:
        """How many devices divide each batch, as far as the settings say."""
        if isinstance(self.devices, list):
            return len(self.devices)
        return max(1, self.devices) if isinstance(self.devices, int) else 1

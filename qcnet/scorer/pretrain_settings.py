"""The settings of `qcnet pretrain`. They are kept apart so that reading a config needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from qcnet.core.errors import require
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.settings import StudySettings


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(StudySettings):
    """Train a scorer from reference nuclei.

    The result works at any patch size. `patch_px` sets only the size at which it is scored and
    its embedding is scaled.

    Args:
        checkpoint: A scorer to train further, whose width is then kept. By default, start afresh.
        width: Scales the channels of the network; 1.0 is the paper's.
        learning_rate: The peak learning rate.
        weight_decay: Decoupled, as in AdamW.
        batch_size: Crops in each step.
        steps_per_epoch: Crops are made on the fly, so an epoch is as long as this says.
        crop_px: The side of a training crop at 0.5 µm/px; a multiple of 4.
        max_tiles: The most 128 µm tiles to sample from the slides. Each takes 1 MB of memory.
        generated_share: The share of crops that show drawn tissue.
        generated_tiles: How many tiles of it to draw.
        held_out: Keep a fifth of the patients out of training, and score on them. A manifest's
            own test split is always kept out.
    """

    checkpoint: Path | None = None
    width: float = 0.125
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    batch_size: int = 8
    steps_per_epoch: int = 250
    crop_px: int = 96
    max_tiles: int = 1000
    generated_share: float = 0.2
    generated_tiles: int = 400
    held_out: bool = True
    trainer: TrainerSettings = field(default_factory=TrainerSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (
            "width", "learning_rate", "batch_size", "steps_per_epoch", "max_tiles",
            "generated_tiles",
        ):  # fmt: skip
            require(getattr(self, name) > 0, f"{name} must be above 0.")
        require(
            self.batch_size >= self.trainer.devices,
            "The devices divide each batch, so batch_size must be at least trainer.devices.",
        )
        require(self.weight_decay >= 0, "weight_decay cannot be negative.")
        require(0 <= self.generated_share <= 1, "generated_share must be from 0 to 1.")
        require(
            self.crop_px in range(16, 513, 4),
            f"crop_px is {self.crop_px}. It must be a multiple of 4 from 16 to 512.",
        )

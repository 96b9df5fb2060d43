"""The settings of `qcnet pretrain`. They are kept apart so that reading a config needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from qcnet.core.errors import require
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.settings import StudySettings


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(StudySettings):
    """Train a scorer from reference nuclei.

    The result works at any patch size.

    Args:
        checkpoint: A scorer to train further, whose width is then kept. By default, start afresh.
        width: Scales the channels of the network.
        learning_rate: The peak learning rate.
        weight_decay: Decoupled, as in AdamW.
        batch_size: Crops in each step.
        steps_per_epoch: Crops are made on the fly, so an epoch is as long as this says.
        crop_px: The side of a training crop at 0.5 µm/px; a multiple of 8.
        max_tiles: The most 128 µm tiles to sample from the slides. Each takes 3 MB of memory.
        generated_share: The share of crops that show drawn tissue.
        generated_tiles: How many tiles of it to draw.
        crowded_share: The share of the other crops in which nuclei were pasted side by side.
        held_out: Keep a fifth of each manifest's patients out of training, and score and
            calibrate on them. A manifest's own test split is always kept out, and used instead.
        rival_epochs: How long each of the rival segmenters trains. By default a fortieth as long
            as the network.
        artefact_epochs: How long the artefact head trains. By default a quarter as long.
    """

    checkpoint: Path | None = None
    width: float = 0.125
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    batch_size: int = 12
    steps_per_epoch: int = 250
    crop_px: int = 64
    max_tiles: int = 1000
    generated_share: float = 0.2
    generated_tiles: int = 400
    crowded_share: float = 0.2
    held_out: bool = True
    rival_epochs: int | None = None
    artefact_epochs: int | None = None
    trainer: TrainerSettings = field(default_factory=TrainerSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (
            "width", "learning_rate", "batch_size", "steps_per_epoch", "max_tiles",
            "generated_tiles", "rival_epochs", "artefact_epochs",
        ):  # fmt: skip
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0.")
        require(
            self.batch_size >= self.trainer.fewest_ranks,
            "The devices divide each batch, so batch_size must be at least trainer.devices.",
        )
        require(self.weight_decay >= 0, "weight_decay cannot be negative.")
        for name in ("generated_share", "crowded_share"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be from 0 to 1.")
        require(
            self.crop_px in range(16, 513, 8),
            f"crop_px is {self.crop_px}. It must be a multiple of 8 from 16 to 512.",
        )

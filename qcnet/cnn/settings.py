"""The CNN's settings."""

from dataclasses import dataclass

from qcnet.core.errors import require
from qcnet.learn.components import Component


@dataclass(frozen=True, kw_only=True)
class CNNSettings:
    """How the network is built and trained. The defaults are the paper's.

    Args:
        width: Scales the channels of the convolutions.
        mask: The candidate in the fourth channel, by default the last; or "all" for the share of
            candidates that mark each pixel.
        optimiser: sgd with Nesterov momentum, muon over one cycle, or any of torch's or your own:
            a name such as AdamW, a class path, or a class_path with init_args.
        learning_rate: Of the first round.
        warm_rate: Later rounds start from the previous weights, at this share of that rate.
        head_only: Later rounds refit only the dense layers, on cached features.
        momentum: For SGD.
        batch_size: Crops in each step.
        crops_per_epoch: By default, one crop of each labelled patch.
        balanced: Draw each class equally often, so that the cohort's mix is not learnt. A taught
            network needs none of this.
        degrees: The largest rotation either way.
        stain_scale: The largest relative change to haematoxylin and to eosin.
        stain_shift: The largest amount added to either, in optical density.
        teacher_epochs: A new network first learns the scorer's choices for this many epochs, on
            patches that need no label. Later rounds go on with the lesson, as labels correct it.
        teacher: A scorer's checkpoint for that, in place of the shipped one.
        teacher_patches: The most unlabelled patches that it is asked about.
    """

    width: float = 1.0
    mask: str | None = None
    optimiser: Component | str = "sgd"
    learning_rate: float = 1e-3
    warm_rate: float = 0.1
    head_only: bool = False
    momentum: float = 0.985
    batch_size: int = 100
    crops_per_epoch: int | None = None
    balanced: bool = False
    degrees: float = 45.0
    stain_scale: float = 0.15
    stain_shift: float = 0.03
    teacher_epochs: int = 0
    teacher: str | None = None
    teacher_patches: int = 1000

    def __post_init__(self) -> None:
        require(0 < self.width <= 4, f"The CNN's width is {self.width}. Use above 0 and up to 4.")
        require(self.learning_rate > 0 < self.warm_rate, "The CNN's rates must be above 0.")
        require(
            self.teacher_epochs >= 0 < self.teacher_patches,
            "teacher_epochs cannot be negative, and teacher_patches must be at least 1.",
        )
        require(0 <= self.momentum < 1, "The CNN's momentum must be at least 0 and under 1.")
        require(
            min(self.batch_size, self.crops_per_epoch or 2) >= 2,
            "Batch norm needs a batch_size and crops_per_epoch of at least 2.",
        )

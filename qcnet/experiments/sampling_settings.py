"""The settings of `qcnet sampling`."""

from dataclasses import dataclass, field
from typing import get_args

from qcnet.classical.learners import Forest
from qcnet.core.errors import require
from qcnet.core.records import TIE_MARGIN
from qcnet.experiments.users import Rules, UserName
from qcnet.study.settings import StudySettings

MAX_SUBSETS = 10_000


@dataclass(frozen=True, kw_only=True)
class SamplingSettings(StudySettings):
    """A comparison of simulated users, who sample one image after another.

    Args:
        learner: TileForest or Forest. By default 100 trees, on tile features if there are classes
            and on the 38 features if there are candidates.
        strategies: The users to compare.
        rules: When they leave an image.
        subsets: How many random subsets of images each is run on.
        images: Train on 1, 2 and so on up to this many images. By default, half of them.
        tie_margin: With candidates, patches on which true PQ or Dice differs by less are left out.
    """

    learner: Forest | None = None
    strategies: list[UserName] = field(default_factory=lambda: list(get_args(UserName)))
    rules: Rules = field(default_factory=Rules)
    subsets: int = 50
    images: int | None = None
    tie_margin: float = TIE_MARGIN

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.strategies, f"Name at least one of: {', '.join(get_args(UserName))}.")
        require(1 <= self.subsets <= MAX_SUBSETS, f"subsets must be from 1 to {MAX_SUBSETS}.")
        require(self.images is None or self.images >= 1, "images must be at least 1.")
        require(self.tie_margin >= 0, "tie_margin must be at least 0.")

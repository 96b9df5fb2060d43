"""The settings of the commands that learn."""

from dataclasses import dataclass, field
from typing import Literal

from qcnet.active.strategies import Informative, Strategy
from qcnet.core.errors import require
from qcnet.learn.learners import Learner, Scorer, TileForest
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.settings import StudySettings
from qcnet.study.task import Classifying, Task

type Aim = Literal["result", "candidates", "teach"]
"""What questions about nuclei are for: to measure one of the first two, or to be learnt from."""


@dataclass(frozen=True, kw_only=True)
class LearningSettings(StudySettings):
    """What learns, and how it picks its questions.

    Args:
        learner: Scorer, CNN, SVM, Forest, or the class path of your own.
        strategy: Informative, Uncertainty, Random, or the class path of your own.
        trainer: For learners that train a network.
        audit_share: The share of a person's questions that are drawn at random and kept out of
            training, to measure accuracy.
        who: The name that answers are recorded under. By default, the login name.
    """

    learner: Learner = field(default_factory=Scorer)
    strategy: Strategy = field(default_factory=Informative)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    audit_share: float = 0.2
    who: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.audit_share <= 1, "audit_share is a share, such as 0.2.")

    def learner_for(self, task: Task) -> Learner:
        """The default scorer needs candidates, so a study of tiles gets the forest instead."""
        tiles = isinstance(task, Classifying)
        return TileForest() if tiles and self.learner == Scorer() else self.learner

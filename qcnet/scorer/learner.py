"""The scorer as a learner, and its settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from qcnet.core.errors import require
from qcnet.learn.learner import Learner

if TYPE_CHECKING:
    from qcnet.learn.model import Model
    from qcnet.learn.rounds import Rounds
    from qcnet.study.cache import Encoder
    from qcnet.study.study import Study


@dataclass(frozen=True, kw_only=True)
class Scorer(Learner):
    """A pretrained network that estimates each candidate's Dice. A round refits a small head.

    Args:
        weights: A checkpoint from `qcnet pretrain`, in place of the shipped one.
        fine_tune_epochs: Train the whole network for this many epochs each round instead.
        fine_tune_rate: The learning rate for that.
    """

    name: ClassVar[str] = "scorer"

    weights: str | None = None
    fine_tune_epochs: int = 0
    fine_tune_rate: float = 1e-4

    def __post_init__(self) -> None:
        require(self.fine_tune_epochs >= 0, "fine_tune_epochs cannot be negative.")
        require(self.fine_tune_rate > 0, "fine_tune_rate must be above 0.")

    @property
    def quick(self) -> bool:
        return not self.fine_tune_epochs

    def encoder(self, study: Study) -> Encoder:
        return self.untrained(study).encoder

    def fit(self, data: Rounds) -> Model:
        from qcnet.scorer.model import fit_scorer

        return fit_scorer(self, data)

    def untrained(self, study: Study) -> Model:
        from qcnet.scorer.model import pretrained

        return pretrained(self, study)

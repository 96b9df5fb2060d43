"""The settings of `qcnet simulate`."""

from dataclasses import dataclass, field
from typing import Literal

from qcnet.active.settings import LearningSettings
from qcnet.active.strategies import Strategy
from qcnet.core.errors import require
from qcnet.core.records import TIE_MARGIN
from qcnet.learn.learner import Learner


@dataclass(frozen=True, kw_only=True)
class SimulateSettings(LearningSettings):
    """A comparison of learners and strategies. Random sampling always runs beside the others.

    Args:
        learners: Several to compare, in place of `learner`.
        strategies: Several to compare, in place of `strategy`.
        protocol: held_out scores patients that are never asked about. same_slides asks about half
            of each slide's patches and scores the other half. paper asks about the test patches
            themselves, which then leave the test set; that flatters accuracy.
        oracle: Answer from the truth column or from held labels. By default, truth if there is any.
        tie_margin: Candidates whose true PQ or Dice differs by less are tied.
        error_rate: The share of the oracle's answers that are wrong. Scores still use the truth.
        questions: What is asked after the first round: patches, or nuclei for single nuclei and
            small fields, which the scorer picks. A key press or a click is then one label.
        seeds: How many repeats, each with its own split and first labels.
        folds: Each repeat holds out one in this many patients, unless the manifest has a split.
        initial_labels: Random labels before the first round; null for every training patch.
        labels_per_round: One run for each number given.
        rounds: How many follow the first.
        target_accuracy: Report how many labels it takes to reach this.
        stop_at_target: End a run once it does.
    """

    learners: list[Learner] = field(default_factory=list)
    strategies: list[Strategy] = field(default_factory=list)
    protocol: Literal["held_out", "same_slides", "paper"] = "held_out"
    oracle: Literal["auto", "truth", "labels"] = "auto"
    tie_margin: float = TIE_MARGIN
    error_rate: float = 0
    questions: Literal["patches", "nuclei"] = "patches"
    seeds: int = 3
    folds: int = 3
    initial_labels: int | None = 40
    labels_per_round: list[int] = field(default_factory=lambda: [40])
    rounds: int = 3
    target_accuracy: float = 0.9
    stop_at_target: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"seeds": 1, "folds": 2, "rounds": 0, "tie_margin": 0}.items():
            require(getattr(self, name) >= least, f"{name} must be at least {least}.")
        require((self.initial_labels or 0) >= 0, "initial_labels cannot be negative.")
        require(min(self.labels_per_round, default=0) >= 1, "labels_per_round must be at least 1.")
        require(0 <= self.error_rate < 1, "error_rate is a share, such as 0.1.")
        require(
            self.questions == "patches" or (self.protocol != "paper" and not self.strategies),
            "Questions about nuclei take no strategies, and the held_out or same_slides protocol.",
        )
        require(0 < self.target_accuracy <= 1, "target_accuracy is a share, such as 0.9.")
        require(
            self.initial_labels is not None or self.protocol == "paper" or not self.rounds,
            "With every training patch labelled at the start, the pool is empty. "
            "Set initial_labels, or rounds: 0, or protocol: paper.",
        )

"""The settings of `qcnet tune`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from qcnet.active.settings import LearningSettings
from qcnet.core.errors import require
from qcnet.core.records import TIE_MARGIN


@dataclass(frozen=True)
class Range:
    """Any number from `low` to `high`, or any whole number if the setting is one.

    Args:
        log: Draw evenly among its logarithms.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        require(self.low < self.high, f"A range's low ({self.low:g}) must be under its high.")
        require(self.low > 0 or not self.log, "A range with log: true must start above 0.")


type Space = dict[str, list[Any] | Range]

SPACES: dict[str, Space] = {
    "scorer": {"learner.taste": Range(0.02, 3, log=True)},
    "cnn": {
        "learner.learning_rate": Range(1e-4, 3e-2, log=True),
        "learner.stain_scale": Range(0, 0.5),
        "learner.balanced": [False, True],
    },
    "svm": {
        "learner.costs": [[4.0**power] for power in range(-2, 6)],
        "learner.gammas": [[0.001 * 4**power] for power in range(-1, 5)],
    },
    "rf": {"learner.trees": Range(30, 1000, log=True)},
    "tile_forest": {
        "learner.texture_mpp": [1.0, 2.0, 4.0],
        "learner.spectral_mpp": [4.0, 8.0, 16.0],
    },
}
"""What is searched for each learner, unless `search` says otherwise."""


@dataclass(frozen=True, kw_only=True)
class TuneSettings(LearningSettings):
    """A search for the settings that choose best on unseen patients.

    Args:
        search: For each config key, a list of values or a range, as in {learner.width: [0.1, 0.2],
            learner.learning_rate: {low: 0.0001, high: 0.01, log: true}}. By default, the
            learner's main settings.
        trials: How many settings to try. Raise it to carry on.
        folds: Of the patients that the search sees. As many as one fold holds are kept from it,
            unless the manifest has a split.
        labels: How many labels a fit gets, picked by the strategy in five rounds. By default, all.
        oracle: Answer from the truth column or from held labels. By default, truth if there is any.
        tie_margin: Candidates whose true PQ or Dice differs by less are tied.
    """

    search: dict[str, list[Any] | Range] = field(default_factory=dict)
    trials: int = 20
    folds: int = 3
    labels: int | None = None
    oracle: Literal["auto", "truth", "labels"] = "auto"
    tie_margin: float = TIE_MARGIN

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"trials": 1, "folds": 2, "tie_margin": 0}.items():
            require(getattr(self, name) >= least, f"{name} must be at least {least}.")
        require(self.labels is None or self.labels >= 5, "labels must be at least 5.")
        for key, values in self.search.items():
            require(values, f"search gives {key} no values. List some, or give low and high.")

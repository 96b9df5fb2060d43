"""The settings of `qcnet predict` and `qcnet check`."""

from dataclasses import dataclass
from typing import Literal

from qcnet.core.errors import require
from qcnet.learn.learner import Learner
from qcnet.study.settings import StudySettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(StudySettings):
    """Which model chooses, and what is written.

    Args:
        checkpoint: A model's file, or a study's folder for its latest round. By default, the
            latest round in --out if there is one, else the shipped scorer.
        nuclei: Write the merged nuclei.
        choose_per: patch picks a candidate for every patch. slide picks one for each slide, since
            mixing segmenters can bias morphometry.
        uncertain_above: Patches with more uncertainty than this are drawn pale. Uncertainty is 0
            when the model is sure and 1 for a toss-up.
        background: When classifying tiles, the classes that are not tissue. By default, the one
            named background.
        learner: Not used, as the checkpoint settles it. It lets one config serve every command.
    """

    checkpoint: str | None = None
    nuclei: bool = True
    choose_per: Literal["patch", "slide"] = "patch"
    uncertain_above: float = 0.67
    background: list[str] | None = None
    learner: Learner | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.uncertain_above <= 1, "uncertain_above must be from 0 to 1.")

    def not_tissue(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Those of these classes that are background."""
        if self.background is None:
            wanted = {"background"}
        else:
            wanted = {name.casefold() for name in self.background}
            require(
                wanted < {name.casefold() for name in classes},
                f"background is {self.background}. Choose some, not all, of: {', '.join(classes)}.",
            )
        return tuple(name for name in classes if name.casefold() in wanted)


@dataclass(frozen=True, kw_only=True)
class CheckSettings(StudySettings):
    """Where `qcnet check` works.

    Args:
        out: A study's folder, which keeps what is imported for later commands. By default,
            nothing is kept.
    """

    out: str | None = None

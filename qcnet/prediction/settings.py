"""The settings of `qcnet predict` and `qcnet check`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from qcnet.core.errors import require
from qcnet.learn.learner import Learner
from qcnet.study.settings import StudySettings

type ChoosePer = Literal["nucleus", "patch", "slide"]


@dataclass(frozen=True, kw_only=True)
class AdviceRules:
    """When a slide is to be excluded or reviewed.

    Args:
        exclude_lost: Exclude it if more than this share of its tissue is left out.
        review_lost: Review it if more than this share is.
        exclude_pq: Exclude it if its estimated PQ is under this. By default an estimate alone
            excludes nothing.
        review_pq: Review it if its estimated PQ is under this.
        review_rejected: Review it if no candidate is acceptable in more than this share of patches.
        review_unfamiliar: Review it if more than this share of its usable tissue is unlike what
            the scorer was trained on.
        outlier_z: Review it if its stain, nuclear size, nuclear density or disagreement between
            candidates lies this many robust standard deviations from the cohort's median.
        area_shift: Warn if mixing candidates moves a quartile of nuclear area by this share.
    """

    exclude_lost: float = 0.5
    review_lost: float = 0.1
    exclude_pq: float = 0
    review_pq: float = 0.3
    review_rejected: float = 0.25
    review_unfamiliar: float = 0.5
    outlier_z: float = 3.5
    area_shift: float = 0.05

    def __post_init__(self) -> None:
        require(self.outlier_z > 0, "advice.outlier_z must be above 0.")
        for name, value in vars(self).items():
            require(name == "outlier_z" or 0 <= value <= 1, f"advice.{name} must be from 0 to 1.")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How a model's scores become results. `PredictSettings` explains each field."""

    choose_per: ChoosePer = "nucleus"
    min_confidence: float | Literal["auto"] = "auto"
    exclude_unusable: bool = True
    uncertain_above: float = 0.67
    cell_types: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    types_from: str = ""
    background: tuple[str, ...] | None = None
    advice: AdviceRules = field(default_factory=AdviceRules)

    @classmethod
    def of(cls, settings: PredictSettings, study: Mapping[str, Any], judges_nuclei: bool) -> Policy:
        """What the settings give, else what the study remembers, as far as the model allows."""
        # Merging single nuclei aims at PQ, so a study that goes by Dice chooses whole patches.
        by_dice = (settings.metric or study.get("metric")) == "dice"
        plain = {"choose_per": "patch" if by_dice else "nucleus", **study, **settings.given()}
        own: dict[str, Any] = {
            each.name: plain[each.name] for each in fields(cls) if each.name in plain
        }
        policy = replace(cls(**own), advice=AdviceRules(**own.get("advice", {})))
        if judges_nuclei:
            return policy
        per = "patch" if policy.choose_per == "nucleus" else policy.choose_per
        return replace(policy, choose_per=per, min_confidence="auto")

    def not_tissue(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Those of these classes that are background."""
        named = self.background
        wanted = {name.casefold() for name in (["background"] if named is None else named)}
        require(
            named is None or wanted < {name.casefold() for name in classes},
            f"background is {named}. With --background, choose some, not all, of: "
            f"{', '.join(classes)}.",
        )
        return tuple(name for name in classes if name.casefold() in wanted)


@dataclass(frozen=True, kw_only=True)
class PredictSettings(StudySettings):
    """Which model chooses, and what is written. --out remembers choose_per and those after it.

    Args:
        checkpoint: A model's file, or a study's folder for its latest round. By default, the
            latest round in --out if there is one, else the shipped scorer.
        nuclei: Write the merged nuclei.
        learner: Not used, as the checkpoint settles it. It lets one config serve every command.
        choose_per: nucleus keeps the likeliest version of each nucleus, and is the default of a
            model that judges single nuclei. patch, the default of others, picks a candidate for
            every patch. slide picks one for each slide, since mixing can bias morphometry.
        min_confidence: Leave out nuclei that are less likely than this to be right. auto, the
            default, suits PQ, and keeps every nucleus of a lone candidate.
        exclude_unusable: Leave out the patches where the scorer finds blur, a fold or the like.
            True by default.
        uncertain_above: Patches with more uncertainty than this, 0.67 by default, are drawn pale.
            Uncertainty is 0 when the model is sure and 1 for a toss-up.
        cell_types: For each candidate, the name to give each of its own numbers or names for a
            type of cell.
        types_from: Give each nucleus the type of its match in this candidate.
        background: When classifying tiles, the classes that are not tissue. By default, the one
            named background.
        advice: The rules by which a slide is to be excluded or reviewed.
    """

    checkpoint: str | None = None
    nuclei: bool = True
    learner: Learner | None = None
    choose_per: Literal["nucleus", "patch", "slide"] | None = None
    min_confidence: float | Literal["auto"] | None = None
    exclude_unusable: bool | None = None
    uncertain_above: float | None = None
    cell_types: dict[str, dict[int | str, str]] | None = None
    types_from: str | None = None
    background: list[str] | None = None
    advice: AdviceRules | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("min_confidence", "uncertain_above"):
            value = getattr(self, name)
            require(value in (None, "auto") or 0 <= value <= 1, f"{name} must be from 0 to 1.")

    def given(self) -> dict[str, Any]:
        """The fields of `Policy` that were set, as plain values."""
        values = {each.name: getattr(self, each.name) for each in fields(Policy)}
        values["advice"] = self.advice and asdict(self.advice)
        values["cell_types"] = self.cell_types and {
            candidate: {str(old): new for old, new in names.items()}
            for candidate, names in self.cell_types.items()
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class CheckSettings(StudySettings):
    """Where `qcnet check` works.

    Args:
        out: A study's folder, which keeps what is imported for later commands. By default,
            nothing is kept.
    """

    out: str | None = None

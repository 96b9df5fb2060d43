"""The audit: what answers to randomly drawn questions, never trained on, say about the model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from qcnet.core.errors import QcnetError
from qcnet.core.files import write_text

_ENOUGH_ANSWERS = 30
_NEGLIGIBLE_GAIN = 0.01
_FILE = "audit.json"


@dataclass(frozen=True)
class Comparison:
    """The model against a rival on the audited patches.

    Attributes:
        gain: The model's accuracy less the rival's.
        margin: Half the width of the gain's 95% interval.
    """

    rival: str
    gain: float
    margin: float

    def __str__(self) -> str:
        return f"{100 * self.gain:+.0f} ± {100 * min(self.margin, 1):.0f} points"


@dataclass(frozen=True)
class Audit:
    """A model's accuracy on the audit answers that name a candidate, with its 95% interval.

    Attributes:
        single: Against always taking the one candidate that those answers favour.
        earlier: Against an earlier round that had far fewer labels, if there was one.
    """

    round: int | None
    count: int
    slides: int
    accuracy: float
    low: float
    high: float
    single: Comparison
    earlier: Comparison | None

    @classmethod
    def of(
        cls,
        round: int | None,
        classes: tuple[str, ...],
        answers: NDArray[np.integer],
        slides: NDArray[np.integer],
        choices: NDArray[np.integer],
        earlier: tuple[str, NDArray[np.integer]] | None = None,
    ) -> Audit:
        """Audit a model's choices, and an earlier model's, against answers from these slides."""
        hits = (choices == answers).astype(float)

        def against(rival: str, its_choices: NDArray[np.integer] | np.integer) -> Comparison:
            gains = hits - (its_choices == answers)
            # Two patches of doubt either way, or models that never differ would seem proven equal.
            floor = 2 / len(gains) ** 2
            return Comparison(rival, float(gains.mean()), _margin(gains, slides, floor))

        favourite = np.bincount(answers).argmax()
        return cls(
            round,
            len(answers),
            len(np.unique(slides)),
            float(hits.mean()),
            *accuracy_interval(hits, slides),
            against(classes[favourite], favourite),
            against(*earlier) if earlier else None,
        )

    def sentences(self) -> list[str]:
        """The findings, in words."""
        single, earlier = self.single, self.earlier
        mixing = "There are too few audit answers yet to tell whether mixing beats"
        if abs(single.gain) > single.margin:
            mixing = "Mixing beats" if single.gain > 0 else "Mixing does worse than"
        elif self.count >= _ENOUGH_ANSWERS:
            mixing = "The audit does not show that mixing beats"
        found = [
            f"The model agrees with {self.accuracy:.0%} of {self.count} audit answers from "
            f"{self.slides} slides (95% interval {self.low:.0%} to {self.high:.0%}).",
            f"{mixing} using {single.rival} everywhere ({single}).",
        ]
        if earlier:
            trend = "It is too early to tell whether more labels help"
            if earlier.gain > earlier.margin:
                trend = "More labels are still helping"
            elif self.count >= _ENOUGH_ANSWERS and earlier.gain <= _NEGLIGIBLE_GAIN:
                trend = "More labels have stopped helping"
            found.append(f"{trend}: {earlier} against {earlier.rival}.")
        return found

    def save(self, folder: Path) -> None:
        """Keep it in a study's folder, for reports."""
        write_text(folder / _FILE, json.dumps(asdict(self), indent=2))


def audit_of(folder: Path) -> Audit | None:
    """The latest audit of the study in a folder, if it has had one."""
    if not (folder / _FILE).exists():
        return None
    try:
        stored = json.loads((folder / _FILE).read_text(encoding="utf-8"))
    except ValueError as error:
        raise QcnetError(f"{folder / _FILE} is damaged. Delete it, or train again.") from error
    comparisons = {
        name: stored[name] and Comparison(**stored[name]) for name in ("single", "earlier")
    }
    return Audit(**stored | comparisons)


def forget_audit(folder: Path) -> None:
    """Remove a study's audit, once no answer stands behind it."""
    (folder / _FILE).unlink(missing_ok=True)


def accuracy_interval(
    hits: NDArray[np.floating], slides: NDArray[np.integer]
) -> tuple[float, float]:
    """A 95% interval that allows for errors clustering on slides.

    It is Clopper and Pearson's, with the count reduced to the number of independent answers that
    would be as precise (Korn and Graubard's method).
    """
    share, count = hits.mean(), float(len(hits))
    if 0 < share < 1:
        count = min(
            count, share * (1 - share) * (scipy.special.ndtri(0.975) / _margin(hits, slides)) ** 2
        )
    right, wrong = share * count, (1 - share) * count
    return (
        float(scipy.special.betaincinv(right, wrong + 1, 0.025)) if right else 0.0,
        float(scipy.special.betaincinv(right + 1, wrong, 0.975)) if wrong else 1.0,
    )


def _margin(values: NDArray[np.floating], slides: NDArray[np.integer], floor: float = 0) -> float:
    """Half the 95% interval of a mean: over slides, and never narrower than over patches."""
    residuals = (values - values.mean()) / len(values)
    margin = scipy.special.ndtri(0.975) * np.sqrt(residuals @ residuals + floor)
    totals = np.bincount(np.unique(slides, return_inverse=True)[1], residuals)
    if (groups := len(totals)) > 1:
        error = np.sqrt(totals @ totals * groups / (groups - 1))
        margin = max(margin, scipy.special.stdtrit(groups - 1, 0.975) * error)
    return float(margin)

"""The audit of patches: what a random sample of answers, never trained on, says about a model."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.files import digest
from qcnet.core.records import NONE, VERDICTS, SlideEntry
from qcnet.learn.data import ActiveLearningData
from qcnet.study.cache import Rows
from qcnet.study.database import STORE
from qcnet.study.identity import candidate_identity, slide_identity
from qcnet.study.labels import LabelStore
from qcnet.study.sampling import depths
from qcnet.study.standing import Standing, standing, standing_answers
from qcnet.study.study import Study

_Z = 1.959964
_ENOUGH_ANSWERS = 30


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
    """The share of a cohort's patches on which a model chooses as a person would, within 95%.

    Attributes:
        count: The answers behind it. `none` is a miss, and ties and artefacts are left out.
        single: Against always taking the one candidate that those answers favour.
        caveats: What else a reader must know, in words.
    """

    round: int | None
    count: int
    slides: int
    accuracy: float
    low: float
    high: float
    single: Comparison
    caveats: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        round: int | None,
        hits: NDArray[np.bool_],
        weights: NDArray[np.float64],
        slides: int,
        single: tuple[str, NDArray[np.bool_]],
        caveats: Iterable[str] = (),
    ) -> Audit:
        """From each answer's weight, and whether the model and one candidate got it right."""
        shares, gains = weights / weights.sum(), hits - single[1].astype(float)
        gain = float(shares @ gains)
        # Two patches of doubt either way, or models that never differ would seem proven equal.
        variance = shares**2 @ (gains - gain) ** 2 + 2 * (shares @ shares) ** 2
        against = Comparison(single[0], gain, _Z * float(np.sqrt(variance)))
        figures = float(shares @ hits), *accuracy_interval(hits, weights)
        return cls(round, len(hits), slides, *figures, against, tuple(caveats))

    def sentences(self) -> list[str]:
        """The findings, in words."""
        single = self.single
        mixing = "There are too few audit answers yet to tell whether mixing beats"
        if abs(single.gain) > single.margin:
            mixing = "Mixing beats" if single.gain > 0 else "Mixing does worse than"
        elif self.count >= _ENOUGH_ANSWERS:
            mixing = "The audit does not show that mixing beats"
        return [
            f"The model agrees with {self.accuracy:.0%} of {self.count} audit answers from "
            f"{self.slides} slides (95% interval {self.low:.0%} to {self.high:.0%}).",
            f"{mixing} using {single.rival} everywhere ({single}).",
            *self.caveats,
        ]


def audit_patches(
    data: ActiveLearningData,
    probabilities: Callable[[Rows], NDArray[np.float32]],
    places: NDArray[np.float64],
    round: int | None,
) -> Audit | None:
    """Score a model's probabilities on the audit answers, given each row's place in the sample."""
    study, store, count = data.study, data.store, len(data.study.classes)
    answers = {row: a.said for row, a in standing_answers(study, store).items() if a.audit}
    found = standing(study, store, base=Standing.empty(study))
    found = found[np.isin(found.rows, list(answers)) & study.askable[found.rows]]
    found = found[data.table.ok[found.rows]]
    chances = probabilities(found.rows)
    # `none` is a miss, but says nothing of a candidate that it did not see.
    none = found.labels == count + VERDICTS.index(NONE)
    none &= found.offered[np.arange(len(found)), chances.argmax(axis=1)]
    scored = none | (found.labels < count)
    if not scored.any():
        return None
    found, choices = found[scored], np.where(found.offered, chances, -1)[scored].argmax(axis=1)

    reached = depths(list(answers.values()))
    depth = np.array([reached.get(slide.identity, 0) for slide in study.slides])
    unknown = sum(not said.draw for said in answers.values())
    depth += unknown / len(study)
    weights = 1 / np.maximum(depth[study.slide_of[found.rows]], 1 / len(study))
    favourite = np.bincount(found.labels, weights, count)[:count].argmax()
    missed = int((depth[np.unique(study.slide_of[study.askable])] == 0).sum())
    pool = data.pool()
    waiting = int((places[pool] <= depth[study.slide_of[pool]]).sum()) * (not unknown)
    caveats = {
        f"It says nothing of {missed} slides that it has not drawn from.": missed,
        f"{waiting} patches of its sample have no answer.": waiting > len(answers) / 10,
        f"{(~found.complete).sum()} of its answers compared only some of the candidates, and "
        "judge the choice among those.": not found.complete.all(),
        f"For {unknown} answers, how they were drawn was not recorded. They are weighted as if "
        "all patches had had the same chance.": unknown,
    }
    return Audit.of(
        round,
        choices == found.labels,
        weights,
        len(np.unique(study.slide_of[found.rows])),
        (study.classes[favourite], found.labels == favourite),
        (text for text, holds in caveats.items() if holds),
    )


def accuracy_interval(hits: NDArray[np.bool_], weights: NDArray[np.float64]) -> tuple[float, float]:
    """A 95% interval for a weighted share."""
    shares = weights / weights.sum()
    share = min(float(shares @ hits), 1)
    count = 1 / float(shares @ shares)
    if variance := float(shares**2 @ (hits - share) ** 2) * (0 < hits.sum() < len(hits)):
        count = min(count, share * (1 - share) / variance)
    return share_interval(share, count)


def share_interval(share: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's, for as many equal answers as would be as precise (Korn-Graubard)."""
    right, wrong = share * count, (1 - share) * count
    return (
        float(scipy.special.betaincinv(right, wrong + 1, 0.025)) if right > 1e-9 else 0.0,
        float(scipy.special.betaincinv(right + 1, wrong, 0.975)) if wrong > 1e-9 else 1.0,
    )


def keep_audit(audit: Audit | None, answers: object, study: Study, checkpoint: Path | None) -> None:
    """Keep a study's audit, or its lack of one, with a key of all that was measured."""
    store = study.labels
    kept = audit and {
        "findings": asdict(audit),
        "answers": answers,
        "subject": _subject(study.folder, checkpoint, study.entries),
        "metric": study.metric,
    }
    if kept or store.settings().get("audit"):
        store.keep_settings(audit=kept)


def audit_of(
    folder: Path,
    checkpoint: Path | None = None,
    entries: Sequence[SlideEntry] | None = None,
    metric: str | None = None,
) -> Audit | None:
    """The latest audit of the study in a folder, unless one of its answers has changed since.

    Args:
        checkpoint, entries, metric: Those of a result. Given these, it must have measured them.
    """
    store = LabelStore(folder / STORE)
    if not (kept := store.settings().get("audit")) or metric not in (None, kept["metric"]):
        return None
    if kept["answers"] != answers_key(store, kept["answers"][0]):
        return None
    if entries is not None and kept["subject"] != _subject(folder, checkpoint, entries):
        return None
    found = kept["findings"]
    parts = {"single": Comparison(**found["single"]), "caveats": tuple(found["caveats"])}
    return Audit(**found | parts)


def answers_key(store: LabelStore, revision: int | None = None) -> list[object]:
    """Covers the answers on patches in the audit at some revision. More may come after it."""
    revision = store.revision() if revision is None else revision
    history = [(each.said.place, each) for each in store.history()]
    drawn = {place for place, each in history if each.audit and each.action <= revision}
    latest = {place: each.label for place, each in history if place in drawn and not each.undone}
    return [revision, digest(sorted(latest.items()))]


def _subject(folder: Path, checkpoint: Path | None, entries: Sequence[SlideEntry]) -> str:
    """Covers a model and the contents of slides and candidates, but no name or order."""

    def contents(entry: SlideEntry) -> str:
        sources, cache = entry.candidates.values(), folder / "cache"
        try:
            candidates = (candidate_identity(each, entry.threshold, cache) for each in sources)
            return digest(slide_identity(entry.path), entry.mpp, sorted(candidates))
        except SlideError, OSError:
            return ""  # it is in neither the audit nor the result

    model = hashlib.sha256(checkpoint.read_bytes()).hexdigest() if checkpoint else None
    return digest(model, sorted({contents(each) for each in entries if not each.earlier} - {""}))

"""What a model's verdicts say of a slide's candidates and of the result, with no labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qcnet.active.accuracy import Evidence
from qcnet.learn.model import QUALITY
from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.prediction.decisions import PQ, Decisions
from qcnet.prediction.summary import DISAGREEMENT, RESULT, Example, Figures, size_counts
from qcnet.prediction.wording import percent
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Flags

EXAMPLES = 6
"""The report shows this many places of each kind."""

FAULTS = (Verdict.SPURIOUS, Verdict.MERGED, Verdict.SPLIT)

_FIELD_UM, _SPECK_UM2 = 32, 8
_ENOUGH_TISSUE, _ENOUGH_NUCLEI = 0.25, 5  # for a patch to be worth showing before others


@dataclass
class Estimated:
    """The parts of a `Summary` of the same names."""

    figures: dict[str, Figures] = field(default_factory=dict)
    examples: dict[str, list[Example]] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, list[int]] = field(default_factory=dict)
    traits: dict[str, float] = field(default_factory=dict)
    evidence: Evidence | None = None


def from_patches(slide: TiledSlide, decisions: Decisions) -> Estimated:
    """For a model that judges whole patches. A scorer estimates Dice, and others nothing."""
    found, usable = Estimated(examples=_patch_examples(slide, decisions)), decisions.usable
    if (quality := decisions.quality) is not None and usable.any():
        columns = {name: decisions.scores[QUALITY + name] for name in decisions.task.classes}
        for name, column in (columns | {RESULT: quality}).items():
            found.figures[name] = {"dice": float(column[usable].mean())}
    return found


def from_nuclei(
    slide: TiledSlide, decisions: Decisions, verdicts: Verdicts, kept: Flags
) -> Estimated:
    """For a model that judges single nuclei. Patches that are left out count for nothing."""
    names, usable, expected = decisions.task.classes, decisions.usable, verdicts.expected
    patch, place = decisions.patches_at(verdicts.centres), decisions.patches_at(expected.centres)
    counted, awaited = np.append(usable, False)[patch], np.append(usable, False)[place]
    per_patch = np.bincount(place[awaited], expected.counts[awaited], len(decisions))
    found = Estimated(examples=_patch_examples(slide, decisions, per_patch))
    found.kept = {name: int(np.sum(verdicts.candidate[kept] == k)) for k, name in enumerate(names)}
    if not usable.any():
        return found

    # A slide's Dice pools its pixels, so a patch weighs as much as it has nuclei.
    dice = np.stack([decisions.scores[QUALITY + name] for name in names], axis=1)
    taken = np.eye(len(names))[decisions.choice * usable] * 1e-3  # decides if nothing is kept
    np.add.at(taken, (patch[kept], verdicts.candidate[kept]), 1)
    dice = np.c_[dice, np.average(dice, axis=1, weights=taken)]
    means = np.average(dice[usable], axis=0, weights=per_patch[usable] + 1e-3)
    groups = np.where(awaited, 0, -1)
    for k, name in enumerate([*names, RESULT]):
        among = kept if name == RESULT else counted & (verdicts.candidate == k)
        estimates = verdicts.estimates(among, expected_groups=groups)
        figures = {"pq": estimates.pq[0], "dice": means[k], "nuclei": estimates.nuclei[0]}
        figures |= {fault.name.lower(): estimates.verdicts[0, fault] for fault in FAULTS}
        if name != RESULT:
            figures["missed"] = verdicts.missed(k, groups)[0]
        found.figures[name] = {key: float(value) for key, value in figures.items()}
        found.sizes[name] = size_counts(verdicts.areas_um2[among]).tolist()
    if names[1:] and counted.any():
        first, second, iou, _ = verdicts.overlaps
        agreed = (iou > MATCH_IOU) & (verdicts.candidate[first] != verdicts.candidate[second])
        matched = counted[first[agreed]].sum() + counted[second[agreed]].sum()
        found.traits[DISAGREEMENT] = max(0.0, float(1 - matched / counted.sum() / (len(names) - 1)))
    for kind, example in _nucleus_examples(verdicts, counted, awaited, min(slide.mpp)):
        found.examples.setdefault(kind, []).append(example)
    return found


def _nucleus_examples(
    verdicts: Verdicts, counted: Flags, awaited: Flags, mpp: float
) -> Iterator[tuple[str, Example]]:
    """Each candidate's surest faults of each kind."""
    expected = verdicts.expected
    candidates = expected.missed_by.shape[1]
    most, field_px = max(2, -(-2 * EXAMPLES // candidates)), round(_FIELD_UM / mpp)
    visible = counted & (verdicts.areas_um2 > _SPECK_UM2)
    for k in range(candidates):
        for row in _highest(expected.counts, awaited & expected.missed_by[:, k], most):
            if (chance := min(expected.counts[row].item(), 1)) > 0.5:
                x, y = expected.centres[row].tolist()
                yield "missed", Example(chance, x, y, field_px, [k], "")
        for fault in FAULTS:
            chances = verdicts.chances[:, fault]
            for row in _highest(chances, visible & (verdicts.candidate == k), most):
                if verdicts.chances[row].argmax() == fault:
                    chance, (x, y) = chances[row].item(), verdicts.centres[row].tolist()
                    side = max(field_px, round(2.5 * verdicts.areas_um2[row] ** 0.5 / mpp))
                    note = f"{percent(chance)} likely"
                    yield fault.name.lower(), Example(chance, x, y, side, [k], note)


def _patch_examples(
    slide: TiledSlide, decisions: Decisions, nuclei: NDArray[np.floating] | None = None
) -> dict[str, list[Example]]:
    """Artefacts of each cause, and the worst and least certain patches that nobody has answered."""
    sparse = (slide.tissue < _ENOUGH_TISSUE) | (nuclei is not None and nuclei < _ENOUGH_NUCLEI)
    examples: dict[str, list[Example]] = {}

    def offer(kind: str, row: int, rank: float, candidates: list[int], note: str) -> None:
        x, y = decisions.corners[row].tolist()
        examples.setdefault(kind, []).append(Example(float(rank), x, y, 0, candidates, note))

    for cause in sorted(set(decisions.unusable.tolist()) - {""}):
        for row in _highest(slide.tissue, decisions.unusable == cause, EXAMPLES):
            offer("unusable", row, slide.tissue[row], [], cause)
    metric, worth = (
        ("Dice", decisions.quality) if nuclei is None else ("PQ", decisions.of_choice(PQ))
    )
    if worth is not None:
        for row in _highest(ranks := -worth - sparse, decisions.unanswered, EXAMPLES):
            note = f"est. {metric} {worth[row]:.2f}"
            offer("worst", row, ranks[row], [decisions.choice[row].item()], note)
    if decisions.task.classes[1:] and nuclei is None:
        doubt, chances = decisions.uncertainty, decisions.probabilities
        for row in _highest(ranks := doubt - sparse, decisions.unanswered, EXAMPLES):
            likeliest = np.argsort(-chances[row], kind="stable")[:2].tolist()
            offer("uncertain", row, ranks[row], likeliest, f"uncertainty {doubt[row]:.2f}")
    return examples


def _highest(values: NDArray[np.floating], among: Flags, count: int) -> list[int]:
    rows = np.flatnonzero(among)
    if len(rows) > count:
        rows = rows[np.argpartition(-values[rows], count)[:count]]
    return rows.tolist()

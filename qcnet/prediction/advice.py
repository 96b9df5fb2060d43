"""Whether to use, review or exclude each slide, and why."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qcnet.prediction.settings import AdviceRules
from qcnet.prediction.summary import DISAGREEMENT, EMPTY, FAILED, Summary
from qcnet.prediction.wording import percent

ACTIONS = EXCLUDE, REVIEW, USE = "exclude", "review", "use"

LEAST_COHORT = 8
"""Fewer slides than this have no typical value for one of them to stand out from."""

_LEAST_SPREAD = 0.1  # in logs. Among near copies, a trifling difference would be many deviations
_SD_PER_MAD = 1.4826


class SlideAdvice(NamedTuple):
    """One of `ACTIONS`, and a sentence for each topic that led to it."""

    action: str
    reasons: dict[str, str]

    @property
    def reason(self) -> str:
        return " ".join(self.reasons.values()) or "No rule found fault with it."


def advise(slides: Sequence[Summary], rules: AdviceRules) -> dict[str, SlideAdvice]:
    """The advice for each slide's id."""
    excluded = {slide.slide: dict(_to_exclude(slide, rules)) for slide in slides}
    outliers = _outliers([slide for slide in slides if not excluded[slide.slide]], rules.outlier_z)
    advice = {}
    for slide in slides:
        if reasons := excluded[slide.slide]:
            advice[slide.slide] = SlideAdvice(EXCLUDE, reasons)
        else:
            reasons = dict(_to_review(slide, rules)) | outliers[slide.slide]
            advice[slide.slide] = SlideAdvice(REVIEW if reasons else USE, reasons)
    return advice


def stated(rules: AdviceRules) -> dict[str, list[str]]:
    """The conditions for `EXCLUDE` and for `REVIEW`, in words."""
    return {
        EXCLUDE: [
            "it could not be processed, or has no usable tissue",
            f"more than {percent(rules.exclude_lost)} of its tissue is left out",
            *([f"its estimated PQ is under {rules.exclude_pq:g}"] if rules.exclude_pq else []),
        ],
        REVIEW: [
            f"more than {percent(rules.review_lost)} of its tissue is left out",
            "part of it is damaged, or was not segmented",
            f"its estimated PQ is under {rules.review_pq:g}",
            f"no candidate is acceptable in more than {percent(rules.review_rejected)} of patches",
            f"more than {percent(rules.review_unfamiliar)} of it is unfamiliar to the scorer",
            "its nuclei contradict its stated resolution",
            f"among {LEAST_COHORT} slides or more, its stain, nuclear size, nuclear density or "
            f"disagreement is over {rules.outlier_z:g} robust standard deviations from the median",
        ],
    }


def _to_exclude(slide: Summary, rules: AdviceRules) -> Iterator[tuple[str, str]]:
    if slide.status == FAILED:
        yield "failed", "It could not be processed."
    elif slide.status == EMPTY:
        yield "no tissue", slide.message
    elif slide.lost_share > rules.exclude_lost or (slide.lost_mm2 and not slide.usable_mm2):
        yield _loss(slide)
    else:
        yield from _low_pq(slide, rules.exclude_pq)


def _to_review(slide: Summary, rules: AdviceRules) -> Iterator[tuple[str, str]]:
    if slide.lost_share > rules.review_lost:
        yield _loss(slide)
    if slide.message:
        yield "partial", slide.message
    if slide.resolution_doubt:
        yield "doubtful resolution", slide.resolution_doubt
    if (share := slide.unfamiliar or 0) > rules.review_unfamiliar:
        unlike = f"{percent(share)} of its usable tissue is unlike what the scorer was trained on"
        yield "unfamiliar tissue", f"{unlike}, so do not trust its estimates."
    yield from _low_pq(slide, rules.review_pq)
    if (share := slide.rejected / slide.patches) > rules.review_rejected:
        yield "poor candidates", f"No candidate is acceptable in {percent(share)} of its patches."


def _low_pq(slide: Summary, least: float) -> Iterator[tuple[str, str]]:
    if slide.pq is not None and slide.pq < least:
        yield "low PQ", f"Its estimated PQ is only {slide.pq:.2f}."


def _loss(slide: Summary) -> tuple[str, str]:
    causes = sorted(slide.lost_mm2.items(), key=lambda cause: -cause[1])
    per_mm2, (chief, _) = slide.lost_share / sum(slide.lost_mm2.values()), causes[0]
    parts = ", ".join(f"{cause} {percent(mm2 * per_mm2)}" for cause, mm2 in causes)
    share = percent(slide.lost_share)
    return chief, f"{share} of its tissue is left out: {parts if causes[1:] else chief}."


def _outliers(slides: Sequence[Summary], most: float) -> defaultdict[str, dict[str, str]]:
    """Iglewicz and Hoaglin's modified z-score, on logs."""
    found = defaultdict[str, dict[str, str]](dict)
    for trait in {name: None for slide in slides for name in slide.traits}:
        measured = [slide for slide in slides if trait in slide.traits]
        if len(measured) < LEAST_COHORT:
            continue
        values = np.maximum([slide.traits[trait] for slide in measured], 0.01)
        gaps = np.log(values / (median := np.median(values)))
        scores = gaps / max(_SD_PER_MAD * np.median(np.abs(gaps)), _LEAST_SPREAD)
        for index in np.flatnonzero((scores if trait == DISAGREEMENT else np.abs(scores)) > most):
            found[measured[index].slide][f"outlier in {trait.partition(' (')[0]}"] = (
                f"It is an outlier in {trait}: {_rounded(measured[index].traits[trait])}, where "
                f"the cohort's median is {_rounded(median)}."
            )
    return found


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

"""A paragraph for a paper's methods, which says what this run did and no more."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.records import ARTEFACT, OWN
from qcnet.prediction.advice import EXCLUDE
from qcnet.prediction.cell_types import UNTYPED
from qcnet.prediction.cohort import Cohort
from qcnet.prediction.plan import Plan
from qcnet.prediction.wording import area, counted, listed, percent


def model_name(plan: Plan) -> str:
    """What made the choices."""
    card = plan.saved.card
    if plan.saved.checkpoint is None:
        return "its shipped scorer"
    kind = {"cnn": "CNN", "svm": "SVM"}.get(card.kind, card.kind.replace("_", " "))
    fitted = f", fitted to {counted(card.labels, 'label')}" if card.labels else ""
    return f"the {kind} in {plan.saved.checkpoint.name}{fitted}"


def methods(cohort: Cohort, audit: Sequence[str]) -> str:
    """The paragraph.

    Args:
        audit: What an audit of this very result found.
    """
    if len(cohort.failed) == len(cohort.slides):
        return ""
    work = _nuclei(cohort) if cohort.plan.task.candidates else _tissue(cohort)
    measured = cohort.accuracy.sentences()[:2] if cohort.accuracy else []
    return " ".join([*work, *(measured if measured[1:] else []), *audit[:1]])


def _tissue(cohort: Cohort) -> Iterator[str]:
    plan = cohort.plan
    yield (
        f"{_slides(cohort)} divided into tiles of {plan.patch_px * REFERENCE_MPP:g} µm, and each "
        f"tile was classed as one of {listed(plan.task.classes)} with qcnet "
        f"{version('qcnet')}, using {model_name(plan)}."
    )
    if labelled := cohort.total("labelled"):
        yield f"Labels given for {counted(labelled, 'tile')} took precedence over the model."
    if plan.policy.background:
        yield f"Shares of tissue leave out {listed(plan.policy.background)}."
    yield from _exclusions(cohort)


def _nuclei(cohort: Cohort) -> Iterator[str]:
    plan, policy, result = cohort.plan, cohort.plan.policy, cohort.result
    names = [f"{n} (the scorer's own nuclei)" if n == OWN else n for n in plan.task.candidates]
    yield (
        f"{_slides(cohort)} assessed with qcnet {version('qcnet')}, using {model_name(plan)}. "
        f"It judged the nuclear segmentation{'s' * bool(names[1:])} {listed(names)} over "
        f"{area(cohort.total('tissue_mm2'))} mm² of tissue, in patches of "
        f"{plan.patch_px * REFERENCE_MPP:g} µm."
    )
    if names[1:]:
        yield {
            "nucleus": "Every nucleus was given a probability of matching a true one, and the "
            "likeliest were merged into one set without overlaps, each outline unaltered.",
            "patch": "One segmentation was chosen for each patch.",
            "slide": "One segmentation was chosen for each slide.",
        }[policy.choose_per]
    if policy.min_confidence != "auto" and policy.min_confidence:
        yield f"Nuclei with a probability under {policy.min_confidence:g} were dropped."
    if labelled := cohort.total("labelled"):
        yield f"Labels given for {counted(labelled, 'patch', 'patches')} took precedence."
    if lost := cohort.totals("lost_mm2"):
        causes = listed("labelled artefact" if cause == ARTEFACT else cause for cause in lost)
        share = percent(sum(lost.values()) / cohort.total("tissue_mm2"))
        yield f"Unusable patches, {share} of the tissue, were left out ({causes})."
    if (types := cohort.totals("types")).keys() - {UNTYPED}:
        source = f"its match in {policy.types_from}" if policy.types_from else "its segmentation"
        untyped = percent(types.get(UNTYPED, 0) / sum(types.values()))
        yield f"Each nucleus took its cell type from {source}, and {untyped} had none."
    yield from _exclusions(cohort)
    if "pq" in result:
        interval = ""
        if "pq_low" in result:
            interval = f", 95% interval {result['pq_low']:.2f} to {result['pq_high']:.2f}"
        yield (
            f"On all usable tissue, the {counted(result['nuclei'], 'nucleus', 'nuclei')} kept had "
            f"an estimated panoptic quality of {result['pq']:.2f} (mean over slides{interval}); "
            "this is the model's own estimate, not a measurement."
        )
    if "true_pq" in result:
        count = sum(slide.figure("true_pq") is not None for slide in cohort.slides)
        yield (
            f"Against reference outlines on {counted(count, 'slide')}, the measured panoptic "
            f"quality was {result['true_pq']:.2f} and Dice {result['true_dice']:.2f}."
        )


def _slides(cohort: Cohort) -> str:
    count = len(cohort.slides) - len(cohort.failed)
    return "One slide was" if count == 1 else f"A total of {count:,} slides were"


def _exclusions(cohort: Cohort) -> Iterator[str]:
    rules, failed = cohort.plan.policy.advice, len(cohort.failed)
    if failed:
        yield f"A further {counted(failed, 'slide')} could not be processed."
    if excluded := sum(each.action == EXCLUDE for each in cohort.advice.values()) - failed:
        low = f", or if their estimated panoptic quality was under {rules.exclude_pq:g}"
        yield (
            f"Slides were marked for exclusion if they had no tissue or more than "
            f"{percent(rules.exclude_lost)} of it was unusable{low * bool(rules.exclude_pq)} "
            f"(n = {excluded:,})."
        )

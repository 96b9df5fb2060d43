"""What the page is told about the study and its slides. `static/types.d.ts` has the shapes."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from qcnet.active.accuracy import RESULT
from qcnet.core.geometry import Box
from qcnet.core.progress import running
from qcnet.core.records import ARTEFACT
from qcnet.experiments.users import Rules
from qcnet.imaging.heatmap import EXCLUDED, UNJUDGED, cause_colour, patch_colours
from qcnet.imaging.overlay import colour
from qcnet.learn.model import QUALITY
from qcnet.prediction.cell_types import type_colour
from qcnet.prediction.decisions import PQ, Decisions
from qcnet.prediction.results import is_current
from qcnet.prediction.slide_export import patch_mm2
from qcnet.study.labels import login
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.standing import UNLABELLED
from qcnet.web.questions import Json
from qcnet.web.session import Session

_HALF_WIDTHS = (0.1, 0.05, 0.04, 0.03, 0.02, 0.01)
_VERDICT_COLOURS = ((255, 255, 255), (20, 20, 20), EXCLUDED)


def state(session: Session) -> Json:
    """All that changes while the page is open. Each tab asks for it every second."""
    labelling, learning = session.labelling, session.learning
    # These come first, so that a state which says that all is done holds what was done.
    preparing, busy, outcome = (
        not session.preparation.finished,
        learning.busy,
        session.export.outcome,
    )
    labels, audit = labelling.labels(), learning.audit
    model = labelling.loop.model if labelling.is_ready else None
    card, report = model and model.card, (session.folder / "report.html").is_file()
    return {
        "run": session.run,
        "revision": labelling.revision,
        "answered": labelling.answered,
        "scored": learning.publications,
        "name": session.folder.name,
        "who": session.settings.who or login(),
        "study": _study(session) if labelling.is_ready else None,
        "slides": {"ready": len(labelling.slides), "all": len(session.entries)},
        "preparing": preparing,
        "patches": len(labels),
        "labels": np.bincount(labels[labels != UNLABELLED]).tolist(),
        "fractions": _cohort_fractions(session, labelling.answered, learning.publications),
        "cellTypes": [
            {"text": name, "colour": _css([type_colour(name, learning.policy)])[0]}
            for name in session.layers.types
        ],
        "model": {
            "learner": session.settings.learner.name,
            "fitted": card and {"kind": card.kind, "round": card.round, "labels": card.labels},
            "busy": busy,
            "unlearnt": labelling.unlearnt,
            "advice": learning.advice and learning.advice.sentence,
            "note": learning.note or session.probing.note,
        },
        "audit": audit
        and {
            "name": "Agreement",
            "value": audit.accuracy,
            "low": audit.low,
            "high": audit.high,
            "count": audit.count,
            # The first sentence repeats the figure, and the second is about mixing candidates.
            "findings": audit.sentences()[1 if labelling.loop.study.task.candidates else 2 :],
        },
        "aim": session.probing.aim,
        "accuracy": _accuracy(session),
        "export": outcome._asdict()
        | {"report": report, "current": report and is_current(session.folder)},
        "progress": running(),
    }


def slide_list(session: Session) -> list[Json]:
    """Every slide, first those where the model is least sure of the unanswered patches."""
    preparation, listed = session.preparation, []
    for number, entry in enumerate(session.entries):
        row: Json = {"number": number, "id": entry.id, "status": "waiting", "doubt": [-1]}
        if entry.earlier:
            row |= {"status": "earlier", "doubt": [-3]}
        elif slide := session.labelling.slides.get(entry.id):
            row |= {"status": "ready", "heldOut": entry.split == "test"} | _tally(session, slide)
        elif entry.id in preparation.failures:
            row |= {"status": "failed", "doubt": [-2]}
        elif entry.id in preparation.empty:
            row |= {"status": "empty", "doubt": [-2]}
        elif entry.id in preparation.current:
            row["status"] = "preparing"
        listed.append(row | {"message": preparation.failures.get(entry.id)})
    return sorted(listed, key=lambda row: row.pop("doubt"), reverse=True)


def slide_summary(session: Session, slide: TiledSlide) -> Json:
    """The shares of a slide that are uncertain, unusable by each cause, and of each class."""
    names, causes = _causes(session, slide)
    return {
        "uncertain": _tally(session, slide)["uncertain"],
        "causes": [
            {"name": name, "colour": _css([cause_colour(name)])[0], "share": np.mean(causes == k)}
            for k, name in enumerate(names)
        ],
        "fractions": _fractions(session, [slide]),
    }


def score_columns(session: Session, slide: TiledSlide) -> NDArray[np.floating] | None:
    """Seven numbers for each patch, once a model has scored them.

    They are its red, green and blue in the heatmap, the model's choice, that choice's probability
    and estimated quality in percent, and why it is unusable, as a position in the summary's causes.
    """
    if (decisions := _decisions(session, slide)) is None:
        return None
    quality = decisions.of_choice(PQ if _metric(session) == "PQ" else QUALITY)
    shares = np.c_[
        decisions.probabilities.max(axis=1),
        np.full(len(slide), np.nan) if quality is None else quality,
    ]
    colours = decisions.colours(session.learning.policy.uncertain_above)
    choice = np.where(decisions.usable, decisions.choice, -1)
    return np.c_[colours, choice, np.round(100 * shares.clip(0, 1)), _causes(session, slide)[1]]


def _accuracy(session: Session) -> Json | None:
    """The measured figures, and how many more answers each width of F1 would need."""
    if (accuracy := session.probing.accuracy) is None:
        return None
    figures = zip(("Precision", "Recall", "F1"), accuracy.sets[RESULT], strict=True)
    candidates = ((name, each.f1) for name, each in accuracy.sets.items() if name != RESULT)
    return {
        "count": accuracy.answers,
        "figures": [{"name": name} | each._asdict() for name, each in figures if each],
        "candidates": [{"name": f"F1 of {name}"} | f1._asdict() for name, f1 in candidates if f1],
        "needed": {width: accuracy.more_answers(width) for width in _HALF_WIDTHS},
    }


def _decisions(session: Session, slide: TiledSlide) -> Decisions | None:
    scored = session.learning.scored.get(slide.id)
    return scored.decisions if scored else None


def _metric(session: Session) -> str:
    loop = session.labelling.loop
    return "PQ" if loop.study.metric == "pq" and loop.model and loop.model.judges_nuclei else "Dice"


def _study(session: Session) -> Json:
    loop = session.labelling.loop
    task, count = loop.study.task, len(loop.study.classes)
    return {
        "task": task.name,
        "metric": _metric(session),
        "classes": count,
        "answers": task.answers,
        "colours": _css([*map(colour, range(count)), *_VERDICT_COLOURS]),
        "uncertain": _css(
            patch_colours(np.arange(count), count, *task.shading(True, False)).tolist()
        ),
        "rejected": _css(patch_colours(np.arange(count), count, False, rejected=True).tolist()),
        "unjudged": _css([UNJUDGED])[0],
        "fewUncertain": Rules.uncertainty,
        "judgesNuclei": bool(loop.model and loop.model.judges_nuclei),
    }


def _tally(session: Session, slide: TiledSlide) -> Json:
    unanswered = session.labelling.labels(slide) == UNLABELLED
    tally: Json = {
        "patches": len(slide),
        "labels": int((~unanswered).sum()),
        "uncertain": None,
        "doubt": [0],
    }
    if (decisions := _decisions(session, slide)) is not None:
        askable = unanswered & decisions.usable
        uncertain = decisions.uncertain(session.learning.policy.uncertain_above) & askable
        tally["uncertain"] = float(uncertain.mean())
        if slide.entry.split != "test":  # whose answers are never learnt from
            tally["doubt"] = [tally["uncertain"], float(decisions.uncertainty[askable].sum())]
        choices = decisions.choice[decisions.usable]
        tally["choices"] = np.bincount(choices, minlength=len(decisions.task.classes)).tolist()
    return tally


def _causes(session: Session, slide: TiledSlide) -> tuple[list[str], NDArray[np.intp]]:
    """Why tissue is unusable, and each patch's position among those causes or -1."""
    decisions, labels = _decisions(session, slide), session.labelling.labels(slide)
    if decisions is None or ARTEFACT not in decisions.task.verdicts:
        return [], np.full(len(slide), -1)
    found = np.where(decisions.unusable == "", ARTEFACT, decisions.unusable)
    said = labels == decisions.task.answers.index(ARTEFACT)
    unusable = said | (labels == UNLABELLED) & decisions.chose(ARTEFACT)
    names = np.unique(found[unusable])
    return names.tolist(), np.where(unusable, np.searchsorted(names, found), -1)


@lru_cache(maxsize=1)
def _cohort_fractions(session: Session, *revisions: int) -> list[float | None] | None:
    return _fractions(
        session, [s for s in session.labelling.slides.values() if not s.entry.earlier]
    )


def _fractions(session: Session, slides: Sequence[TiledSlide]) -> list[float | None] | None:
    """Each kind of tissue's share of all but the background, as the export gives it."""
    if not slides or (task := session.labelling.loop.study.task).candidates:
        return None
    areas = np.zeros(len(task.classes))
    for slide in slides:
        if (decisions := _decisions(session, slide)) is not None:
            labels, usable = session.labelling.labels(slide), decisions.usable
            mm2 = patch_mm2(slide, _bounds(slide.sources))
            classes = np.where(labels == UNLABELLED, decisions.choice, labels)
            areas += np.bincount(classes[usable], mm2[usable], len(areas))
    tissue = ~np.isin(task.classes, session.learning.policy.not_tissue(task.classes))
    total = areas[tissue].sum()
    return (
        [a / total if kind else None for a, kind in zip(areas, tissue, strict=True)]
        if total
        else None
    )


@cache
def _bounds(sources: Sources) -> Box:
    return sources.open().slide.bounds


def _css(colours: Sequence[Sequence[int]]) -> list[str]:
    return [f"#{bytes(each).hex()}" for each in colours]

"""What the page is told about the study, its slides and its answers, as plain values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qcnet.core.progress import running
from qcnet.core.records import PatchId
from qcnet.experiments.users import Rules
from qcnet.imaging.heatmap import EXCLUDED, UNJUDGED, patch_colours
from qcnet.imaging.overlay import colour
from qcnet.study.manifest_labels import UNLABELLED
from qcnet.study.slide import TiledSlide
from qcnet.web import pictures
from qcnet.web.session import Session

Json = dict[str, Any]

PAGE_ANSWERS = 48

_VERDICT_COLOURS = ((255, 255, 255), (20, 20, 20), EXCLUDED)


def state(session: Session) -> Json:
    """All that changes while the page is open. Each tab asks for it every second."""
    desk, coach, preparation = session.desk, session.coach, session.preparation
    labels, card, audit = desk.labels(), coach.card, coach.audit
    given = labels[labels != UNLABELLED]
    return {
        "run": session.run,
        "revision": desk.revision,
        "scored": coach.publications,
        "name": session.folder.name,
        "study": _study(session) if desk.is_ready else None,
        "slides": {"ready": len(desk.slides), "all": len(session.entries)},
        "preparing": not preparation.finished,
        "patches": len(labels),
        "labels": np.bincount(given).tolist(),
        "skipped": len(desk.queue.skipped),
        "model": {
            "learner": session.settings.learner.name,
            "fitted": card and {"kind": card.kind, "round": card.round, "labels": card.labels},
            "busy": coach.busy,
            "unlearnt": desk.unlearnt,
            "note": coach.note,
        },
        "audit": audit and vars(audit) | {"sentences": audit.sentences()},
        "export": session.export.outcome._asdict(),
        "progress": running(),
    }


def slide_list(session: Session) -> list[Json]:
    """Every slide, first those where the model is least sure of the unanswered patches."""
    preparation, listed = session.preparation, []
    for number, entry in enumerate(session.entries):
        row: Json = {"number": number, "id": entry.id, "status": "waiting", "doubt": [-1]}
        if slide := session.desk.slides.get(entry.id):
            row |= {"status": "ready", "heldOut": entry.split == "test"} | _tally(session, slide)
        elif entry.id in preparation.failures:
            row |= {"status": "failed", "doubt": [-2]}
        elif entry.id in preparation.empty:
            row |= {"status": "empty", "doubt": [-2]}
        elif entry.id in preparation.current:
            row["status"] = "preparing"
        listed.append(row | {"message": preparation.failures.get(entry.id)})
    return sorted(listed, key=lambda row: row.pop("doubt"), reverse=True)


def uncertain_share(session: Session, slide: TiledSlide) -> float | None:
    """Of a slide's patches, once a model has scored it."""
    return _tally(session, slide).get("uncertain")


def slide_frame(session: Session, number: int) -> Json:
    """What the viewer needs to lay out a slide. Nothing else of the file's properties is sent."""
    slide = session.slide(number)
    return {
        "number": number,
        "id": slide.id,
        "size": [slide.grid.width, slide.grid.height],
        "patch": [slide.grid.patch_width, slide.grid.patch_height],
        "bounds": slide.sources.open().slide.bounds,
        "mpp": slide.mpp,
        "tile": pictures.TILE_PX,
        "block": pictures.block_side(slide),
    }


def question(session: Session, patch: PatchId) -> Json:
    """A patch to show, with nothing that tells of the model's guess or of an audit."""
    slide = session.desk.slides[patch.slide]
    window = slide.grid.window(patch.x, patch.y)
    return {
        "slide": session.numbers[patch.slide],
        "id": patch.slide,
        "x": patch.x,
        "y": patch.y,
        "box": slide.grid.box(patch.x, patch.y),
        "view": pictures.surroundings(window),
        "mpp": slide.mpp[0],
    }


def answer_list(session: Session, label: int | None, start: int) -> Json:
    """A page of the answers that stand, newest first."""
    loop = session.desk.loop
    names = loop.study.answers
    standing = [each for each in loop.data.store.latest().values() if each.label in names]
    found = [
        each
        for each in sorted(standing, key=lambda each: -each.action)
        if label in (None, names.index(each.label)) and loop.study.row(each.patch) is not None
    ]
    sizes = np.bincount([each.action for each in standing])
    page = [
        question(session, each.patch)
        | {
            "label": (code := names.index(each.label)),
            "shown": shown_order(session, each.patch).index(code),
            "action": each.action,
            "together": int(sizes[each.action]),
            "time": each.time,
        }
        for each in found[start : start + PAGE_ANSWERS]
    ]
    return {"total": len(found), "step": PAGE_ANSWERS, "answers": page}


def shown_order(session: Session, patch: PatchId) -> list[int]:
    """For each choice in a question, its position in the study's answers.

    Candidates are shuffled, the same way whenever this patch is shown. All else keeps its place.
    """
    study = session.desk.loop.study
    rng = np.random.default_rng([session.settings.seed, patch.x, patch.y, *patch.slide.encode()])
    order = rng.permutation(len(session.desk.slides[patch.slide].entry.candidates)).tolist()
    return [*order, *range(len(order), len(study.answers))]


def _study(session: Session) -> Json:
    study = session.desk.loop.study
    count = len(study.classes)
    classes = np.arange(count)
    return {
        "classes": count,
        "tiles": study.tiles,
        "fewUncertain": Rules.uncertainty,
        "outlined": bool(study.slides[0].entry.candidates),
        "answers": study.answers,
        "colours": _css([*map(colour, range(count)), *_VERDICT_COLOURS]),
        "uncertain": _css(patch_colours(classes, count, not study.tiles, study.tiles).tolist()),
        "rejected": _css(patch_colours(classes, count, False, rejected=True).tolist()),
        "unjudged": _css([UNJUDGED])[0],
    }


def _tally(session: Session, slide: TiledSlide) -> Json:
    unanswered = session.desk.labels(slide) == UNLABELLED
    tally: Json = {"patches": len(slide), "labels": int((~unanswered).sum()), "doubt": [0]}
    if scores := session.desk.loop.scores.get(slide.id):
        decisions = scores.decisions
        askable = unanswered & decisions.classed
        uncertain = decisions.uncertain(session.export.settings.uncertain_above) & askable
        tally["uncertain"] = float(uncertain.mean())
        if slide.entry.split != "test":  # whose answers are never learnt from
            tally["doubt"] = [tally["uncertain"], float(decisions.uncertainty[askable].sum())]
        choices = decisions.choice[decisions.classed]
        tally["choices"] = np.bincount(choices, minlength=len(decisions.classes)).tolist()
    return tally


def _css(colours: Sequence[Sequence[int]]) -> list[str]:
    return [f"#{bytes(each).hex()}" for each in colours]

"""Routes that change something. Each replies only once the change is on disk."""

from collections.abc import Iterable
from typing import Annotated

import shapely
from fastapi import APIRouter, Body
from pydantic import Field

from qcnet.core.errors import require
from qcnet.core.records import PatchId
from qcnet.slides.regions import patches_inside
from qcnet.study.slide import TiledSlide
from qcnet.web import summaries
from qcnet.web.parameters import Patch, Ready, Running, Tab
from qcnet.web.session import Session
from qcnet.web.summaries import Json

router = APIRouter()

MAX_POINTS = 20_000

Code = Annotated[int, Body(embed=True, ge=0)]
Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]


@router.post("/questions")
def questions(session: Running, tab: Tab) -> Json:
    """The tab's next questions. Without any, `finished` tells an empty pool from a busy model."""
    patches, exhausted = session.desk.questions(tab)
    growing = not session.preparation.finished
    growing |= len(session.preparation.ready) > len(session.desk.slides)
    return {
        "questions": [summaries.question(session, patch) for patch in patches],
        "finished": exhausted and not growing,
    }


@router.post("/slides/{number}/patches/{x}/{y}/answer")
def answer(session: Running, tab: Tab, patch: Patch, shown: Code) -> Json:
    """Take the choice at this position in the question, and give the next questions."""
    order = summaries.shown_order(session, patch)
    require(shown < len(order), f"There are only {len(order)} choices.")
    session.desk.answer(tab, patch, session.desk.loop.study.answers[order[shown]])
    return questions(session, tab)


@router.post("/slides/{number}/patches/{x}/{y}/skip")
def skip(session: Running, tab: Tab, patch: Patch) -> Json:
    session.desk.skip(tab, patch)
    return questions(session, tab)


@router.post("/skipped")
def ask_skipped(session: Running, tab: Tab) -> Json:
    session.desk.ask_skipped()
    return questions(session, tab)


@router.post("/slides/{number}/stroke")
def stroke(
    session: Running,
    tab: Tab,
    slide: Ready,
    label: Code,
    corners: Annotated[list[tuple[int, int]], Body(max_length=MAX_POINTS)],
) -> Json:
    """Label the patches with these top left corners."""
    return _paint(session, tab, slide, corners, label)


@router.post("/slides/{number}/region")
def region(
    session: Running,
    tab: Tab,
    slide: Ready,
    label: Code,
    points: Annotated[
        list[tuple[Coordinate, Coordinate]], Body(min_length=3, max_length=MAX_POINTS)
    ],
) -> Json:
    """Label the patches that lie more than half inside an outline, which may cross itself."""
    area = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    return _paint(session, tab, slide, patches_inside(area, slide.grid), label)


@router.post("/undo")
def undo(
    session: Running,
    tab: Tab,
    action: Annotated[int | None, Body(embed=True, ge=0, lt=2**63)] = None,
) -> Json:
    return {"patches": session.desk.undo(tab, action)}


@router.post("/refit")
def refit(session: Running, tab: Tab) -> Json:
    require(session.desk.is_ready, "No slide is ready yet.")
    session.coach.refit()
    return {}


@router.post("/export")
def export(session: Running, tab: Tab) -> Json:
    require(session.preparation.finished, "Export once every slide has been prepared.")
    session.export.start(refit=session.desk.unlearnt > 0 or session.coach.busy)
    return {}


def _paint(
    session: Session, tab: str, slide: TiledSlide, corners: Iterable[tuple[int, int]], label: int
) -> Json:
    names = session.desk.loop.study.answers
    require(label < len(names), f"There are only {len(names)} labels.")
    tissue = [corner for corner in dict.fromkeys(corners) if slide.index(*corner) is not None]
    if tissue:
        session.desk.paint(tab, [PatchId(slide.id, x, y) for x, y in tissue], names[label])
    return {"patches": len(tissue)}

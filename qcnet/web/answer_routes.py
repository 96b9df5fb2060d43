"""Routes that ask, answer, undo and refit. Each replies only once its change is on disk."""

from collections.abc import Iterable
from typing import Annotated, Literal

import shapely
from fastapi import APIRouter, Body, Query
from pydantic import Field

from qcnet.active.settings import Aim
from qcnet.core.errors import require
from qcnet.core.records import PatchId
from qcnet.slides.regions import patches_inside
from qcnet.study.labels import FIELD
from qcnet.study.marks import MAX_CLICKS, Mark
from qcnet.study.memory import add_class, rename_class
from qcnet.study.slide import TiledSlide
from qcnet.study.standing import given
from qcnet.web import answer_list
from qcnet.web.labelling import Caller, Step
from qcnet.web.parameters import Ready, Running, Tab
from qcnet.web.questions import Json, asked_again
from qcnet.web.session import Session

router = APIRouter()

MAX_POINTS = 20_000

View = Literal["review", "nuclei"]
Key = Annotated[str, Body(embed=True)]
Code = Annotated[int, Body(embed=True, ge=0)]
Action = Annotated[int | None, Body(embed=True, ge=0, lt=2**63)]
Point = tuple[Annotated[float, Field(ge=-1e9, le=1e9)], Annotated[float, Field(ge=-1e9, le=1e9)]]
Marks = Annotated[tuple[Point, ...], Body(max_length=MAX_CLICKS)]


@router.post("/questions/{view}")
def questions(session: Running, tab: Tab, view: View) -> Json:
    """The tab's next questions. Without any, `finished` tells an empty pool from a busy model."""
    labelling, preparation, queue = (
        session.labelling,
        session.preparation,
        session.labelling.queues[view],
    )
    growing = not preparation.finished or len(preparation.ready) > len(labelling.slides)
    with labelling.lock:
        labelling.work.set()
        return {
            "questions": [
                each.json(session.numbers[each.slide.id]) for each in queue.deal(tab.tab)
            ],
            "finished": queue.exhausted and not growing,
            "skipped": len(queue.skipped),
            "elsewhere": len(queue.elsewhere(tab.tab)),
        }


@router.post("/questions/{view}/answer")
def answer(
    session: Running, tab: Tab, view: View, key: Key, choice: Code, marks: Marks = ()
) -> Json:
    """Take the choice at this position in the question, and give the next questions."""
    session.labelling.answer(tab, view, key, choice, marks)
    return questions(session, tab, view)


@router.post("/questions/{view}/skip")
def skip(session: Running, tab: Tab, view: View, key: Key) -> Json:
    session.labelling.skip(tab, view, key)
    return questions(session, tab, view)


@router.post("/questions/{view}/reclaim")
def reclaim(session: Running, tab: Tab, view: View) -> Json:
    with session.labelling.lock:
        session.labelling.queues[view].reclaim(tab.tab)
        return questions(session, tab, view)


@router.get("/answers")
def answers(session: Running, only: str = "all", start: Annotated[int, Query(ge=0)] = 0) -> Json:
    return answer_list.page(session, only, start)


@router.post("/corrections")
def ask_again(session: Running, tab: Tab, key: Key) -> Json:
    """The question behind an answer, as it was shown."""
    answer = answer_list.find(session, key)
    question, choice = asked_again(session.labelling.loop, answer)
    clicks = Mark.of(answer.said, question.slide.id).clicks if question.kind == FIELD else ()
    return question.json(session.numbers[question.slide.id]) | {"given": choice, "marks": clicks}


@router.post("/corrections/answer")
def correct(session: Running, tab: Tab, key: Key, choice: Code, marks: Marks = ()) -> Json:
    """Gives the answer's new card."""
    question, _ = asked_again(session.labelling.loop, answer_list.find(session, key))
    session.labelling.correct(tab, question, choice, marks)
    return answer_list.card(session, answer_list.find(session, key))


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
    points: Annotated[list[Point], Body(min_length=3, max_length=MAX_POINTS)],
) -> Json:
    """Label the patches that lie more than half inside an outline, which may cross itself."""
    area = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    return _paint(session, tab, slide, patches_inside(area, slide.grid), label)


@router.post("/undo")
def undo(session: Running, tab: Tab, action: Action = None) -> Json:
    step = session.labelling.undo(tab, action)
    return _step(step, step) | {"undone": True}


@router.post("/redo")
def redo(session: Running, tab: Tab, action: Action = None) -> Json:
    return _step(*session.labelling.redo(tab, action)) | {"undone": False}


@router.post("/classes")
def name_class(
    session: Running,
    tab: Tab,
    name: Annotated[str, Body(max_length=200)],
    code: Annotated[int | None, Body(ge=0)] = None,
) -> Json:
    """Rename the class at this position, or else add one."""
    study = session.labelling.loop.study
    if code is None:
        session.learning.change_classes(lambda: add_class(session.folder, name))
        return {}
    require(code < len(study.classes), f"There are only {len(study.classes)} classes.")
    old = study.classes[code]
    require(session.preparation.finished, "Rename it once every slide has been prepared.")
    require(
        code not in given(study).labels,
        f"The manifest or its regions name '{old}'. Rename it there, and in --classes.",
    )
    session.learning.change_classes(lambda: rename_class(session.folder, old, name))
    return {}


@router.post("/aim")
def choose_aim(session: Running, tab: Tab, aim: Annotated[Aim, Body(embed=True)]) -> Json:
    session.probing.aim = aim
    return {}


@router.post("/refit")
def refit(session: Running, tab: Tab) -> Json:
    require(session.labelling.is_ready, "No slide is ready yet.")
    session.learning.refit()
    return {}


@router.post("/export")
def export(session: Running, tab: Tab) -> Json:
    require(session.preparation.finished, "Export once every slide has been prepared.")
    session.export.start()
    return {}


def _paint(
    session: Session, tab: Caller, slide: TiledSlide, corners: Iterable[tuple[int, int]], label: int
) -> Json:
    names = session.labelling.loop.study.answers
    require(label < len(names), f"There are only {len(names)} labels.")
    tissue = [corner for corner in dict.fromkeys(corners) if slide.index(*corner) is not None]
    if tissue:
        session.labelling.paint(tab, [PatchId(slide.id, x, y) for x, y in tissue], names[label])
    return {"patches": len(tissue)}


def _step(was: Step, now: Step) -> Json:
    place = {"id": now.slide, "box": now.box, "view": now.asked and now.asked[0]}
    return {"name": now.name, "was": was.action, "action": now.action} | place

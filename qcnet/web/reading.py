"""Routes that only look."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from qcnet.core.errors import require
from qcnet.slides.reader import Slide
from qcnet.web import pictures, summaries
from qcnet.web.parameters import Patch, Ready, Running
from qcnet.web.summaries import Json

router = APIRouter()

_THUMBNAIL_PX = 480
_LARGEST_PATCH_PX = 1536
_Places = Annotated[list[int], Query(max_length=64)]


@router.get("/state")
def state(session: Running) -> Json:
    return summaries.state(session)


@router.get("/answers")
def answers(
    session: Running, label: int | None = None, start: Annotated[int, Query(ge=0)] = 0
) -> Json:
    return summaries.answer_list(session, label, start)


@router.get("/report")
def report(session: Running) -> Response:
    """The last export's report, sandboxed so that it cannot call this server."""
    path = session.folder / "report.html"
    require(path.is_file(), "There is no report yet. Export the results first.")
    policy = "sandbox allow-scripts; default-src 'unsafe-inline'; img-src data:"
    return FileResponse(path, headers={"Content-Security-Policy": policy})


@router.get("/slides")
def slides(session: Running) -> list[Json]:
    return summaries.slide_list(session)


@router.get("/slides/{number}")
def slide_frame(session: Running, number: int) -> Json:
    return summaries.slide_frame(session, number)


@router.get("/slides/{number}/thumbnail")
def thumbnail(session: Running, number: int) -> Response:
    """Of any slide that opens, prepared or not."""
    require(0 <= number < len(session.entries), f"There is no slide number {number}.")
    return _jpeg(_thumbnail(session.entries[number].path))


@router.get("/slides/{number}/tiles/{halvings}/{column}/{row}")
def tile(slide: Ready, halvings: int, column: int, row: int) -> Response:
    return _jpeg(pictures.jpeg(pictures.tile(slide.sources.open().slide, halvings, column, row)))


@router.get("/slides/{number}/outlines")
def outlines(slide: Ready, column: _Places, row: _Places) -> Response:
    """Of several blocks, one after another, since a request costs more than a block does."""
    require(len(column) == len(row), "Give a column and a row for each block.")
    boxes = [pictures.block(slide, *place) for place in zip(column, row, strict=True)]
    candidates = slide.sources.open().candidates
    return _binary(b"".join(pictures.outlines(candidates, box) for box in boxes))


@router.get("/slides/{number}/labels")
def labels(session: Running, slide: Ready) -> Response:
    return _binary(pictures.label_map(slide, session.desk.labels(slide)))


@router.get("/slides/{number}/scores")
def scores(session: Running, slide: Ready) -> Response:
    """Empty until there is a model."""
    found, above = session.desk.loop.scores.get(slide.id), session.export.settings.uncertain_above
    return _binary(pictures.score_map(slide, found.decisions, above) if found else b"")


@router.get("/slides/{number}/uncertain")
def uncertain(session: Running, slide: Ready) -> float | None:
    return summaries.uncertain_share(session, slide)


@router.get("/slides/{number}/patches/{x}/{y}/picture")
def patch_picture(
    slide: Ready,
    patch: Patch,
    side: Annotated[int, Query(ge=1, le=_LARGEST_PATCH_PX)] = _LARGEST_PATCH_PX,
) -> Response:
    view = pictures.surroundings(slide.grid.window(patch.x, patch.y))
    return _jpeg(pictures.jpeg(slide.sources.open().slide.read_fitted(view, side)))


@router.get("/slides/{number}/patches/{x}/{y}/outlines")
def patch_outlines(session: Running, slide: Ready, patch: Patch) -> Response:
    """In the order that the question shows them."""
    view = pictures.surroundings(slide.grid.window(patch.x, patch.y))
    candidates = slide.sources.open().candidates
    order = summaries.shown_order(session, patch)[: len(candidates)]
    return _binary(pictures.outlines([candidates[index] for index in order], view))


@lru_cache(maxsize=512)
def _thumbnail(path: Path) -> bytes:
    slide = Slide(path, default_mpp=1)  # a thumbnail has no scale
    return pictures.jpeg(slide.read_fitted(slide.bounds, _THUMBNAIL_PX))


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")


def _binary(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream")

"""Routes that only look: at the study, its slides and their nuclei."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import MAX_SIDE_PX
from qcnet.imaging.overlay import jpeg
from qcnet.nuclei.nuclei import Nuclei
from qcnet.slides.reader import Slide
from qcnet.web import pictures, summaries
from qcnet.web.nucleus_layers import Colouring
from qcnet.web.parameters import Drawn, Ready, Running, Shown
from qcnet.web.questions import Json
from qcnet.web.settings import DEFAULT_PORT

router = APIRouter()

_CARD_PX, _THUMBNAIL_PX = 320, 480
_LARGEST_PICTURE_PX = 1536
_Numbers = Annotated[tuple[int, ...], Query(max_length=64)]
_Coordinate = Annotated[float, Query(ge=-MAX_SIDE_PX, le=MAX_SIDE_PX)]


@router.get("/state")
def state(session: Running) -> Json:
    return summaries.state(session)


@router.get("/report")
def report(session: Running) -> Response:
    """The last export's report, with links to this server, but sandboxed so as not to call it."""
    path = session.folder / "report.html"
    require(path.is_file(), "There is no report yet. Export the results first.")
    html = path.read_bytes().replace(b"http://127.0.0.1:%d/#" % DEFAULT_PORT, b"/#")
    sandbox = "sandbox allow-scripts allow-popups allow-popups-to-escape-sandbox"
    policy = f"{sandbox}; default-src 'unsafe-inline'; img-src data:"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@router.get("/names")
def names(session: Running) -> list[str]:
    return list(session.numbers)


@router.get("/slides")
def slides(session: Running) -> list[Json]:
    return summaries.slide_list(session)


@router.get("/frame")
def frame(session: Running, id: str) -> Json:
    """What the viewer needs to lay out a slide. Nothing else of the file's properties is sent."""
    require(id in session.numbers, f"This study has no slide called {id}.")
    slide = session.slide(session.numbers[id])
    return {
        "number": session.numbers[id],
        "id": id,
        "size": [slide.grid.width, slide.grid.height],
        "patch": [slide.grid.patch_width, slide.grid.patch_height],
        "bounds": slide.sources.open().slide.bounds,
        "mpp": slide.mpp,
        "tile": pictures.TILE_PX,
        "block": pictures.block_side(slide),
    }


@router.get("/slides/{number}")
def summary(session: Running, slide: Ready) -> Json:
    return summaries.slide_summary(session, slide)


@router.get("/slides/{number}/thumbnail")
def thumbnail(session: Running, number: int) -> Response:
    """Of any slide that opens, prepared or not."""
    require(0 <= number < len(session.entries), f"There is no slide number {number}.")
    return Response(_thumbnail(session.entries[number].path), media_type="image/jpeg")


@router.get("/slides/{number}/tiles/{halvings}/{column}/{row}")
def tile(slide: Ready, halvings: int, column: int, row: int) -> Response:
    return _jpeg(pictures.tile(slide.sources.open().slide, halvings, column, row))


@router.get("/slides/{number}/picture")
def picture(slide: Ready, box: Shown) -> Response:
    return _jpeg(pictures.tissue(slide.sources.open().slide, box, _LARGEST_PICTURE_PX))


@router.get("/slides/{number}/outlined")
def outlined(slide: Ready, box: Shown, drawn: Drawn) -> Response:
    """For an answer's card."""
    return _jpeg(pictures.outlined(slide.sources.open().slide, box, _CARD_PX, drawn))


@router.get("/slides/{number}/differences")
def differences(slide: Ready, box: Shown, drawn: Drawn) -> Response:
    """The outlines for each panel of a question about a patch."""
    panels = pictures.differences(list(drawn.values()), box, slide)
    return _binary(b"".join(pictures.packed(groups, box) for groups in panels))


@router.get("/slides/{number}/picked")
def picked(box: Shown, drawn: Drawn) -> Response:
    """The outlines for a question about a nucleus or a field, grouped as a panel's are."""
    lines = pictures.rings(Nuclei.joined(list(drawn.values())).outlines)
    return _binary(pictures.packed([lines[:0], lines, lines[:0]], box))


@router.get("/slides/{number}/outlines")
def outlines(
    session: Running,
    slide: Ready,
    column: _Numbers,
    row: _Numbers,
    by: Colouring = "candidate",
    source: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """Of several blocks, one after another, since a request costs more than a block does."""
    require(len(column) == len(row), "Give a column and a row for each block.")
    boxes = [pictures.block(slide, *place) for place in zip(column, row, strict=True)]
    return _binary(
        b"".join(
            pictures.packed(session.layers.groups(slide, box, by, source), box) for box in boxes
        )
    )


@router.get("/slides/{number}/nuclei")
def nuclei_at(session: Running, slide: Ready, x: _Coordinate, y: _Coordinate) -> list[Json]:
    return session.layers.details(slide, x, y)


@router.get("/slides/{number}/labels")
def labels(session: Running, slide: Ready) -> Response:
    """A byte for each cell of the grid: its label's position in the study's answers."""
    return _binary(pictures.on_grid(slide, session.labelling.labels(slide)))


@router.get("/slides/{number}/scores")
def scores(session: Running, slide: Ready) -> Response:
    """Empty until there is a model."""
    values = summaries.score_columns(session, slide)
    return _binary(b"" if values is None else pictures.on_grid(slide, values))


@lru_cache(maxsize=512)
def _thumbnail(path: Path) -> bytes:
    slide = Slide(path, default_mpp=1)  # a thumbnail has no scale
    return jpeg(pictures.tissue(slide, slide.bounds, _THUMBNAIL_PX))


def _jpeg(rgb: NDArray[np.uint8]) -> Response:
    return Response(jpeg(rgb), media_type="image/jpeg")


def _binary(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream")

"""What the routes take from a request."""

from typing import Annotated
from urllib.parse import unquote

import numpy as np
from fastapi import Depends, Header, Query, Request

from qcnet.core.errors import require
from qcnet.core.geometry import MAX_SIDE_PX, Box
from qcnet.nuclei.nuclei import Nuclei
from qcnet.study.slide import TiledSlide
from qcnet.web.labelling import Caller
from qcnet.web.pictures import block_side
from qcnet.web.session import Session

_Coordinate = Annotated[int, Query(ge=-MAX_SIDE_PX, le=MAX_SIDE_PX)]

# Most are coroutines only so that FastAPI does not hand each to a thread.


async def _session(request: Request) -> Session:
    return request.app.state.session


Running = Annotated[Session, Depends(_session)]


async def _slide(session: Running, number: int) -> TiledSlide:
    return session.slide(number)


Ready = Annotated[TiledSlide, Depends(_slide)]


async def _box(slide: Ready, x: _Coordinate, y: _Coordinate, width: int, height: int) -> Box:
    most = 2 * max(slide.grid.patch_width, slide.grid.patch_height, block_side(slide))
    require(0 < width <= most and 0 < height <= most, f"A box may be up to {most} pixels a side.")
    return Box(x, y, width, height)


Shown = Annotated[Box, Depends(_box)]
"""The part of a slide that a question shows."""


def _drawn(
    slide: Ready,
    box: Shown,
    candidate: Annotated[tuple[int, ...], Query(max_length=1000)] = (),
    centre: Annotated[tuple[float, ...], Query(max_length=2000)] = (),
) -> dict[int, Nuclei]:
    sources = slide.sources.open().candidates
    require(set(candidate) <= set(range(len(sources))), "There is no such candidate.")
    require(len(centre) in (0, 2 * len(candidate)), "Give an x and a y for each candidate named.")
    found = {each: sources[each].nuclei(box) for each in dict.fromkeys(candidate)}
    for each, nuclei in found.items() if centre else ():
        wanted = np.reshape(centre, (-1, 2))[np.equal(candidate, each)]
        found[each] = nuclei[(np.abs(nuclei.centres[:, None] - wanted) < 0.5).all(2).any(1)]
    return found


Drawn = Annotated[dict[int, Nuclei], Depends(_drawn)]
"""By candidate, its nuclei in that box: all of them, or just those with the centres given."""


async def _caller(
    session: Running,
    qcnet_run: Annotated[str, Header()],
    qcnet_tab: Annotated[str, Header()],
    qcnet_who: Annotated[str, Header(max_length=1200)] = "",
) -> Caller:
    require(qcnet_run == session.run, "qcnet has been restarted since. Reload the page.")
    return Caller(qcnet_tab, unquote(qcnet_who) or session.settings.who)


Tab = Annotated[Caller, Depends(_caller)]
"""The browser tab that is calling. One loaded from an earlier run is refused."""

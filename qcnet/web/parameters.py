"""What the routes take from a request."""

from typing import Annotated

from fastapi import Depends, Header, Request

from qcnet.core.errors import require
from qcnet.core.records import PatchId
from qcnet.study.slide import TiledSlide
from qcnet.web.session import Session

# These are coroutines only so that FastAPI does not hand each to a thread.


async def _session(request: Request) -> Session:
    return request.app.state.session


Running = Annotated[Session, Depends(_session)]


async def _slide(session: Running, number: int) -> TiledSlide:
    return session.slide(number)


Ready = Annotated[TiledSlide, Depends(_slide)]


async def _patch(slide: Ready, x: int, y: int) -> PatchId:
    require(slide.index(x, y) is not None, f"{slide.id} has no patch of tissue at ({x}, {y}).")
    return PatchId(slide.id, x, y)


Patch = Annotated[PatchId, Depends(_patch)]


async def _tab(
    session: Running, qcnet_run: Annotated[str, Header()], qcnet_tab: Annotated[str, Header()]
) -> str:
    require(qcnet_run == session.run, "qcnet has been restarted since. Reload the page.")
    return qcnet_tab


Tab = Annotated[str, Depends(_tab)]
"""The browser tab that is calling. One loaded from an earlier run is refused."""

"""The page's server. No route takes a path, and none serves a slide's label or macro image."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig

from qcnet.core.errors import QcnetError
from qcnet.web import answer_routes, slide_routes
from qcnet.web.session import Session

STATIC = Path(__file__).parent / "static"


def create_app(session: Session) -> FastAPI:
    """The routes over one session. Serve it only behind a `Guard`."""
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may say otherwise
    # Or a variable set for other services could send slides' names off the machine.
    quiet: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(openapi_url=None, telemetry=quiet | {"auto_configure": False})
    app.state.session = session
    app.include_router(slide_routes.router, prefix="/api")
    app.include_router(answer_routes.router, prefix="/api")
    app.mount("/", StaticFiles(directory=STATIC, html=True))

    @app.exception_handler(QcnetError)
    async def refuse(request: Request, error: QcnetError) -> PlainTextResponse:
        return PlainTextResponse(str(error), 409)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> PlainTextResponse:
        first = error.errors()[0]
        return PlainTextResponse(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.", 422)

    return app

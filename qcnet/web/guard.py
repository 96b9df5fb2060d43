"""Keeping slides from other users of the machine, and from other sites open in the browser."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 4 << 20

_LOOPBACK = {"127.0.0.1", "localhost", "[::1]"}
_HOST = re.compile(r"(?P<name>\[[^\]]*\]|[^:]*)(:(?P<port>\d{1,5}))?")
_HEADERS = {
    # OpenSeadragon writes inline styles, and decodes tiles in a worker of its own making.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "worker-src blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no tissue is left in the browser's cache on disk
}


class Guard:
    """Admits requests that name this server, come from its own page and carry its token.

    The token arrives in the printed address, and is swapped for a cookie.

    Args:
        name: What the printed address calls this machine. Loopback names are always admitted,
            at any port, since that is how an SSH tunnel arrives.
    """

    def __init__(self, app: ASGIApp, token: str, name: str):
        self._app, self._token = app, token
        self._names = _LOOPBACK | {name.lower(), f"[{name.lower()}]"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, with_headers)

    def _intercept(self, request: Request) -> Response | None:
        headers = request.headers
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if not host or host["name"] not in self._names:
            return PlainTextResponse("Use the address that qcnet label printed.", 403)
        if headers.get("origin") not in (None, f"http://{host[0]}"):
            return PlainTextResponse("Only the labelling page may call this server.", 403)
        cookie = f"qcnet-{host['port'] or 80}"  # browsers share a host's cookies across its ports
        if not self._matches(request.query_params.get("token"), request.cookies.get(cookie)):
            return PlainTextResponse(
                "Open the whole address that qcnet label printed, with its token. "
                "It changes each time the command starts.",
                403,
            )
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(f"A request may hold {MAX_BODY_BYTES >> 20} MiB.", 413)
        if request.scope["path"] == "/" and "token" in request.query_params:
            entry = RedirectResponse("/", 303)  # which takes the token off the screen
            entry.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return entry
        return None

    def _matches(self, *offers: str | None) -> bool:
        token = self._token.encode()
        return any(offer and secrets.compare_digest(offer.encode(), token) for offer in offers)

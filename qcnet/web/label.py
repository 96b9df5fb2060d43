"""`qcnet label`: serve the page until interrupted."""

import multiprocessing
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import scipy.ndimage
import scipy.spatial  # noqa: F401 (threads that load one package at once may get it half made)
import uvicorn

from qcnet.core.errors import QcnetError, require
from qcnet.core.locks import exclusive
from qcnet.core.progress import say
from qcnet.web.app import STATIC, create_app
from qcnet.web.guard import Guard
from qcnet.web.session import Session
from qcnet.web.settings import DEFAULT_PORT, LabelSettings

_SWITCH_SECONDS = 0.0005
"""Saving an answer gives up the GIL dozens of times, and by default waits 5 ms for it each time."""


def label(inputs: list[Path], out: Path, settings: LabelSettings) -> int:
    """Print the page's address and serve it. Returns the exit status."""
    require(
        (STATIC / "vendor" / "openseadragon.min.js").is_file(),
        f"{STATIC} lacks the slide viewer, which is bundled on install. Install qcnet again.",
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    with exclusive(out, "labelling"), _listen(settings.host, settings.port) as listener:
        session, token = Session(inputs, out, settings), secrets.token_urlsafe(24)
        address, port = listener.getsockname()[:2]
        name = socket.gethostname() if ip_address(address).is_unspecified else settings.host
        if not ip_address(address).is_loopback:
            say(
                "Other machines can reach this page, and it is not encrypted. Prefer an SSH tunnel."
            )
        config = uvicorn.Config(
            Guard(create_app(session), token, name),
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=3,
        )
        server = uvicorn.Server(config)
        session.start(give_up=lambda: setattr(server, "should_exit", True))
        say("Open this address, and keep it to yourself. Ctrl+C stops the page.")
        print(f"http://{f'[{name}]' if ':' in name else name}:{port}/?token={token}", flush=True)
        # uvicorn raises the signal again once it has shut down, and either is a normal end here.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            server.run([listener])
        idle = session.stop()
    if session.fatal:
        raise session.fatal
    say(f"Stopped. Every answer is in {out / 'labels.sqlite'}.")
    status = 1 if session.preparation.failures else 0
    if not idle:
        _abandon_work(status)
    return status


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, DEFAULT_PORT if port is None else port), family=family
        )
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise QcnetError(
            f"The page cannot listen on {host}, port {port}: {error.strerror}. "
            "Use another --port or --host."
        ) from error
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _abandon_work(status: int) -> None:
    """Exit under a busy thread, which would abort inside torch if Python shut down around it.

    Nothing is lost: files are written whole, and preparing and training both resume.
    """
    for worker in multiprocessing.active_children():
        worker.terminate()
    os._exit(status)

"""Running `qcnet label` and a browser, for the page's benchmark and its tests."""

import multiprocessing
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx
from playwright.sync_api import Browser, Playwright

from qcnet.cli.main import main

# Each server is forked from a process that has imported torch already, which saves seconds.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["qcnet.web.label", "qcnet.scorer.model", "qcnet.cli.options"])

QUESTION = ".review:not([aria-busy=true]) [data-question]"
"""The question on screen, once a key can answer it."""
GLANCE_MS = 260
"""A little longer than a person must see it for."""
STAGE = ".stage[aria-busy=false][data-tiles=shown]:not([data-outlines=loading])"
"""The viewer, once it has its tiles, labels, scores and outlines."""


def chromium(playwright: Playwright) -> Browser:
    """The system's Chromium, or else Playwright's own."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return playwright.chromium.launch(executable_path=found)


def wait_for(condition: Callable[[], Any], seconds: float = 120) -> Any:
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(0.03)
    return value


class Server:
    """The command in a process of its own, on a free port. Leaving the block kills it.

    Attributes:
        address: What it printed, or None if it ended first.
    """

    def __init__(self, source: Path, out: Path, *options: str):
        self.out, self._log = out, out.with_name(f"{out.name}.{time.monotonic_ns()}.log")
        self._log.touch()
        arguments = ["label", str(source), "--out", str(out), "--port", "0", *options]
        self.process = _PROCESSES.Process(target=_run, args=(arguments, self._log))
        self.process.start()
        wait_for(lambda: "?token=" in self.output or not self.process.is_alive())
        printed = re.search(r"http://\S+", self.output)
        self.address = printed and printed[0]

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def output(self) -> str:
        return self._log.read_text(encoding="utf-8")

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def client(self, tab: str = "script") -> httpx.Client:
        """Makes the calls that a tab would."""
        base = httpx.URL(self.address).join("/api")
        client = httpx.Client(base_url=base, timeout=60, trust_env=False)
        client.get(self.address)
        client.headers.update({"Qcnet-Run": client.get("state").json()["run"], "Qcnet-Tab": tab})
        return client

    def settled(self, seconds: float = 120) -> dict[str, Any]:
        """The state, once every slide is prepared and scored and no refit is due or under way."""

        def idle() -> dict[str, Any] | None:
            state = client.get("state").json()
            return None if state["preparing"] or state["model"]["busy"] else state

        with closing(self.client()) as client:
            return wait_for(idle, seconds)


def _run(arguments: list[str], log: Path) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(main(arguments))

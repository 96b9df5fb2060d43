"""The system's Firefox, over WebDriver BiDi. Playwright drives only builds of its own."""

import json
import re
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from websockets.sync.client import connect

from benchmarks.served import wait_for


class Firefox:
    """One headless tab. Leaving the block closes it.

    Attributes:
        errors: What its scripts have thrown.
    """

    def __init__(self, program: str, profile: Path):
        self.errors: list[str] = []
        self._ids, log = count(), profile / "log.txt"
        options = "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"
        with log.open("w") as file:
            self._process = subprocess.Popen([program, *options], stdout=file, stderr=file)
        address = wait_for(lambda: re.search(r"ws://\S+", log.read_text()))[0]
        self._closing = ExitStack()
        self._socket = self._closing.enter_context(connect(f"{address}/session", proxy=None))
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def __enter__(self) -> Firefox:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()
        self._process.terminate()
        self._process.wait()

    def goto(self, url: str) -> None:
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, script: str) -> Any:
        """An expression's value, by way of JSON."""
        expression, target = f"JSON.stringify(({script}) ?? null)", {"context": self._tab}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        if reply["type"] == "exception":
            raise RuntimeError(reply["exceptionDetails"]["text"])
        return json.loads(reply["result"]["value"])

    def text(self, selector: str) -> str:
        return self.evaluate(f"document.querySelector({selector!r})?.innerText") or ""

    def press(self, key: str) -> None:
        self._act("key", [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")])

    def click(self, selector: str, across: float = 0.5, down: float = 0.5) -> None:
        """At shares of an element's width and height."""
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        x, y = round(box["x"] + across * box["width"]), round(box["y"] + down * box["height"])
        presses = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def _act(self, device: str, actions: list[dict[str, Any]]) -> None:
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._tab, actions=[source])

    def _call(self, method: str, **parameters: Any) -> Any:
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (reply := json.loads(self._socket.recv(120))).get("id") != number:
            if reply["params"].get("type") == "javascript":
                self.errors.append(reply["params"]["text"])
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['message']}")
        return reply["result"]

"""The device that a command asked for. It holds for the process, and goes to workers with tasks."""

import os
import platform
import re
from typing import NamedTuple

from qcnet.core.errors import require


class DeviceRequest(NamedTuple):
    """A `--device`, or None if no command has said, and the process that it came from."""

    name: str | None
    process: tuple[str, int]

    @property
    def from_elsewhere(self) -> bool:
        """Whether this process is a worker, and so shares the machine's devices with others."""
        return self.process != _this_process()


_request: DeviceRequest | None = None


def check_device(name: str) -> None:
    """Refuse what names no device."""
    require(
        re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name),
        f"device is '{name}'. Use auto, cpu, cuda, cuda:1 (or another number) or mps.",
    )


def request_device(name: str) -> None:
    """Run networks on this device from now on. Nothing is imported or opened until one runs."""
    check_device(name)
    if not requested_device().from_elsewhere:
        adopt(DeviceRequest(name, _this_process()))


def requested_device() -> DeviceRequest:
    """The request in force."""
    return _request or DeviceRequest(None, _this_process())


def adopt(request: DeviceRequest) -> None:
    """Put a request in force, as a worker does with that of its command."""
    global _request
    _request = request


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()

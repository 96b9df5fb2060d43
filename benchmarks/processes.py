"""The time and memory of a command and its workers."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

_POLL_SECONDS = 0.01


class Measured(NamedTuple):
    """Peak bytes are those of the command's own process, and of its largest worker."""

    seconds: float
    main_bytes: int
    worker_bytes: int
    output: str

    @property
    def last_line(self) -> str:
        return self.output.splitlines()[-1]


def measured(
    *command: object, status: int = 0, until: Callable[[str], object] | None = None
) -> Measured:
    """Run a command to its end, or stop it once `until` is true of its output."""
    peaks, workers = Counter[int](), []
    with TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as file:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT)
        try:
            for tick in count():
                if process.poll() is not None or (until and until(log.read_text())):
                    break
                with suppress(psutil.Error):
                    workers = workers if tick % 25 else process.children(recursive=True)
                    for each in (process, *workers):
                        peaks[each.pid] = max(peaks[each.pid], _peak_bytes(each))
                time.sleep(_POLL_SECONDS)
            seconds, ended, output = time.perf_counter() - start, process.poll(), log.read_text()
        finally:
            for each in (process, *workers):
                with suppress(psutil.Error):
                    each.kill()
            process.wait()
    if ended != (None if until else status):
        raise SystemExit(f"{command} ended with status {ended}:\n{output}")
    return Measured(seconds, peaks.pop(process.pid, 0), max(peaks.values(), default=0), output)


def _peak_bytes(process: psutil.Process) -> int:
    """Linux records the true peak. Elsewhere, the peak of what is sampled has to do."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    return process.memory_info().rss

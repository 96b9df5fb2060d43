"""Keeping two commands from doing the same job in one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qcnet.core.errors import QcnetError


@contextmanager
def exclusive(folder: Path, job: str) -> Iterator[None]:
    """Hold a folder for one job, such as "training". The hold ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{job}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise QcnetError(
            f"Another qcnet command is {job} in {folder}. Let it finish, or use another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()

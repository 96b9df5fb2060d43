"""Filling a cache that threads and processes share."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from qcnet.core.files import atomic


def once(target: Path, write: Callable[[Path], object]) -> Path:
    """Write a file unless it exists. Others that need it meanwhile wait for the first."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                with atomic(target) as draft:
                    write(draft)
    return target

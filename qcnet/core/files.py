"""Writing files whole or not at all, and telling when one has changed."""

import hashlib
import json
import os
import platform
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

_DRAFT = re.compile(r"\.(?P<machine>\w{8})-(?P<pid>\d{1,9})-\w{8}\.partial")
_DAY_SECONDS = 86_400
_SAMPLES = 16
_SAMPLE_BYTES = 64 << 10


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep(path.parent)
    # Beside the target, since a rename is atomic only within one file system.
    writer = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    draft = path.with_name(f".{writer}.partial{path.suffix}")
    try:
        yield draft
        if ".partial" not in path.suffixes:  # a part of a larger draft need never reach the disk
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # A draft's name would mean nothing to the user, and a failed write gives none.
        if error.errno and error.filename in (str(draft), None):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # it is gone, or the disk's own error is on its way up
            draft.unlink()


@lru_cache(maxsize=1 << 12)
def _sweep(folder: Path) -> None:
    """Delete the drafts of killed processes: this machine's at once, another's after a day."""
    for draft in folder.glob(".*.partial*"):
        if writer := _DRAFT.match(draft.name):
            import psutil  # seldom needed, and `qcnet --help` waits for this module

            with suppress(OSError):
                dead = writer["machine"] == _machine() and not psutil.pid_exists(int(writer["pid"]))
                if dead or time.time() - draft.stat().st_mtime > _DAY_SECONDS:
                    draft.unlink()


@cache
def _machine() -> str:
    """Containers may share a host's name, but they number their processes apart."""
    return digest(platform.node(), os.path.realpath("/proc/self/ns/pid").rpartition(":")[2])[:8]


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def digest(*parts: object) -> str:
    """A short, stable key for plain values. Anything JSON lacks counts by its `repr`."""
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def fingerprint(path: Path) -> str:
    """A key that changes when a file, or any file in a folder, does.

    It is instant on a gigapixel slide, and survives a move. Times alone would not do, since
    archives round them and give whole sets of uncompressed masks the same name, size and time.
    """
    return digest([(each.name, each.stat().st_mtime_ns) for each in files_in(path)], contents(path))


def contents(path: Path) -> object:
    """Plain values that survive a copy: a file's size and up to 1 MB of it, or a folder's sizes."""
    if path.is_dir():
        return [each.stat().st_size for each in files_in(path)]
    stat = path.stat()
    return stat.st_size, _sampled(path, stat.st_size, (stat.st_ino, stat.st_ctime_ns))


def files_in(path: Path) -> list[Path]:
    """A folder's files at any depth, or a file alone."""
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


@lru_cache(maxsize=1 << 16)
def _sampled(path: Path, size: int, version: object) -> str | None:
    hashed = hashlib.sha256()
    step = max(_SAMPLE_BYTES, (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
    try:
        for start in range(0, size, step):  # so a pipe, whose size is 0, is never opened
            with path.open("rb") as file:
                file.seek(start)
                hashed.update(file.read(_SAMPLE_BYTES))
    except PermissionError:
        return None  # its reader says so, and fails only this slide
    return hashed.hexdigest()


def shipped(folder: str) -> Path:
    """`configs` or `checkpoints`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder

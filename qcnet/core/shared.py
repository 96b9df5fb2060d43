"""Sending something large, such as a model, to each worker once rather than with every task."""

import hashlib
import pickle
import threading
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import cloudpickle

from qcnet.core.errors import require
from qcnet.core.files import atomic

_INLINE_BYTES = 64 << 10
_lock = threading.Lock()


class Shared[T]:
    """A value for tasks to hold. To other processes it travels as the path of a file.

    The file is written in `folder` when a task first leaves this process, and goes when the `with`
    block ends. A worker reads it only if it has the checksum that came with the task.
    """

    def __init__(self, value: T, folder: Path):
        self._value: T | None = value
        self._path = folder / "shared" / f"{uuid.uuid4().hex}.pickle"
        self._checksum: bytes | None = None
        self._inline: bytes | None = None

    @property
    def value(self) -> T:
        if self._value is not None:
            return self._value
        with _lock:
            return _received(self._path, self._checksum, self._inline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._checksum:
            self._path.unlink(missing_ok=True)

    def __getstate__(self) -> dict[str, Any]:
        with _lock:
            if self._checksum is self._inline is None:
                if len(pickled := cloudpickle.dumps(self._value)) <= _INLINE_BYTES:
                    self._inline = pickled
                else:
                    with atomic(self._path) as draft:
                        draft.write_bytes(pickled)
                    self._checksum = hashlib.sha256(pickled).digest()
        return self.__dict__ | {"_value": None}


@lru_cache(maxsize=2)
def _received(path: Path, checksum: bytes | None, inline: bytes | None) -> Any:
    pickled = inline or path.read_bytes()
    require(
        inline or hashlib.sha256(pickled).digest() == checksum,
        f"{path} changed on its way to a worker. Run the command again.",
    )
    return pickle.loads(pickled)

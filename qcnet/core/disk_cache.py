"""Filling a cache that threads and processes share."""

import io
import json
import mmap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.files import atomic

_ARRAYS = msgspec.msgpack.Decoder(dict[str, tuple[Any, list[int], memoryview]])


def _write_once(target: Path, write: Callable[[Path], object]) -> Path:
    """Write a file unless it exists. Others that need it meanwhile wait for the first."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                with atomic(target) as draft:
                    write(draft)
    return target


def recall[T](target: Path, write: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """Read a file, written on first need. One cut short, as by a failed copy, is made again."""
    _write_once(target, write)
    try:
        return read(target)
    except ValueError, EOFError, FileNotFoundError, SlideError:
        target.unlink(missing_ok=True)
        return read(_write_once(target, write))


def recall_json(target: Path, compute: Callable[[], object]) -> Any:
    """`recall` for plain values."""
    return recall(
        target,
        lambda draft: draft.write_text(json.dumps(compute()), encoding="utf-8"),
        lambda path: json.loads(path.read_text(encoding="utf-8")),
    )


def recall_array(target: Path, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """`recall` for an array."""
    return recall(target, lambda draft: save_array(draft, compute()), np.load)


def recall_arrays(
    target: Path, compute: Callable[[], Mapping[str, NDArray[Any]]], names: Sequence[str]
) -> list[NDArray[Any]]:
    """`recall` for some of a file's many arrays, each of which an .npz is slow to give."""

    def write(draft: Path) -> None:
        arrays = {
            name: (dtype_to_descr(each.dtype), each.shape, each.tobytes())
            for name, each in compute().items()
        }
        draft.write_bytes(msgspec.msgpack.encode(arrays))

    def read(path: Path) -> list[NDArray[Any]]:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            stored = _ARRAYS.decode(mapped)
        except msgspec.DecodeError as error:
            raise ValueError(f"{path} is cut short.") from error
        return [
            np.frombuffer(values, descr_to_dtype(kind)).reshape(shape).copy()
            for kind, shape, values in (stored[name] for name in names)
        ]

    return recall(target, write, read)


def save_array(path: Path, array: NDArray[Any]) -> None:
    """`np.save` by way of memory, since on a full disk it does not say what is wrong."""
    np.save(buffer := io.BytesIO(), array)
    path.write_bytes(buffer.getbuffer())

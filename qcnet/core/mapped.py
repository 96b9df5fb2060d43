"""Many arrays that the processes of one machine read, without a copy for each."""

import mmap
import pickle
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, overload

_ALIGNMENT, _SUFFIX = 64, ".mapped"


class Mapped[T](Sequence[T]):
    """A list that other processes map from a file, and there find read-only.

    The file is written in `folder` when the list first leaves this process, and goes with the list.
    The folder must be one run's alone, as what a killed run left there is removed.
    """

    def __init__(self, items: Sequence[T], folder: Path):
        self._items, self._folder = items, folder
        for stale in folder.glob(f"*{_SUFFIX}"):
            stale.unlink()

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self._items[index]

    def __reduce__(self) -> tuple[Any, ...]:
        file, contents = self._written
        return _Received, (Path(file.name), contents)

    @cached_property
    def _written(self) -> tuple[IO[bytes], int]:
        """The file, and where the pickle begins that says what its bytes are."""
        buffers: list[pickle.PickleBuffer] = []
        pickled, spans = pickle.dumps(self._items, 5, buffer_callback=buffers.append), []
        file = NamedTemporaryFile(dir=self._folder, suffix=_SUFFIX, delete_on_close=False)  # noqa: SIM115
        for buffer in buffers:
            start = file.seek(-file.tell() % _ALIGNMENT, 1)
            spans.append(slice(start, start + file.write(buffer.raw())))
        contents = file.tell()
        pickle.dump((pickled, spans), file)
        file.close()
        return file, contents


class _Received[T](Mapped[T]):
    """In another process, which may pass it on."""

    def __init__(self, path: Path, contents: int):
        self._place = path, contents
        self._items = _opened(path, contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Received, self._place


@lru_cache(maxsize=1)
def _opened(path: Path, contents: int) -> Sequence[Any]:
    with path.open("rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    pickled, spans = pickle.loads(mapped[contents:])
    return pickle.loads(pickled, buffers=[mapped[span] for span in spans])

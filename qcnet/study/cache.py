"""The patch cache: something computed for every patch, on first need, and kept on disk.

The work is cut into shards of neighbouring patches. Each is one file, written whole, and named by
everything behind it. So an interrupted run loses at most the shards in hand, and a changed input
is never mistaken for the old one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import save_array
from qcnet.core.errors import SlideError
from qcnet.core.files import atomic, digest
from qcnet.core.geometry import Box, Grid
from qcnet.core.parallel import (
    Workers,
    parallel_map,
    too_brief,
    torch_threads_divided,
    worker_count,
)
from qcnet.core.records import Patches, Status
from qcnet.core.shared import Shared
from qcnet.study.slide import OpenSources, Sources, TiledSlide

SHARD_PATCHES = 128
NETWORK_SHARD_PATCHES = 64
"""A network takes seconds over a shard, and cores stand idle while the last ones finish."""
_BATCH_PATCHES = 16
_PATCHES_WORTH_PROCESSES = 4000
_IN_MEMORY_BYTES = 2048
"""Values up to this size are read once and kept. Larger ones, such as pixels, stay on disk."""

Rows = NDArray[np.intp]
"""Positions in a study's list of patches. They last only as long as the `Study` object."""

Values = NDArray[Any]


class Extractor(ABC):
    """Computes one value of fixed shape and type for each patch. It must pickle.

    Attributes:
        name: What it computes, for progress bars and the cache's folder.
        bulky: Its values are as large as pixels, so prediction keeps only the scores of them.
    """

    name: str
    bulky = False
    shard_patches = SHARD_PATCHES

    @cached_property
    def in_threads(self) -> bool:
        """Whether it runs in threads however much there is to do, as when they feed a GPU."""
        return False

    @abstractmethod
    def key(self, sources: Sources) -> object:
        """Plain values that cover every setting and input behind the result, bar `sources.key`."""

    @abstractmethod
    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        """Each window's `Status` and value."""

    def prepare(self, slides: Sequence[TiledSlide], workers: Workers) -> None:  # noqa: B027
        """Do any work on whole slides, in the calling process, before their patches' own."""


class Encoder(Extractor):
    """An extractor that needs only a patch's pixels and masks, so it works on arrays too."""

    reads_masks = True

    @abstractmethod
    def __call__(self, patches: Patches) -> Values:
        """One value for each patch."""

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        statuses, values = [], []
        for start in range(0, len(windows), _BATCH_PATCHES):
            status, patches = sources.read(windows[start : start + _BATCH_PATCHES])
            statuses.append(status)
            values.append(self(patches))
        return np.concatenate(statuses), np.concatenate(values)


@dataclass(frozen=True)
class _Shard:
    extractor: Shared[Extractor]
    sources: Sources
    grid: Grid
    corners: NDArray[np.int64]
    path: Path

    def fill(self) -> str | None:
        """Compute and save this shard. Returns what is wrong with its slide, if anything."""
        windows = [self.grid.window(x, y) for x, y in self.corners.tolist()]
        try:
            status, values = self.extractor.value.extract(self.sources.open(), windows)
        except SlideError as error:
            return str(error)
        records = np.empty(
            len(windows), [("status", "u1"), ("value", values.dtype, values.shape[1:])]
        )
        records["status"], records["value"] = status, values
        with atomic(self.path) as draft:
            save_array(draft, records)
        return None

    def load(self) -> Values | None:
        """The records, mapped rather than read, unless the file is absent or cut short."""
        try:
            return np.load(self.path, mmap_mode="r")
        except FileNotFoundError, ValueError, EOFError:
            return None


class PatchTable:
    """An extractor's values for all the patches of some slides, in their order.

    Making one computes whatever the cache lacks.

    Args:
        fail: Called with a slide's id and a message if it cannot be read. Its patches then count
            as unreadable.

    Attributes:
        status: Each patch's `Status`. Only the values of those that are OK mean anything.
    """

    def __init__(
        self,
        slides: Sequence[TiledSlide],
        extractor: Extractor,
        fail: Callable[[str, str], None],
        workers: Workers = None,
    ):
        shared = Shared(extractor, slides[0].sources.cache if slides else Path())
        shards = [shard for slide in slides for shard in _shards(slide, shared)]
        missing = [shard for shard in shards if shard.load() is None]
        if lacking := {shard.sources.entry.id for shard in missing}:
            extractor.prepare([slide for slide in slides if slide.id in lacking], workers)
        patches = sum(len(shard.corners) for shard in missing)
        brief = too_brief(patches, _PATCHES_WORTH_PROCESSES, workers)
        threads = bool(missing) and not isinstance(workers, str) and (extractor.in_threads or brief)
        with shared, torch_threads_divided(min(worker_count(workers), len(missing))):
            problems = parallel_map(
                _Shard.fill, missing, f"Preparing {extractor.name}", workers, threads
            )
            for shard, problem in zip(missing, problems, strict=True):
                if problem:
                    fail(shard.sources.entry.id, problem)
        self._paths = [shard.path for shard in shards]
        self._starts = np.cumsum([0, *(len(shard.corners) for shard in shards)])
        self._type = np.dtype(np.float32)
        self.status = np.full(self._starts[-1], Status.UNREADABLE, np.uint8)
        for shard, start in zip(shards, self._starts, strict=False):
            if (records := shard.load()) is not None:
                self.status[start : start + len(records)] = records["status"]
                self._type = records.dtype["value"]

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, rows: Rows) -> Values:
        """A copy of the values of these patches."""
        return self._read(rows) if self._type.itemsize > _IN_MEMORY_BYTES else self._all[rows]

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.status == Status.OK

    def batches(self, rows: Rows, size: int = 64 << 20) -> Iterator[Values]:
        """The values of these patches, about `size` bytes at a time."""
        step = max(1, size // self._type.itemsize)
        return (self[rows[start : start + step]] for start in range(0, len(rows), step))

    @cached_property
    def _all(self) -> Values:
        values = np.zeros(len(self), self._type)
        for path, start, stop in zip(self._paths, self._starts, self._starts[1:], strict=False):
            if self.status[start:stop].min() == Status.OK:
                values[start:stop] = np.load(path)["value"]
        return values

    def _read(self, rows: Rows) -> Values:
        values = np.empty(len(rows), self._type)
        shards = np.searchsorted(self._starts, rows, side="right") - 1
        for shard in np.unique(shards):
            stored = np.load(self._paths[shard], mmap_mode="r")["value"]
            for place in np.flatnonzero(shards == shard):
                values[place] = stored[rows[place] - self._starts[shard]]
        return values


def _shards(slide: TiledSlide, shared: Shared[Extractor]) -> Iterator[_Shard]:
    sources, extractor = slide.sources, shared.value
    key = digest(sources.key, slide.grid, extractor.key(sources))
    for start in range(0, len(slide), extractor.shard_patches):
        corners = slide.corners[start : start + extractor.shard_patches]
        path = sources.cache / extractor.name / key / f"{digest(corners.tolist())}.npy"
        yield _Shard(shared, sources, slide.grid, corners, path)

"""One slide of a study: its grid, which patches hold tissue, and reading them."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall_array
from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.files import digest, fingerprint, write_text
from qcnet.core.geometry import BLOCK_PATCHES, Box, Grid
from qcnet.core.records import PATCH_SIDE, Patches, SlideEntry, Source, Status
from qcnet.nuclei.candidate import Candidate
from qcnet.segmenter import segment as segmenter
from qcnet.slides.blocks import read_windows
from qcnet.slides.files import slide_files
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide
from qcnet.slides.segmented import segmented
from qcnet.slides.tissue import MIN_TISSUE, tissue_shares
from qcnet.study.identity import candidate_identity, slide_identities, slide_identity

CACHE_VERSION = 2
"""Raise this whenever the same inputs and settings would now give other patches or masks."""

MAX_PATCHES = 20_000_000
"""On one slide, glass included."""


@dataclass(frozen=True)
class Sources:
    """A slide and its candidates, opened on first use. Equal sources have equal contents.

    Attributes:
        key: Covers the files and settings behind the pixels and masks, but not the truth.
        cache: The study's folder for all that is derived from them.
    """

    entry: SlideEntry = field(compare=False)
    key: str
    truth_key: str | None
    cache: Path

    @classmethod
    def of(cls, entry: SlideEntry, cache: Path) -> Sources:
        """Check that the entry's files exist, and key them."""

        def keyed(source: Source) -> object:
            if isinstance(source, float | int):
                return source, segmenter.VERSION
            if not isinstance(source, Path):
                return source.identity
            if not source.exists():
                raise SlideError(f"{source} does not exist. Check its path in the manifest.")
            return fingerprint(source)

        files = [keyed(source) for source in (entry.path, *entry.candidates.values())]
        files += [fingerprint(each) for each in slide_files(entry.path) if each != entry.path]
        key = digest(CACHE_VERSION, files, entry.mpp, entry.default_mpp, entry.threshold)
        truth = fingerprint(entry.truth) if entry.truth and entry.truth.exists() else None
        return cls(entry, key, truth, cache)

    def open(self) -> OpenSources:
        """The open files. The last few used stay open in each process."""
        if self.entry.earlier and self.entry.earlier not in slide_identities(self.entry.path):
            raise SlideError(f"It is no longer at {self.entry.path}.")
        return _open(self, self.entry.path, tuple(self.entry.candidates.values()), self.entry.truth)


@lru_cache(maxsize=8)
def _open(sources: Sources, *paths: object) -> OpenSources:
    return OpenSources(sources.entry, sources.cache)


class OpenSources:
    """The one way from files to `Patches`, for training, the page and prediction alike."""

    def __init__(self, entry: SlideEntry, cache: Path):
        self.entry, self.cache = entry, cache
        self.slide = Slide(entry.path, entry.mpp, entry.default_mpp)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """In the study's order."""
        sources = list(self.entry.candidates.values())
        gains = [source for source in sources if isinstance(source, float | int)]
        built_in = iter(segmented(self.slide, gains, self.cache) if gains else [])

        def opened(source: Source) -> Candidate:
            if isinstance(source, Path):
                return open_import(source, self.slide, self.cache, self.entry.threshold)
            if isinstance(source, float | int):
                return next(built_in)
            return source.open(self.slide, self.cache)

        return [opened(source) for source in sources]

    @cached_property
    def truth(self) -> Candidate | None:
        """The reference nuclei, for oracles, scoring and pretraining only."""
        return open_import(self.entry.truth, self.slide, self.cache) if self.entry.truth else None

    def read(self, windows: Sequence[Box]) -> tuple[NDArray[np.uint8], Patches]:
        """Each window's `Status` and contents. One that is not OK is left blank."""
        size = PATCH_SIDE, PATCH_SIDE
        status, rgb = read_windows(self.slide, windows, size)
        masks = np.zeros((len(windows), len(self.candidates), *size), bool)
        for index, window in enumerate(windows):
            if not all(candidate.processed(window) for candidate in self.candidates):
                status[index], rgb[index] = Status.UNPROCESSED, 255
            if status[index] != Status.OK:
                continue
            try:
                for mask, candidate in zip(masks[index], self.candidates, strict=True):
                    mask[:] = candidate.mask(window, size)
            except UnreadableRegionError:
                status[index] = Status.UNREADABLE
        return status, Patches(rgb, masks)


@dataclass(frozen=True, eq=False)
class TiledSlide:
    """A slide and its patches of tissue. It is light enough to send to a worker.

    Attributes:
        identity: Of the slide's contents, which answers go by.
        corners: (N, 2), the x and y that name each patch.
        tissue: (N,), each patch's share of tissue.
    """

    sources: Sources
    identity: str
    grid: Grid
    mpp: tuple[float, float]
    corners: NDArray[np.int64]
    tissue: NDArray[np.float32]

    @classmethod
    def of(cls, entry: SlideEntry, cache: Path, patch_px: int) -> TiledSlide:
        """Open the slide and its candidates, and find the tissue unless that is cached.

        A slide without candidates is to be classified, so its whole scanned area counts as tissue.
        """
        if entry.earlier and entry.earlier not in slide_identities(entry.path):
            return cls._absent(entry, cache, patch_px)
        sources, identity = Sources.of(entry, cache), slide_identity(entry.path)
        opened = sources.open()
        slide = opened.slide
        opened.candidates  # noqa: B018 (a bad candidate fails the slide now, not mid-run)
        grid = Grid.at_scale(slide.size, slide.mpp, patch_px)
        if grid.shape[0] * grid.shape[1] > MAX_PATCHES:
            raise SlideError(
                f"{entry.path} would have over {MAX_PATCHES:,} of its {grid}. "
                "Check its mpp, or raise --patch_px."
            )
        if entry.candidates:
            return cls._over(sources, identity, grid, slide.mpp, _tissue(slide, grid, cache))
        record = json.dumps([sources.key, astuple(grid), slide.mpp, slide.bounds])
        path = _record(cache, identity, patch_px)
        if not path.exists() or path.read_text(encoding="utf-8") != record:
            write_text(path, record)
        return cls._over(sources, identity, grid, slide.mpp, _scanned(slide.bounds, grid))

    @classmethod
    def _absent(cls, entry: SlideEntry, cache: Path, patch_px: int) -> TiledSlide:
        """A classified slide that has gone, as it was. Its features may still be in the cache."""
        try:
            text = _record(cache, entry.earlier, patch_px).read_text(encoding="utf-8")
            key, numbers, mpp, bounds = json.loads(text)
        except (OSError, ValueError) as error:
            raise SlideError(f"It is no longer at {entry.path}.") from error
        sources, grid = Sources(entry, key, None, cache), Grid(*numbers)
        return cls._over(sources, entry.earlier, grid, tuple(mpp), _scanned(Box(*bounds), grid))

    @classmethod
    def _over(
        cls,
        sources: Sources,
        identity: str,
        grid: Grid,
        mpp: tuple[float, float],
        shares: NDArray[np.float32],
    ) -> TiledSlide:
        rows, columns = np.nonzero(shares > MIN_TISSUE)
        order = np.lexsort((columns, rows, columns // BLOCK_PATCHES, rows // BLOCK_PATCHES))
        rows, columns = rows[order], columns[order]
        corners = np.stack([columns * grid.patch_width, rows * grid.patch_height], axis=1)
        return cls(sources, identity, grid, mpp, corners, shares[rows, columns])

    @property
    def entry(self) -> SlideEntry:
        return self.sources.entry

    @property
    def id(self) -> str:
        return self.entry.id

    @cached_property
    def identities(self) -> dict[str, str]:
        """Of each candidate. A large file is read whole, once."""
        entry, cache = self.entry, self.sources.cache
        return {
            name: candidate_identity(source, entry.threshold, cache)
            for name, source in entry.candidates.items()
        }

    def __len__(self) -> int:
        return len(self.corners)

    def index(self, x: int, y: int) -> int | None:
        """The position in `corners` of the patch with this name, if it holds tissue."""
        row, down = divmod(y, self.grid.patch_height)
        column, across = divmod(x, self.grid.patch_width)
        rows, columns = self.grid.shape
        if down or across or not (0 <= row < rows and 0 <= column < columns):
            return None
        found = int(self._indices[row, column])
        return found if found >= 0 else None

    def indices(self, points: NDArray[np.float64]) -> NDArray[np.int32]:
        """For (N, 2) level-0 points, the position of the patch that holds each, or -1."""
        size = self.grid.width, self.grid.height
        inside = ((points >= 0) & (points < size)).all(axis=1)
        cells = self.grid.cells(np.where(inside[:, None], points, 0).astype(np.int64))
        return np.where(inside, self._indices[cells], np.int32(-1))

    @cached_property
    def _indices(self) -> NDArray[np.int32]:
        indices = np.full(self.grid.shape, -1, np.int32)
        indices[self.grid.cells(self.corners)] = np.arange(len(self))
        return indices


def _tissue(slide: Slide, grid: Grid, cache: Path) -> NDArray[np.float32]:
    key = digest(CACHE_VERSION, slide.key, slide.mpp, grid)
    path = cache / "tissue" / f"{key}.npy"
    return recall_array(path, lambda: tissue_shares(slide, grid))


def _record(cache: Path, identity: str, patch_px: int) -> Path:
    return cache / "scanned" / f"{identity}-{patch_px}.json"


def _scanned(bounds: Box, grid: Grid) -> NDArray[np.float32]:
    """One for each patch that touches the scanned area, and zero for the rest."""
    left, top, right, bottom = bounds.corners
    width, height = grid.patch_width, grid.patch_height
    shares = np.zeros(grid.shape, np.float32)
    shares[
        max(top, 0) // height : -(-bottom // height), max(left, 0) // width : -(-right // width)
    ] = 1
    return shares

"""A slide's nuclei, read, typed and written in blocks that workers share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qcnet.core.files import atomic
from qcnet.core.geometry import Box, Grid
from qcnet.formats.geoparquet_writer import join_tables, write_nuclei, write_part
from qcnet.formats.qupath_writer import join_features, write_features
from qcnet.imaging.overlay import colour
from qcnet.nuclei.candidate import readable_nuclei
from qcnet.nuclei.metrics import Tally
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.patchwise import merge_blocks, merge_by_patch
from qcnet.nuclei.verdicts import Floats, JudgedBlock, Verdict, Verdicts
from qcnet.prediction.cell_types import UNTYPED, renamed, type_colour, type_counts, typed_like
from qcnet.prediction.decisions import Decisions
from qcnet.prediction.settings import Policy
from qcnet.prediction.summary import size_counts
from qcnet.prediction.truth import Reference
from qcnet.slides.qupath_frame import qupath_frame
from qcnet.study.slide import Sources
from qcnet.study.task import Flags

_LEAST_REACH_PX = 256  # a block is sent the choices well past those that merging consults
_STRIP_PX = 8192
_IDS_PER_BLOCK = 10_000_000
_FAULT_NAMES = [each.name.lower() if each else "" for each in Verdict]

type _Kept = Iterator[tuple[int, Nuclei, Floats | None]]
"""Batches of a candidate's position, nuclei taken from it, and any confidence in them."""


@dataclass(frozen=True)
class Destination:
    """What all the blocks of one slide have in common.

    Attributes:
        folder: Where the nuclei go, unless they are only to be measured.
        reference: The true nuclei to measure them against, if there are any.
    """

    sources: Sources
    policy: Policy
    folder: Path | None
    reference: Reference | None

    @property
    def names(self) -> list[str]:
        return list(self.sources.entry.candidates)


@dataclass
class BlockTotals:
    """What came of a block, or of several.

    Attributes:
        parts: The draft that holds the block's part of each of the slide's files, by name.
    """

    kept: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    sizes: NDArray[np.int64] = field(default_factory=lambda: size_counts([]))
    truth: dict[str, Tally] = field(default_factory=dict)
    parts: dict[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class BlockExport(ABC):
    """The kept nuclei whose centres lie in one box."""

    to: Destination
    number: int
    box: Box

    def write(self) -> BlockTotals:
        """Write this block's part of each file, and count and measure what it holds."""
        to, totals = self.to, BlockTotals(Counter(dict.fromkeys(self.to.names, 0)))
        opened, policy = to.sources.open(), to.policy
        batches = list(self._typed(self._kept(totals)))
        for index, nuclei, _ in batches:
            numbered_by = to.names[index] if to.names[1:] and not policy.types_from else ""
            totals.kept[to.names[index]] += len(nuclei)
            totals.types += type_counts(nuclei.types, numbered_by)
        result = Nuclei.joined([nuclei for _, nuclei, _ in batches])
        areas_um2 = result.areas * np.prod(opened.slide.mpp)
        totals.sizes = size_counts(areas_um2)
        if to.reference:
            totals.truth = to.reference.tallies(opened, self.box, result)
        if to.folder is None:
            return totals

        frame = qupath_frame(opened.slide)
        with write_features(self._part("nuclei.geojson", totals), frame) as writer:
            for index, nuclei, confidence in batches:
                for name, rgb, rows in self._classes(index, nuclei):
                    sure = None if confidence is None else confidence[rows]
                    writer.nuclei(nuclei[rows], name, rgb, {"candidate": to.names[index]}, sure)
        sureness = [np.full(len(n), np.nan) if c is None else c for _, n, c in batches]
        columns = {
            "candidate": np.repeat(
                np.array([to.names[index] for index, _, _ in batches], str),
                [len(nuclei) for _, nuclei, _ in batches],
            ),
            "area_um2": areas_um2,
            "confidence": np.concatenate([np.empty(0), *sureness]),
        }
        write_nuclei(self._part("nuclei.parquet", totals), result, columns)
        return totals

    @abstractmethod
    def _kept(self, totals: BlockTotals) -> _Kept: ...

    def _typed(self, batches: _Kept) -> _Kept:
        names, policy = self.to.names, self.to.policy
        if source := policy.types_from:
            candidate = self.to.sources.open().candidates[names.index(source)]
            others, _ = readable_nuclei(candidate, self.box.grown(1))
            others = renamed(others, policy.cell_types.get(source, {}))
        for index, nuclei, confidence in batches:
            nuclei = renamed(nuclei, policy.cell_types.get(names[index], {}))
            if source and source != names[index]:
                nuclei = typed_like(nuclei, others)
            yield index, nuclei, confidence

    def _classes(
        self, index: int, nuclei: Nuclei
    ) -> Iterator[tuple[str, Sequence[int], Flags | slice]]:
        """QuPath's classes are the cell types once those have one vocabulary."""
        policy = self.to.policy
        if not (policy.cell_types or policy.types_from):
            yield self.to.names[index], colour(index), slice(None)
            return
        for kind in np.unique(nuclei.types).tolist():
            yield kind or UNTYPED, type_colour(kind or UNTYPED, policy), nuclei.types == kind

    def _numbered(self, nuclei: Nuclei, first: int = 0) -> Nuclei:
        """Nuclei that qcnet itself outlined have no ids until now."""
        if not (unnamed := nuclei.ids == "").any():
            return nuclei
        numbers = self.number * _IDS_PER_BLOCK + first + np.arange(1, len(nuclei) + 1)
        ids = nuclei.ids.copy()
        ids[unnamed] = numbers[unnamed]
        return replace(nuclei, ids=ids)

    def _part(self, name: str, totals: BlockTotals) -> Path:
        assert self.to.folder is not None
        path = self.to.folder / name
        return totals.parts.setdefault(name, path.with_stem(f".{path.stem}{self.number}.partial"))


@dataclass(frozen=True)
class _Judged(BlockExport):
    """Its nuclei have been selected one by one. Each column has a row for every candidate's."""

    blocks: Sequence[JudgedBlock]
    candidate: NDArray[np.uint8]
    centres: NDArray[np.float64]
    confidence: Floats
    fault: NDArray[np.uint8]
    kept: Flags

    def _kept(self, totals: BlockTotals) -> _Kept:
        nuclei = self._numbered(Nuclei.joined([block.nuclei() for block in self.blocks]))
        if self.to.folder:
            verdicts = {
                "candidate": pa.array(self.to.names).take(self.candidate),
                "source_id": pa.array(nuclei.ids.tolist(), pa.string()),
                "x": self.centres[:, 0],
                "y": self.centres[:, 1],
                "confidence": self.confidence.astype(float),
                "fault": pa.array(_FAULT_NAMES).take(self.fault * (self.confidence < 0.5)),
                "kept": self.kept,
            }
            write_part(self._part("verdicts.parquet", totals), pa.table(verdicts))
        for index in np.unique(self.candidate[self.kept]).tolist():
            rows = self.kept & (self.candidate == index)
            yield index, nuclei[rows], self.confidence[rows]


@dataclass(frozen=True)
class _Patchwise(BlockExport):
    """Its nuclei come from `choices`: the x, y and candidate of patches in and around it."""

    grid: Grid
    choices: NDArray[np.int64]

    def _kept(self, totals: BlockTotals) -> _Kept:
        candidates, first = self.to.sources.open().candidates, 0
        choices = {(x, y): index for x, y, index in self.choices.tolist()}
        for index, nuclei in merge_by_patch(candidates, self.grid, choices, self.box):
            yield index, self._numbered(nuclei, first), None
            first += len(nuclei)


def judged_blocks(
    to: Destination, blocks: Sequence[JudgedBlock], verdicts: Verdicts, kept: Flags
) -> Iterator[BlockExport]:
    """For a model that judges single nuclei. There is at least one."""
    columns: list[NDArray[Any]] = [verdicts.candidate, verdicts.centres, verdicts.confidence]
    columns += [verdicts.fault, kept]
    # Neighbours in a row share a task, since each task's files take a while to write and join.
    strips = groupby(blocks, lambda block: (block.box.y, block.box.x // _STRIP_PX))
    for number, strip in enumerate(list(each) for _, each in strips):
        first, last = strip[0], strip[-1]
        box = first.box._replace(width=last.box.right - first.box.x)
        rows = slice(first.rows.start, last.rows.stop)
        yield _Judged(to, number, box, strip, *(each[rows].copy() for each in columns))
    if not blocks:
        yield _Judged(to, 0, Box(0, 0, 1, 1), [], *columns)


def patchwise_blocks(to: Destination, decisions: Decisions) -> Iterator[BlockExport]:
    """For any other model. There is at least one."""
    grid, usable = decisions.grid, decisions.usable
    choices = np.asarray(np.c_[decisions.corners, decisions.choice], np.int64)[usable]
    boxes = merge_blocks(grid, {(x, y): index for x, y, index in choices.tolist()})
    for number, box in enumerate(boxes or [grid.box(0, 0)]):
        around = box.grown(4 * max(grid.patch_width, grid.patch_height, _LEAST_REACH_PX))
        near = (choices[:, :2] >= around.corners[:2]) & (choices[:, :2] < around.corners[2:])
        yield _Patchwise(to, number, box, grid, choices[near.all(axis=1)])


def write_missed(path: Path, decisions: Decisions, verdicts: Verdicts) -> None:
    """Write where each candidate has nothing, though a nucleus is more likely than not."""
    centres, count, missed_by = verdicts.expected
    likely = np.append(decisions.usable, False)[decisions.patches_at(centres)] & (count > 0.5)
    row, candidate = np.nonzero(missed_by & likely[:, None])
    columns = {"candidate": pa.array(decisions.task.classes).take(candidate), "x": centres[row, 0]}
    columns |= {"y": centres[row, 1], "confidence": count[row].clip(max=1)}
    with atomic(path) as draft, draft.open("wb") as file:
        pq.write_table(pa.table(columns), file, compression="zstd")


def added(blocks: Sequence[BlockTotals]) -> BlockTotals:
    """The totals of them all."""
    total = BlockTotals()
    for block in blocks:
        total.kept.update(block.kept)
        total.types.update(block.types)
        total.sizes += block.sizes
        total.truth = {n: each + total.truth.get(n, Tally()) for n, each in block.truth.items()}
    return total


def joins(blocks: Sequence[BlockTotals], folder: Path) -> Iterator[Callable[[], None]]:
    """For each of the slide's files, a task that joins the blocks' parts of it."""
    for name in blocks[0].parts if blocks else ():
        join = join_features if name.endswith(".geojson") else join_tables
        yield partial(join, [block.parts[name] for block in blocks], folder / name)

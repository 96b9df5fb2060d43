"""What a model makes of every nucleus of every candidate, and the estimates that follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box
from qcnet.nuclei.nuclei import Nuclei

type Floats = NDArray[np.float32]


class Verdict(IntEnum):
    """What a nucleus is. It is right if it matches a true one, at an IoU above 0.5."""

    RIGHT = 0
    SPURIOUS = 1
    MERGED = 2
    SPLIT = 3
    OUTLINE = 4


class Overlaps(NamedTuple):
    """Each pair of nuclei that share some area, once.

    Attributes:
        share: Of the smaller one's area.
    """

    first: NDArray[np.int32]
    second: NDArray[np.int32]
    iou: Floats
    share: Floats


class Expected(NamedTuple):
    """The M places where the tissue is thought to hold nuclei, whatever the candidates found.

    Attributes:
        centres: (M, 2) level-0 x and y.
        counts: How many true nuclei are expected at each: near 1 if it is sure, near 0 if not.
        missed_by: (M, K), the candidates that have next to nothing there.
    """

    centres: NDArray[np.float64]
    counts: Floats
    missed_by: NDArray[np.bool_]


@dataclass(frozen=True)
class Estimates:
    """Expected counts for a set of nuclei in each of G groups, such as patches. All are additive.

    Attributes:
        verdicts: (G, 5), a column for each `Verdict`.
        iou: The summed IoU of the matches.
        true: The true nuclei.
    """

    verdicts: NDArray[np.float64]
    iou: NDArray[np.float64]
    true: NDArray[np.float64]

    @property
    def nuclei(self) -> NDArray[np.float64]:
        return self.verdicts.sum(axis=1).round()

    @property
    def pq(self) -> NDArray[np.float64]:
        """Panoptic quality. With no nuclei, it is the chance that there are none to find."""
        true = np.maximum(self.true, self.verdicts[:, Verdict.RIGHT])
        pq = 2 * self.iou / np.maximum(self.nuclei + true, 1)
        return np.where(self.nuclei > 0, pq, np.exp(-true))


@dataclass(frozen=True)
class Verdicts:
    """The N nuclei of K candidates, without their outlines.

    Attributes:
        candidate: Each one's position in the study's order.
        centres: (N, 2) level-0 x and y, as `Nuclei.centres`. A nucleus belongs to the patch there.
        chances: (N, 5), of each `Verdict`.
        iou: Each one's expected IoU with its true nucleus, if it is right.
    """

    candidate: NDArray[np.uint8]
    centres: NDArray[np.float64]
    areas_um2: Floats
    chances: Floats
    iou: Floats
    overlaps: Overlaps
    expected: Expected

    @classmethod
    def none(cls, candidates: int) -> Self:
        """Of a slide without tissue."""
        numbers, rows, centres = np.empty(0, np.float32), np.empty(0, np.int32), np.empty((0, 2))
        return cls(
            np.empty(0, np.uint8),
            centres,
            numbers,
            numbers.reshape(0, len(Verdict)),
            numbers,
            Overlaps(rows, rows, numbers, numbers),
            Expected(centres, numbers, np.empty((0, candidates), bool)),
        )

    def __len__(self) -> int:
        return len(self.candidate)

    @property
    def confidence(self) -> Floats:
        """The chance that each is right."""
        return self.chances[:, Verdict.RIGHT]

    @property
    def fault(self) -> NDArray[np.uint8]:
        """Each one's likeliest `Verdict`, supposing that it is not right."""
        return (self.chances[:, 1:].argmax(axis=1) + 1).astype(np.uint8)

    def estimates(
        self,
        among: NDArray[np.bool_],
        groups: NDArray[np.intp] | int = 0,
        expected_groups: NDArray[np.intp] | int = 0,
        count: int = 1,
    ) -> Estimates:
        """Of some nuclei, such as one candidate's or the merged set.

        Args:
            groups, expected_groups: The group of each nucleus and of each expected place, from 0
                up to `count`, or -1 to leave it out.
        """
        own = np.broadcast_to(groups, len(self))[among]
        chances = self.chances[among]
        return Estimates(
            np.stack([_sums(own, column, count) for column in chances.T], axis=1),
            _sums(own, chances[:, Verdict.RIGHT] * self.iou[among], count),
            _sums(expected_groups, self.expected.counts, count),
        )

    def missed(
        self, candidate: int, expected_groups: NDArray[np.intp] | int = 0, count: int = 1
    ) -> NDArray[np.float64]:
        """How many nuclei a candidate is expected to have missed altogether, in each group."""
        places = self.expected
        return _sums(expected_groups, places.counts * places.missed_by[:, candidate], count)


class JudgedBlock(Protocol):
    """The nuclei whose centres lie in one box of whole patches. It is light to send to a worker."""

    @property
    def box(self) -> Box: ...

    @property
    def rows(self) -> slice:
        """Theirs among the slide's verdicts."""

    def nuclei(self) -> Nuclei:
        """One for each of those rows."""


class JudgedSlide(Protocol):
    """A slide's verdicts, which fit in memory, and its nuclei, which are read a block at a time."""

    @property
    def verdicts(self) -> Verdicts: ...

    @property
    def blocks(self) -> Sequence[JudgedBlock]:
        """In the order of their rows. Between them they cover every patch of tissue."""

    def contrasts(self, rows: NDArray[np.intp]) -> Floats:
        """What an answer about each of these nuclei would teach, as `Model.contrasts`."""


def _sums(groups: NDArray[np.intp] | int, values: Floats, count: int) -> NDArray[np.float64]:
    bins = np.broadcast_to(groups, len(values)) + 1
    return np.bincount(bins, values, count + 1)[1:].astype(float)

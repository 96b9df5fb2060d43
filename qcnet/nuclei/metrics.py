"""How well found nuclei agree with reference nuclei."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box
from qcnet.nuclei.footprints import Footprints, Indices
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Verdict

type Flags = NDArray[np.bool_]

MATCH_IOU = 0.5
"""Two outlines match if their IoU is above this."""

_TOUCHED = 0.2  # a nucleus with less of its area on the other set's is spurious, or was missed


def dice(first: Flags, second: Flags) -> float:
    """Twice the shared area over the sum of the areas. Two empty masks agree fully."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


@dataclass(frozen=True)
class Tally:
    """The sums behind each metric. Those of separate areas add up. No nuclei at all score 1."""

    found: float = 0
    true: float = 0
    matches: float = 0
    iou: float = 0
    shared_px: float = 0
    both_px: float = 0
    aji_shared_px: float = 0
    aji_union_px: float = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*np.add(astuple(self), astuple(other)).tolist())

    @property
    def pq(self) -> float:
        """Panoptic quality."""
        return _share(2 * self.iou, self.found + self.true)

    @property
    def f1(self) -> float:
        return _share(2 * self.matches, self.found + self.true)

    @property
    def dice(self) -> float:
        return _share(2 * self.shared_px, self.both_px)

    @property
    def aji(self) -> float:
        """The aggregated Jaccard index of Kumar et al. (2017)."""
        return _share(self.aji_shared_px, self.aji_union_px)


class Matching:
    """Found nuclei against true ones, drawn in one picture. Those outside it do not count.

    Attributes:
        partners: Each found nucleus's match among the true ones, or -1. None is matched twice.
        iou: Each found nucleus's IoU with its match, or 0.
    """

    def __init__(self, found: Footprints, truth: Footprints):
        self._found, self._truth = found, truth
        first, second, pixels = Footprints.joined([found, truth]).shared()
        across = (first < found.count) & (second >= found.count)
        self._own, self._true, self._px = (
            first[across],
            second[across] - found.count,
            pixels[across],
        )
        self._iou = self._px / (found.areas[self._own] + truth.areas[self._true] - self._px)
        self._nearest = best_of(self._true, self._iou)
        pairs = self._nearest[self._iou[self._nearest] > MATCH_IOU]
        pairs = pairs[best_of(self._own[pairs], self._iou[pairs])]
        self.partners, self.iou = np.full(found.count, -1), np.zeros(found.count)
        self.partners[self._own[pairs]] = self._true[pairs]
        self.iou[self._own[pairs]] = self._iou[pairs]

    @classmethod
    def within(cls, found: Nuclei, truth: Nuclei, box: Box) -> Self:
        """As if both sets were cropped to the box."""
        return cls(found.footprints(box), truth.footprints(box))

    @classmethod
    def of_labels(cls, found: NDArray[np.integer[Any]], truth: NDArray[np.integer[Any]]) -> Self:
        """Of two label images."""
        return cls(Footprints.of_labels(found), Footprints.of_labels(truth))

    def tally(self, found: Flags | bool = True, true: Flags | bool = True) -> Tally:
        """Of all the nuclei, or of those that one of several overlapping pictures answers for."""
        own_px, true_px = self._found.areas * found, self._truth.areas * true
        nearest = self._nearest[true_px[self._true[self._nearest]] > 0]
        unused = own_px.copy()
        unused[self._own[self._nearest]] = 0
        beyond = self._found.areas[self._own[nearest]] - self._px[nearest]
        return Tally(
            found=float(np.count_nonzero(own_px)),
            true=float(np.count_nonzero(true_px)),
            matches=float(np.count_nonzero(self.iou * found)),
            iou=float(np.sum(self.iou * found)),
            shared_px=float(np.minimum(self._true_covered, true_px).sum()),
            both_px=float(own_px.sum() + true_px.sum()),
            aji_shared_px=float(self._px[nearest].sum()),
            aji_union_px=float(true_px.sum() + beyond.sum() + unused.sum()),
        )

    @cached_property
    def verdicts(self) -> NDArray[np.uint8]:
        """The true `Verdict` on each found nucleus.

        A merged one holds most of two true nuclei, and a split one lies mostly in a true nucleus
        with another that does.
        """
        count, areas = self._found.count, self._found.areas
        held = self._px > self._truth.areas[self._true] / 2
        inside = self._px > areas[self._own] / 2
        pieces = np.bincount(self._true[inside], minlength=self._truth.count)
        verdicts = np.full(count, Verdict.OUTLINE, np.uint8)
        verdicts[np.bincount(self._own, self._px, count) < _TOUCHED * areas] = Verdict.SPURIOUS
        verdicts[self._own[inside & (pieces[self._true] > 1)]] = Verdict.SPLIT
        verdicts[np.bincount(self._own[held], minlength=count) > 1] = Verdict.MERGED
        verdicts[self.partners >= 0] = Verdict.RIGHT
        return verdicts

    @property
    def missed(self) -> Flags:
        """The true nuclei that the found ones barely touch."""
        return is_missed(self._true_covered, self._truth.areas)

    @property
    def accounted(self) -> NDArray[np.intp]:
        """For each found nucleus, how many true ones agree with it better than with any other."""
        nearest = self._nearest[~self.missed[self._true[self._nearest]]]
        return np.bincount(self._own[nearest], minlength=self._found.count)

    @cached_property
    def _true_covered(self) -> NDArray[Any]:
        return np.bincount(self._true, self._px, self._truth.count)


def is_missed(covered: NDArray[Any], areas: NDArray[Any] | float) -> Flags:
    """Whether so little of each nucleus was outlined that it counts as missed."""
    return covered < _TOUCHED * areas


def best_of(groups: Indices, scores: NDArray[Any]) -> Indices:
    """The position of the highest score in each group that there is."""
    order = np.lexsort((-scores, groups))
    return order[np.diff(groups[order], prepend=-1) > 0]


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 1.0

"""Finding two candidates' versions of one nucleus, and keeping one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box
from qcnet.nuclei.footprints import Indices
from qcnet.nuclei.nuclei import Nuclei, Outlines

SAME_NUCLEUS = 0.2
"""Outlines that share more than this of the smaller's area are versions of one nucleus."""


@dataclass(frozen=True)
class Contenders:
    """Nuclei of several candidates, with each one's candidate and its centre on the slide."""

    nuclei: Nuclei
    source: Indices
    centres: NDArray[np.float64]

    @classmethod
    def of(cls, nuclei: Nuclei, source: int, slide: Box) -> Self:
        """One candidate's. Each reaches the patch that holds its centre, even if it overhangs."""
        centres = nuclei.centres.copy()
        astray = ((centres < 0) | (centres >= slide.size)).any(axis=1)
        on_slide = shapely.intersection(nuclei.outlines[astray], shapely.box(*slide.corners))
        inner = shapely.bounds(shapely.point_on_surface(on_slide))[:, :2]
        centres[astray] = np.nan_to_num(inner, nan=-1)
        return cls(nuclei, np.full(len(nuclei), source), centres)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Nuclei.joined([part.nuclei for part in parts]),
            np.concatenate([np.empty(0, np.intp), *(part.source for part in parts)]),
            np.concatenate([np.empty((0, 2)), *(part.centres for part in parts)]),
        )

    @property
    def shapes(self) -> Outlines:
        return self.nuclei.outlines

    @property
    def areas(self) -> NDArray[np.float64]:
        return self.nuclei.areas

    def take(self, which: NDArray[Any]) -> Self:
        return type(self)(self.nuclei[which], self.source[which], self.centres[which])

    def distinct(self) -> Self:
        """Without the repeats that overlapping reads bring."""
        keys = np.column_stack([self.source, self.centres, self.areas])
        return self.take(np.unique(keys, axis=0, return_index=True)[1])


def versions(
    first: Contenders, second: Contenders, wanted: Callable[[Indices, Indices], NDArray[np.bool_]]
) -> tuple[Indices, Indices]:
    """The pairs, one from each set, that outline the same nucleus.

    Args:
        wanted: Picks, from pairs that lie close, those worth the cost of intersecting.
    """
    near = shapely.STRtree(second.shapes).query(first.shapes)
    i, j = near[:, wanted(*near)]
    shared = shapely.area(shapely.intersection(first.shapes[i], second.shapes[j]))
    same = shared > SAME_NUCLEUS * np.minimum(first.areas[i], second.areas[j])
    return i[same], j[same]


def settle(nuclei: Contenders, tier: NDArray[Any]) -> tuple[NDArray[np.bool_], Indices, Indices]:
    """Keep one candidate's version of each nucleus: that of the lower tier, then the larger.

    Returns:
        Which nuclei stay, and pairs of one that does not and one that displaced it.
    """
    order = np.lexsort((*nuclei.centres.T, nuclei.source, -nuclei.areas, tier))
    rank = np.argsort(order)
    better, worse = versions(
        nuclei, nuclei, lambda i, j: (nuclei.source[i] != nuclei.source[j]) & (rank[i] < rank[j])
    )
    stays = np.ones(len(rank), bool)
    for pair in np.argsort(rank[better]):
        if stays[better[pair]]:
            stays[worse[pair]] = False
    return stays, worse[stays[better]], better[stays[better]]

"""Finding two candidates' versions of one nucleus, and keeping one of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box

SAME_NUCLEUS = 0.2
"""Outlines that share more than this of the smaller's area are versions of one nucleus."""

Indices = NDArray[np.intp]


class Nuclei(NamedTuple):
    """Geometries, with the index of each one's candidate, its (x, y) centre and its area."""

    shapes: NDArray[np.object_]
    source: Indices
    centres: NDArray[np.float64]
    areas: NDArray[np.float64]

    @classmethod
    def of(cls, shapes: NDArray[np.object_], source: int, slide: Box) -> Nuclei:
        """Measure one candidate's nuclei.

        The centre is the centroid, or another point of the nucleus if the centroid is off the
        nucleus or the slide. A nucleus therefore always reaches the patch that holds its centre.
        """
        shapes = shapes[shapely.area(shapes) > 0]
        centres = shapely.get_coordinates(shapely.centroid(shapes))
        astray = ~shapely.contains_xy(shapes, *centres.T)
        astray |= ((centres < 0) | (centres >= slide.size)).any(axis=1)
        if astray.any():
            on_slide = shapely.intersection(shapes[astray], shapely.box(*slide.corners))
            centres[astray] = np.nan_to_num(
                shapely.bounds(shapely.point_on_surface(on_slide))[:, :2], nan=-1
            )
        return cls(shapes, np.full(len(shapes), source), centres, shapely.area(shapes))

    @classmethod
    def joined(cls, parts: Sequence[Nuclei]) -> Nuclei:
        none = cls(np.empty(0, object), np.empty(0, np.intp), np.empty((0, 2)), np.empty(0))
        return cls(*(np.concatenate(column) for column in zip(none, *parts, strict=True)))

    def take(self, which: NDArray[Any]) -> Nuclei:
        return Nuclei(*(column[which] for column in self))

    def distinct(self) -> Nuclei:
        """Without the repeats that overlapping reads bring."""
        keys = np.column_stack([self.source, self.centres, self.areas])
        return self.take(np.unique(keys, axis=0, return_index=True)[1])


def versions(
    first: Nuclei, second: Nuclei, wanted: Callable[[Indices, Indices], NDArray[np.bool_]]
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


def settle(nuclei: Nuclei, tier: NDArray[Any]) -> tuple[NDArray[np.bool_], Indices, Indices]:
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

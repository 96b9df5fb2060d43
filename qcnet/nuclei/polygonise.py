"""From numbered pixels to polygons that follow their edges exactly."""

from typing import Any

import cv2
import numpy as np
import scipy
import shapely
from numpy.typing import NDArray


def polygonise(labels: NDArray[np.integer[Any]]) -> NDArray[np.object_]:
    """One valid geometry for each number above zero, in order, with the area of its pixels."""
    rings: list[NDArray[Any]] = []
    owners: list[int] = []
    corners: list[tuple[int, int]] = []
    for number, place in enumerate(scipy.ndimage.find_objects(labels), 1):
        if place is None:
            continue
        # OpenCV traces the centres of border pixels. At twice the size each of those lies
        # beside one corner of the original pixels, to which it is rounded below.
        doubled = (labels[place] == number).view(np.uint8).repeat(2, 0).repeat(2, 1)
        found, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rings += found
        owners += [number] * len(found)
        corners += [(place[1].start, place[0].start)] * len(found)
    if not rings:
        return np.empty(0, object)
    ring = np.repeat(np.arange(len(rings)), [len(each) for each in rings])
    points = (np.concatenate(rings).reshape(-1, 2) + 1) // 2 + np.array(corners)[ring]
    fresh = np.r_[True, (points[1:] != points[:-1]).any(axis=1) | (ring[1:] != ring[:-1])]
    areas = shapely.polygons(shapely.linearrings(points[fresh], indices=ring[fresh]))
    pinched = ~shapely.is_valid(areas)
    areas[pinched] = shapely.make_valid(areas[pinched], method="structure", keep_collapsed=False)
    _, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    for first, count in zip(firsts[counts > 1], counts[counts > 1], strict=True):
        # Rings nest: a hole in a shell, an island in that hole.
        for other in areas[first + 1 : first + count]:
            areas[first] = shapely.symmetric_difference(areas[first], other)
    return areas[firsts]

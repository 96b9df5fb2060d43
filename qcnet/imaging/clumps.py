"""From a mask to separate nuclei: dropping specks, filling holes and splitting clumps.

Every rule looks only a short way around a pixel, so overlapping tiles agree.
"""

import cv2
import numpy as np
from numpy.typing import NDArray


def without_small(mask: NDArray[np.bool_], min_area_px: float) -> NDArray[np.bool_]:
    """Drop the 4-connected objects under an area. On an inverted mask, this fills holes."""
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    # Counting and painting by runs of equal labels is three times as fast as by pixels.
    flat = np.asarray(labels, np.int32).ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    lengths = np.diff(starts, append=flat.size)
    large = np.bincount(flat[starts], lengths) >= min_area_px
    large[0] = False
    return large[flat[starts]].repeat(lengths).reshape(mask.shape)


def split_clumps(mask: NDArray[np.bool_], blur_px: float, neck: float) -> NDArray[np.int32]:
    """Label each nucleus by its summit, the pixel deepest inside it.

    Pixels climb the smoothed distance to the background, and those that reach one summit are one
    nucleus. Two summits are joined unless the pass between them is under `neck` times the lower.

    Returns:
        (H, W): 0 on background, else 1 + the index of the summit in the flattened image.
    """
    distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    # Integers, since rounding that varied with position would break ties differently in each tile.
    fixed = (np.minimum(distance, 255) * 64 + 0.5).astype(np.uint16)
    relief = np.pad((cv2.GaussianBlur(fixed, (0, 0), blur_px) + 1) * mask, 1)
    stride = relief.shape[1]
    where = np.flatnonzero(relief.ravel() > 0)
    number = np.full(relief.size, -1, np.int32)
    number[where] = np.arange(len(where))
    # Position settles ties in height, so every climb ends, and a plateau drains one way.
    rank = relief.ravel()[where].astype(np.int64) << 32 | where
    summit = _roots(number[_uphill(relief, where)])
    summit = _joined(summit, rank, [number[where + 1], number[where + stride]], neck)[summit]
    rows, columns = np.divmod(where.astype(np.int32), stride)
    labels = np.zeros(mask.shape, np.int32)
    flat = (rows - 1) * mask.shape[1] + columns - 1
    labels.ravel()[flat] = flat[summit] + 1
    return labels


def _uphill(relief: NDArray[np.uint16], where: NDArray[np.intp]) -> NDArray[np.intp]:
    """The highest of each pixel and the four beside it."""
    heights, stride = relief.ravel(), relief.shape[1]
    moves = np.array([-stride, -1, 0, 1, stride])
    best = np.zeros(len(where), np.int32)
    for index, move in enumerate(moves):
        np.maximum(best, heights[where + move].astype(np.int32) << 3 | index, out=best)
    return where + moves[best & 7]


def _joined(
    summit: NDArray[np.int32],
    rank: NDArray[np.int64],
    neighbours: list[NDArray[np.int32]],
    neck: float,
) -> NDArray[np.int32]:
    """For each summit, the one it belongs to once those behind high passes are joined."""
    pairs: list[NDArray[np.intp]] = []
    for beside in neighbours:
        pixel = np.flatnonzero((beside >= 0) & (summit != summit[beside]))
        pairs.append(np.stack([pixel, beside[pixel]]))
    both = np.concatenate(pairs, axis=1)
    first, second = both[0], both[1]
    passes = np.minimum(rank[first], rank[second])
    order = np.argsort(-passes, kind="stable")
    first, second, passes = summit[first[order]], summit[second[order]], passes[order] >> 32
    parent = np.arange(len(summit), dtype=np.int32)
    while True:
        swap = rank[first] > rank[second]
        lower: NDArray[np.int32] = np.where(swap, second, first)
        higher: NDArray[np.int32] = np.where(swap, first, second)
        shallow = (lower != higher) & (passes >= neck * (rank[lower] >> 32))
        if not shallow.any():
            return _roots(parent)
        # Over its highest pass only, or a bump between two nuclei would weld them together.
        lower, higher, passes = lower[shallow], higher[shallow], passes[shallow]
        moved, highest = np.unique(lower, return_index=True)
        parent[moved] = higher[highest]
        while not np.array_equal(above := parent[parent[moved]], parent[moved]):
            parent[moved] = above
        first, second = parent[lower], parent[higher]


def _roots(parent: NDArray[np.int32]) -> NDArray[np.int32]:
    """Follow each chain of indices to its end, doubling the stride each time."""
    while not np.array_equal(further := parent.take(parent), parent):
        parent = further
    return parent

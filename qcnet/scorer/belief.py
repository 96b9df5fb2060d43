"""What the scorer believes of an image, and the nuclei and artefacts that follow from that.

Nothing here needs torch, so worker processes can use it.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.artefacts import CAUSES

BELIEF_MPP = 0.5
CELL_PX = 16
"""The side of the cells in which artefacts and novelty are judged."""
MARGIN_PX = 32
"""No pixel further than this from a cell has any effect on the belief in it."""
OFFSET_STEP_PX = 0.5
NOVELTY_UNIT = 64

# Chosen on held-out patients and organs.
_NUCLEUS = 127  # of 255: the least chance of a pixel inside an outline
_SURE = 165  # the least mean chance of a nucleus
_VOTES = 1.5  # per pixel, in a centre
_REACH = cv2.MORPH_CROSS, cv2.MORPH_RECT, cv2.MORPH_RECT  # the steps from a centre to its votes
_MIN_AREA_PX = 12

_UNUSABLE_SHARE = 0.35
_LEAST_TISSUE = 0.15  # of a patch: a speck on bare glass is too little to condemn it


@dataclass(frozen=True, eq=False)
class Belief:
    """The network's view of an (H, W) image at 0.5 µm/px. Chances run from 0 to 255.

    Attributes:
        maps: (H, W, 4): the chance of a nucleus; how deep in it the pixel lies, from its outline
            to its middle; and x and y of the way to its centre, as signed bytes that count
            `OFFSET_STEP_PX`. The last three are zero where a nucleus is unlikely.
        artefacts: (rows, columns, causes): each cell's chance of each of `CAUSES`.
        glass: (rows, columns): its chance of being bare glass. What remains is sound tissue.
        novelty: (rows, columns): how unlike the training images it is. One in forty of their cells
            exceeds `NOVELTY_UNIT`.
    """

    maps: NDArray[np.uint8]
    artefacts: NDArray[np.uint8]
    glass: NDArray[np.uint8]
    novelty: NDArray[np.uint8]


def instances(
    maps: NDArray[np.uint8], zoom: int = 1, sure: int = _SURE, votes: float = _VOTES
) -> NDArray[np.int32]:
    """Label the nuclei in a belief's maps. Some numbers may go unused.

    Each pixel votes for where its centre is, and the deeper it lies the more its vote counts.
    Where votes gather there is a nucleus, made of the pixels that voted nearby.

    Args:
        zoom: Return labels this many times as wide and high, whose outlines are finer.
        sure: Drop nuclei whose pixels have a lower mean chance.
        votes: The density of votes that makes a centre. A higher one parts nuclei more readily.
    """
    return narrow_instances(maps, zoom, sure, votes).astype(np.int32)


def narrow_instances(
    maps: NDArray[np.uint8], zoom: int, sure: int = _SURE, votes: float = _VOTES
) -> NDArray[np.integer[Any]]:
    """`instances` in 16 bits where those are enough, which halves the time."""
    height, width = shape = maps.shape[:2]
    chance = cv2.extractChannel(maps, 0)
    # A wider rim than the outlines need, so that a zoomed outline never runs out of label.
    pixels = np.flatnonzero(chance > (_NUCLEUS // 2 if zoom > 1 else _NUCLEUS))
    chances, depths, across, down = maps.reshape(-1, 4).take(pixels, axis=0).T.copy()
    rows = (places := pixels.astype(np.int32)) // width
    columns = places - rows * width
    for axis, way, side in ((columns, across, width), (rows, down, height)):
        axis += np.rint(way.view(np.int8) * np.float32(OFFSET_STEP_PX)).astype(np.int32)
        axis.clip(0, side - 1, out=axis)
    voted = (rows * width + columns).astype(np.intp)
    inside = chances > _NUCLEUS
    chances = (chances * inside).astype(np.float32)
    density = np.zeros(shape, np.float32)
    np.add.at(density.ravel(), voted, chances * (2 / 255**2) * depths)
    centres = (cv2.GaussianBlur(density, (7, 7), 1, density) > votes).view(np.uint8)
    owner = _nearest(centres).take(voted).astype(np.intp)
    area = np.bincount(owner, inside)
    kept = (area >= _MIN_AREA_PX) & (np.bincount(owner, chances) >= sure * area)
    labels = np.zeros(shape, np.uint16 if len(kept) <= 1 << 16 else np.int32)
    labels.ravel()[pixels] = (np.arange(len(kept)) * kept).astype(labels.dtype)[owner]
    if zoom == 1:
        return labels
    size = width * zoom, height * zoom
    fine = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST)
    fine *= cv2.resize(chance, size) > _NUCLEUS
    return np.asarray(fine, labels.dtype)


def _nearest(centres: NDArray[np.uint8]) -> NDArray[Any]:
    """For each pixel, the number of the nearest patch of centres, or zero if none is in reach."""
    # This method numbers them in reading order, so ties fall the same way in any window.
    count, numbers = cv2.connectedComponentsWithAlgorithm(centres, 8, cv2.CV_32S, cv2.CCL_SAUF)
    nearest: NDArray[Any] = numbers.astype(np.uint16 if count <= 1 << 16 else np.float32)
    for step in _REACH:
        grown = cv2.dilate(nearest, cv2.getStructuringElement(step, (3, 3)))
        nearest += grown * (nearest == 0)
    return nearest


def artefact_chances(
    artefacts: NDArray[np.uint8], glass: NDArray[np.uint8], cover: NDArray[np.floating] | float = 1
) -> NDArray[np.float32]:
    """For each of `CAUSES`, the chance that it makes a patch unusable. Flag those above 0.5.

    That is passed when artefacts of any kind take about a third of all that is not glass. The
    commonest cause gets that chance, and the others less in proportion.

    Args:
        artefacts: The belief's cells in the patch, like `glass`.
        cover: The share of each cell that lies in the patch.
    """
    weights = np.broadcast_to(cover, glass.shape).astype(np.float64).ravel()
    spoilt = weights @ artefacts.reshape(-1, len(CAUSES))
    material = max(weights @ (255 - glass.ravel()), _LEAST_TISSUE * 255 * weights.sum(), 1)
    chance = 1 / (1 + (_UNUSABLE_SHARE * material / max(spoilt.sum(), 1e-3)) ** 4)
    return (chance * spoilt / max(spoilt.max(), 1e-3)).astype(np.float32)


def patch_novelty(
    novelty: NDArray[np.uint8], glass: NDArray[np.uint8], cover: NDArray[np.floating] | float = 1
) -> float:
    """The mean novelty of a patch's tissue. Above 1, it is unlike what the scorer learnt from."""
    weights = (255.0 - glass) * cover
    return float((weights * novelty).sum() / max(weights.sum(), 255) / NOVELTY_UNIT)

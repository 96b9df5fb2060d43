"""The ways a learned segmenter goes wrong: faults that leave the other nuclei's labels alone.

Each takes an (H, W) label image, its µm/px, the share of nuclei to spoil and a random generator,
and returns another label image.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.noise import smooth_noise
from qcnet.nuclei.faults import spurious

type Labels = NDArray[np.int32]


def with_missed(labels: Labels, mpp: float, share: float, rng: np.random.Generator) -> Labels:
    """Drop nuclei."""
    return labels * ~_drawn(labels, share, rng)[labels]


def with_spurious(labels: Labels, mpp: float, share: float, rng: np.random.Generator) -> Labels:
    """Add shapes like nuclei between the others."""
    per_mm2 = share * len(np.unique(labels)) / (labels.size * mpp**2 / 1e6)
    shapes = spurious(np.zeros_like(labels), mpp, per_mm2 / 3000, rng) & (labels == 0)
    added = np.asarray(cv2.connectedComponents(shapes.view(np.uint8), connectivity=4)[1], np.int32)
    return np.where(shapes, added + labels.max(), labels)


def with_split(labels: Labels, mpp: float, share: float, rng: np.random.Generator) -> Labels:
    """Cut nuclei in half, without changing their area."""
    rows, columns = np.nonzero(labels)
    owner = labels[rows, columns]
    areas = np.maximum(np.bincount(owner, minlength=labels.max() + 1), 1)
    x, y = (np.bincount(owner, axis, len(areas)) / areas for axis in (columns, rows))
    turn = rng.uniform(0, np.pi, len(areas))[owner]
    beyond = (columns - x[owner]) * np.cos(turn) + (rows - y[owner]) * np.sin(turn) > 0
    halved = labels.copy()
    halved[rows, columns] += (beyond & _drawn(labels, share, rng)[owner]) * labels.max()
    return halved


def with_merged(
    labels: Labels, mpp: float, share: float, rng: np.random.Generator, gap_um: float = 1.5
) -> Labels:
    """Join nuclei to their neighbours, across gaps up to so wide."""
    drawn = _drawn(labels, share, rng)[labels] & (labels > 0)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (round(gap_um / mpp) | 1,) * 2)
    joined = (cv2.morphologyEx(drawn.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0) & (labels == 0)
    joined |= drawn
    clumps = np.asarray(cv2.connectedComponents(joined.view(np.uint8))[1], np.int32)
    return np.where(joined, clumps + labels.max(), labels)


def with_bad_outlines(labels: Labels, mpp: float, share: float, rng: np.random.Generator) -> Labels:
    """Let every outline wander, by about 3 µm times `share`."""
    height, width = labels.shape
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    for axis in (x, y):
        axis += 3 * share / mpp * smooth_noise(rng, (width, height), 8 / mpp)
    moved = cv2.remap(labels.astype(np.float32), x, y, cv2.INTER_NEAREST)
    return np.asarray(moved, np.int32)


INSTANCE_FAULTS = (with_bad_outlines, with_merged, with_split, with_missed, with_spurious)


def _drawn(labels: Labels, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """For each value up to the highest, whether it is to be spoilt."""
    return rng.random(labels.max() + 1) < share

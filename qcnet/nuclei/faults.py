"""The ways a segmentation goes wrong, made to order from reference nuclei.

Every fault takes an (H, W) label image, its µm/px, a severity from 0 to 1 and a random
generator, and returns a mask. Lengths are in µm unless named `_px`.
"""

from collections.abc import Callable, Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.clumps import without_small
from qcnet.imaging.noise import Field, blurred, smooth_noise
from qcnet.imaging.stains import concentrations

Labels = NDArray[np.int32]
Mask = NDArray[np.bool_]
Fault = Callable[[Labels, float, float, np.random.Generator], Mask]


def instances(mask: Mask) -> Labels:
    """Number a mask's connected pieces from 1."""
    return np.asarray(cv2.connectedComponents(mask.astype(np.uint8), connectivity=4)[1], np.int32)


def missed(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Drop up to four fifths of the nuclei, and at least one."""
    return (labels > 0) & ~np.isin(labels, _some(labels, 0.8 * severity, rng))


def spurious(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Add shapes like nuclei anywhere, up to 3,000 to the mm², and at least one."""
    mask = (labels > 0).astype(np.uint8)
    for _ in range(1 + rng.poisson(severity * 3e-3 * labels.size * mpp**2)):
        centre = rng.random(2) * labels.shape[::-1]
        axes = rng.uniform(4, 11) / mpp * np.array([1, rng.uniform(0.45, 1)])
        cv2.ellipse(mask, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), 1, -1)
    return mask > 0


def merged(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Fill the gaps between neighbours, up to 10 µm wide."""
    radius_px = (1 + 4 * severity) / mpp
    return (labels > 0) | ~_dilated(~_dilated(labels > 0, radius_px), radius_px)


def split(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Cut a gap through the middle of some nuclei, or at full severity all."""
    rows, columns = np.nonzero(np.isin(labels, _some(labels, severity, rng)))
    _, owner, area = np.unique(labels[rows, columns], return_inverse=True, return_counts=True)
    points = columns + 1j * rows
    centres = (np.bincount(owner, columns) + 1j * np.bincount(owner, rows)) / area
    turns = np.exp(1j * rng.uniform(0, np.pi, len(area)))
    off_line_px = np.abs(((points - centres[owner]) * turns[owner]).imag)
    mask = labels > 0
    mask[rows, columns] = off_line_px > max(0.5, (0.25 + 0.5 * severity) / mpp)
    return mask


def grown(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Move every outline outwards by up to 2.5 µm."""
    return _dilated(labels > 0, 2.5 * severity / mpp)


def shrunk(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Move every outline inwards by up to 2 µm."""
    return ~_dilated(labels == 0, 2 * severity / mpp)


def shifted(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Slide the whole mask by up to 5 µm."""
    step = max(1, 5 * severity / mpp) * np.exp(1j * rng.uniform(0, 2 * np.pi))
    move = np.array([[1, 0, round(step.real)], [0, 1, round(step.imag)]], np.float32)
    mask = (labels > 0).astype(np.uint8)
    return cv2.warpAffine(mask, move, mask.shape[::-1], borderMode=cv2.BORDER_REFLECT) > 0


def ragged(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Let outlines wander in and out, as a learned segmenter's do."""
    noise = smooth_noise(rng, _size(labels), rng.uniform(1.5, 8) / mpp)
    level = np.clip(0.5 + 0.4 * severity * noise, 0.05, 1)
    return blurred(labels > 0, (0.5 + severity) / mpp) > level


def empty(labels: Labels, mpp: float, severity: float, rng: np.random.Generator) -> Mask:
    """Find nothing."""
    return np.zeros(labels.shape, np.bool_)


FAULTS: Mapping[str, Fault] = {
    fault.__name__: fault
    for fault in (missed, spurious, merged, split, grown, shrunk, shifted, ragged, empty)
}


def thresholded(rgb: NDArray[np.uint8], mpp: float, gain: float, rng: np.random.Generator) -> Mask:
    """Mark haematoxylin transmittance under `gain` × Otsu's level, and clean it at random."""
    light = np.exp(-blurred(concentrations(rgb)[..., 0], rng.uniform(0.1, 0.7) / mpp))
    grey = cv2.convertScaleAbs(light, alpha=255)
    level = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[0]
    mask = grey <= gain * level
    if rng.random() < 0.7:
        radius_px = rng.uniform(0.2, 1) / mpp
        mask = _dilated(~_dilated(~mask, radius_px), radius_px)
    if rng.random() < 0.7:
        mask = ~without_small(~mask, rng.uniform(5, 80) / mpp**2)
    return without_small(mask, rng.uniform(0, 10) / mpp**2)


def random_candidate(
    rgb: NDArray[np.uint8], truth: Mask, mpp: float, rng: np.random.Generator
) -> Mask:
    """A segmentation of any quality: thresholded, faulty, right, or a patchwork of two."""
    mask = _one_candidate(rgb, truth, mpp, rng)
    if rng.random() < 0.2:
        other = _one_candidate(rgb, truth, mpp, rng)
        patchwork: Field = smooth_noise(rng, _size(truth), rng.uniform(8, 30) / mpp)
        return np.where(patchwork > 0, mask, other)
    return mask


def _one_candidate(
    rgb: NDArray[np.uint8], truth: Mask, mpp: float, rng: np.random.Generator
) -> Mask:
    from_threshold = rng.random() < 0.5
    mask = thresholded(rgb, mpp, rng.uniform(0.5, 1.35), rng) if from_threshold else truth
    faults = list(FAULTS.values())
    for _ in range(rng.poisson(0.15 if from_threshold else 1.7)):
        mask = faults[rng.integers(len(faults))](instances(mask), mpp, rng.uniform(0.05, 1), rng)
    return mask


def _size(image: NDArray[np.generic]) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _some(labels: Labels, share: float, rng: np.random.Generator) -> Labels:
    """That share of the labels present, rounded up."""
    present = np.unique(labels[labels > 0])
    return rng.permutation(present)[: int(np.ceil(share * len(present)))]


def _dilated(mask: Mask, radius_px: float) -> Mask:
    """Grow by a disc, and by at least one pixel."""
    distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5)
    return distance <= max(1, radius_px)

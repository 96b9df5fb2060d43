"""What is no artefact but resembles one, drawn at 0.5 µm/px so that the scorer lets it pass."""

import cv2
import numpy as np

from qcnet.imaging.noise import Field, blurred, ramp, smooth_noise
from qcnet.imaging.resize import resize
from qcnet.imaging.stains import EOSIN, HAEMATOXYLIN, optical_density
from qcnet.imaging.variation import Image

_BLOOD = np.array([0.17, 1.0, 0.78])
_DARKEST = 1.5  # the mean density of green in lymphoid tissue under a heavy stain


def with_lookalikes(rgb: Image, rng: np.random.Generator) -> Image:
    """A square image with, each by chance: matrix or blood, clefts, harsh contrast, a 10× lens."""
    side, density = len(rgb), optical_density(rgb)
    if rng.random() < 0.16:
        where = ramp(_fibres(side, rng.uniform(20, 90), rng) + rng.normal(0.7, 0.7), 0, 0.08)
        density += where[..., None] * (_matrix(side, rng) - density)
    if rng.random() < 0.3:
        gaps = _fibres(side, rng.uniform(2.5, 12), rng) - rng.uniform(0.2, 1.6)
        density += ramp(gaps, 0, rng.uniform(0.1, 0.5))[..., None] * (0.05 - density)
    if rng.random() < 0.55:
        typical = float(np.median(density[::4, ::4, 1])) + 0.2
        density = np.maximum(density - 0.05, 0)
        density *= (density[..., 1:2] / typical + 0.01) ** rng.uniform(0, 0.6)
        density += rng.uniform(-0.2, 0.4) * (density.mean(2, keepdims=True) - density)
        gain = min(rng.uniform(0.9, 1.9), _DARKEST / (float(density[..., 1].mean()) + 0.01))
        density = np.maximum(density * gain, 0) + 0.05
    flare = rng.uniform(0, 22)
    rgb = (flare + (255 - flare) * np.exp(-density)).clip(0, 255).round().astype(np.uint8)
    if rng.random() < 0.12:
        rgb = resize(resize(rgb, (side // 2, side // 2)), (side, side))
    return rgb


def beside_glass(rgb: Image, rng: np.random.Generator, wholly: bool = False) -> Image:
    """A square image with a ragged part of it, or all of it, bare but for some dust."""
    size = len(rgb), len(rgb)
    field = smooth_noise(rng, size, rng.uniform(30, 120)) + 0.15 * smooth_noise(rng, size, 6)
    bare = ramp(field + rng.normal(0, 0.8) + 9 * wholly, 0, rng.uniform(0.02, 0.15))[..., None]
    shade = rng.uniform(0, 1.5) * smooth_noise(rng, size, rng.uniform(1, 12))
    shade -= rng.uniform(0, 40) * ramp(smooth_noise(rng, size, 6), 2.4, 3.2)
    if rng.random() < 0.3:  # scratches and smears of mountant
        shade -= rng.uniform(0, 25) * ramp(_fibres(size[0], rng.uniform(3, 12), rng), 1, 2.2)
    glass = rng.uniform(222, 260) + rng.normal(0, 2.5, 3) + shade[..., None]
    return np.clip(rgb + bare * (glass - rgb), 0, 255).round().astype(np.uint8)


def _matrix(side: int, rng: np.random.Generator) -> Field:
    """The densities of bone, cartilage, colloid, mucin or packed red cells."""
    if rng.random() < 0.25:
        dye, texture = _BLOOD * rng.uniform(0.8, 1.9), 0.22 * smooth_noise(rng, (side, side), 7)
    else:
        dye = EOSIN * rng.uniform(0.15, 1.4) + HAEMATOXYLIN * rng.uniform(0.03, 0.5)
        dye[2] *= rng.uniform(1, 1.9)
        texture = rng.uniform(0.01, 0.12) * _fibres(side, rng.uniform(2, 10), rng)
    texture += rng.uniform(0.01, 0.06) * smooth_noise(rng, (side, side), rng.uniform(1.2, 3))
    return (0.05 + dye * (1 + texture[..., None])).astype(np.float32)


def _fibres(side: int, grain_px: float, rng: np.random.Generator) -> Field:
    """Noise drawn out in one direction, which is often along the image's side like a stripe."""
    angle = rng.uniform(0, 180) if rng.random() < 0.6 else 90 * rng.integers(2) + rng.normal(0, 6)
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), angle, 1)
    turn[0] /= rng.uniform(1, 7)
    noise = smooth_noise(rng, (side, side), grain_px)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return blurred(cv2.warpAffine(noise, turn, (side, side), None, flags, cv2.BORDER_REFLECT), 0.4)

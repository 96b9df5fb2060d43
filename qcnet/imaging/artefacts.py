"""Artefacts drawn over tissue at 0.5 µm/px, for the scorer to learn from.

Each function takes an image and another of the same slide, both floats from 0 to 255, and returns
the image with the artefact and how far each pixel belongs to it.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.noise import Field, blurred, ramp, smooth_noise
from qcnet.imaging.stains import UNMIX

type Drawn = tuple[Field, Field]
type Rng = np.random.Generator

_INKS = (20, 120, 70), (30, 130, 130), (25, 60, 170), (20, 25, 110), (25, 25, 30), (210, 20, 15)
_DAB, _BLUE = (0.27, 0.57, 0.78), (0.7, 0.62, 0.35)
_OTHER_DYES = _DAB, _DAB, (0.8, 0.5, 0.2), (0.75, 0.25, 0.45), (0.1, 0.25, 0.95)  # as densities


def with_artefact(
    rgb: NDArray[np.uint8], other: NDArray[np.uint8], cause: str, rng: Rng
) -> tuple[NDArray[np.uint8], Field]:
    """The image with one of `CAUSES`, and where that spoils it, from 0 to 1."""
    image, where = _DRAW[cause](rgb.astype(np.float32), other.astype(np.float32), rng)
    return np.clip(image, 0, 255).round().astype(np.uint8), where


def _blur(rgb: Field, other: Field, rng: Rng) -> Drawn:
    sigma, kind = np.exp(rng.uniform(np.log(2.1), np.log(10))), rng.random()
    if kind < 0.55:
        soft = blurred(rgb, sigma)
    else:  # a lens out of focus, or a stage that moved
        reach = round((2 if kind < 0.85 else 3) * sigma)
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        kernel = np.hypot(x, y) <= reach
        if kind >= 0.85:
            angle = rng.uniform(0, np.pi)
            kernel &= np.abs(x * np.cos(angle) + y * np.sin(angle)) < 0.8
        soft = np.asarray(cv2.filter2D(rgb, -1, kernel / kernel.sum()), np.float32)
    return _blended(rgb, soft, _region(rgb, rng, rng.uniform(1, 20)))


def _fold(rgb: Field, other: Field, rng: Rng) -> Drawn:
    glass = np.percentile(rgb[::4, ::4], 99, axis=(0, 1)).clip(225).astype(np.float32)
    own, second = _density(rgb / glass), _density(other / glass)
    layers = [own, second, np.roll(second[::-1], 17, 1)][: rng.integers(2, 4)]
    density = sum(blurred(layer, rng.uniform(0.3, 1.8)) for layer in layers)
    # However pale the section, only a fold that comes out dark can be told from crowded cells.
    density *= np.clip(rng.uniform(1.7, 3.4) / max(np.mean(density, (0, 1))[1], 0.1), 0.7, 2.5)
    folded = glass * np.exp(-density) + rng.uniform(0, 22)
    image, where = _blended(rgb, folded, _region(rgb, rng, rng.uniform(1, 8)))
    return image, where * ramp(blurred(density[..., 1], 6), 1.0, 1.5)


def _pen(rgb: Field, other: Field, rng: Rng) -> Drawn:
    ink = np.clip(_INKS[rng.integers(len(_INKS))] + rng.normal(0, 14, 3), 4, 240).astype(np.float32)
    grain = 1 + rng.uniform(0, 0.2) * _noise(rgb, rng, rng.uniform(3, 40))[..., None]
    under = blurred(rgb, rng.uniform(0.3, 2.5))
    if rng.random() < 0.5:  # a dye that filters the light, or a pigment that covers
        inked = under * (ink / 255) ** (rng.uniform(0.5, 1.4) * grain)
    else:
        inked = under + (ink - under) * np.minimum(rng.uniform(0.55, 0.97) * grain, 1)
    return _blended(rgb, inked, _region(rgb, rng, rng.uniform(1, 14)))


def _bubble(rgb: Field, other: Field, rng: Rng) -> Drawn:
    radius = np.exp(rng.uniform(np.log(25), np.log(180)))
    centre = len(rgb) / 2 * (1 + 1j) + radius * rng.uniform(0.3, 1.1) * _direction(rng)
    inward = radius - np.abs(_places(rgb) - centre)
    width = rng.uniform(2, 5 + radius / 25)
    # Air scatters the light, so what lies under it is grey, flat and soft.
    hazy = blurred(rgb, rng.uniform(1.4, 5))
    hazy += rng.uniform(0.35, 0.75) * (hazy.mean(2, keepdims=True) - hazy)
    hazy += rng.uniform(0.2, 0.6) * (rng.uniform(160, 240) - hazy)
    image, inside = _blended(rgb, hazy, ramp(inward, 0, 2))
    rim = np.exp(-(np.abs(inward / width) ** rng.uniform(2, 4)))
    image *= 1 - rng.uniform(0.45, 0.95) * rim[..., None]
    tissue = ramp(blurred(np.abs(rgb - blurred(rgb, 2))[..., 1], 5), 1, 2.5)
    return image, np.maximum(inside * tissue, ramp(np.abs(inward), width + 7, width + 3))


def _edge(rgb: Field, other: Field, rng: Rng) -> Drawn:
    heading = _direction(rng)
    if rng.random() < 0.6:  # coverslips lie nearly square to the slide
        heading = 1j ** rng.integers(4) * np.exp(1j * rng.normal(0, 0.03))
    across = _across(rgb, heading, rng) + rng.uniform(0, 1.2) * _noise(rgb, rng, 12)
    half, soft = rng.uniform(3, 24), rng.uniform(0.5, 7)
    line = ramp(np.abs(across), half + soft, half - soft)
    streaks = 1 + rng.uniform(0, 0.25) * np.sin(across / rng.uniform(0.7, 4))
    grey = (rng.uniform(15, 140) + rng.normal(0, 5, 3)).astype(np.float32)
    dark = (grey + rng.uniform(0, 8) * _noise(rgb, rng, 2)[..., None]) * streaks[..., None]
    if rng.random() < 0.5:
        dark *= rgb / 255
    return _blended(rgb, dark, line)[0], ramp(np.abs(across), half + 8, half + 3)


def _stripe(rgb: Field, other: Field, rng: Rng) -> Drawn:
    side, period = len(rgb), int(np.exp(rng.uniform(np.log(4), np.log(48))))
    phase = (np.arange(side) + rng.integers(period)) % period
    struck = (phase < max(1, period * rng.uniform(0.15, 0.5))).astype(np.float32)
    if rng.random() < 0.25:
        struck = (1 + np.sin(2 * np.pi * phase / period, dtype=np.float32)) / 2
    level = rng.choice([0, 0, 255]) + rng.normal(0, rng.choice([1, 1, 90]), 3)
    struck *= rng.uniform(0.35 if level.mean() < 128 else 0.6, 1.1)
    lines = struck.clip(0, 1).reshape([(-1, 1, 1), (1, -1, 1)][rng.integers(2)])
    striped = rgb + lines * (level.clip(0, 255).astype(np.float32) - rgb)
    seen = ramp(cv2.blur(np.abs(striped - rgb).max(2), (period + 1,) * 2).astype(np.float32), 4, 10)
    return striped, seen


def _missing(rgb: Field, other: Field, rng: Rng) -> Drawn:
    lost = np.ones(rgb.shape[:2], np.float32)
    for _ in range(rng.integers(1, 3)):
        lost *= _across(rgb, 1j ** rng.integers(4), rng) > 0
    level = rng.choice([0, 255, 255, rng.uniform(0, 160)])
    image = _blended(rgb, np.full_like(rgb, level), lost)[0]
    if level < 255:
        return image, lost
    # White is also how glass looks, so only a straight cut through tissue gives it away.
    cut = cv2.dilate((1 - lost) * (rgb[..., 1] < 200), np.ones((41, 41), np.uint8))
    return image, np.asarray(cut * cv2.dilate(lost, np.ones((17, 17), np.uint8)), np.float32)


def _stain(rgb: Field, other: Field, rng: Rng) -> Drawn:
    density, kind = _density(rgb / 255), rng.random()
    if kind < 0.45:  # washed out
        darkest = float(np.percentile(density[::2, ::2, 1], 98))
        density *= min(rng.uniform(0.1, 0.33) / max(darkest, 0.1), 0.3)
    elif kind < 0.52:
        density[:] = density.mean(2, keepdims=True)
    elif kind < 0.6:
        density = density[..., [[1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1]][rng.integers(4)]]
    else:  # immunohistochemistry, trichromes and the like
        amounts = np.maximum(density @ UNMIX[:2].T, 0) * rng.uniform((0.5, 0.5), (1.2, 1.8))
        dye = _OTHER_DYES[rng.integers(len(_OTHER_DYES))]
        dyes = np.array([dye if rng.random() < 0.3 else _BLUE, dye]) * rng.lognormal(0, 0.1, (2, 3))
        density = (amounts @ dyes).astype(np.float32)
    return rng.uniform(236, 255) * np.exp(-density), np.ones(rgb.shape[:2], np.float32)


def _blended(rgb: Field, spoilt: Field, where: Field) -> Drawn:
    return rgb + where[..., None] * (spoilt - rgb), where


def _region(rgb: Field, rng: Rng, softness_px: float) -> Field:
    """The whole image, one side of it or a band across it."""
    if rng.random() < 0.4:
        return np.ones(rgb.shape[:2], np.float32)
    across = _across(rgb, _direction(rng), rng) + rng.uniform(0, 8) * _noise(rgb, rng, 50)
    inward = across if rng.random() < 0.5 else rng.uniform(18, 50) - np.abs(across)
    return ramp(inward, -softness_px / 2, softness_px / 2)


def _across(rgb: Field, heading: complex, rng: Rng) -> Field:
    """Each pixel's signed distance from a line that passes near the middle."""
    middle = len(rgb) * complex(*rng.uniform(0.2, 0.8, 2))
    return ((_places(rgb) - middle) * complex(heading)).real


def _places(rgb: Field) -> NDArray[np.complex64]:
    rows, columns = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
    return (columns + 1j * rows).astype(np.complex64)


def _direction(rng: Rng) -> complex:
    return complex(np.exp(2j * np.pi * rng.random()))


def _noise(rgb: Field, rng: Rng, grain_px: float) -> Field:
    return smooth_noise(rng, (rgb.shape[1], rgb.shape[0]), grain_px)


def _density(light: Field) -> Field:
    return -np.log(light.clip(0.01, 1))


_DRAW: dict[str, Callable[[Field, Field, Rng], Drawn]] = {
    "blur": _blur, "fold": _fold, "pen": _pen, "bubble": _bubble, "edge": _edge,
    "stripe": _stripe, "missing": _missing, "stain": _stain,
}  # fmt: skip
CAUSES = tuple(_DRAW)

"""Making one laboratory's tissue look like many: staining and scanning, at 0.5 µm/px."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.noise import Field, smooth_noise
from qcnet.imaging.stains import MIX, UNMIX, optical_density

type Image = NDArray[np.uint8]


class Staining(NamedTuple):
    """How an image was lit and stained.

    Attributes:
        glass: The density of its lightest parts. A microscope's camera leaves them dark grey.
        haematoxylin: The mean in its nuclei, above that.
        eosin: The upper quartile.
    """

    glass: NDArray[np.float32]
    haematoxylin: float
    eosin: float

    @classmethod
    def of(cls, rgb: Image, nuclei: NDArray[np.bool_]) -> Self:
        density = optical_density(rgb[::3, ::3].copy()).reshape(-1, 3)
        glass = np.percentile(density, 0.5, axis=0)
        glass = np.minimum(glass, glass.min() + 0.25)  # with no glass in view, colour is stain
        haematoxylin, eosin, _ = UNMIX @ (density - glass).T
        inside = haematoxylin[nuclei[::3, ::3].ravel()]
        typical = float(inside.mean()) if len(inside) > 10 else 1.0
        return cls(glass, max(typical, 0.25), max(float(np.percentile(eosin, 75)), 0))


def restained(
    rgb: Image, staining: Staining, rng: np.random.Generator, pallor: Field | None = None
) -> Image:
    """Take out an image's own staining, and put in a random one such as a slide scanner shows.

    Args:
        pallor: The share of its haematoxylin that each pixel loses, to make nuclei vesicular.
    """
    size = rgb.shape[1], rgb.shape[0]
    unmix = UNMIX / np.array([[staining.haematoxylin], [staining.eosin + 0.2], [1]])
    unmix = np.column_stack([unmix, -unmix @ staining.glass * rng.uniform(0.85, 1.05)])
    amount, eosin, residual = cv2.split(cv2.transform(optical_density(rgb), unmix))
    curved = cv2.pow(np.maximum(amount, 0), rng.lognormal(0, 0.25))
    haematoxylin = np.asarray(curved, np.float32)
    if pallor is not None:
        haematoxylin *= 1 - pallor
    if rng.random() < 0.5:  # the grain of chromatin, which soft optics lose
        haematoxylin *= 1 + rng.uniform(0.03, 0.16) * smooth_noise(rng, size, rng.uniform(1, 2.5))
    if rng.random() < 0.5:
        # Eosin takes to cytoplasm and collagen, which a faint stain shows mostly as haematoxylin.
        outside = 1 - rng.random() * np.minimum(haematoxylin, 1)
        eosin += np.minimum(haematoxylin, 0.4) * outside * rng.uniform(0, 2)
    strengths = 1.15 * rng.lognormal(0, 0.33), 0.5 * rng.lognormal(0, 0.45), rng.uniform(-0.2, 1)
    mix = MIX * rng.lognormal(0, 0.12, (3, 3)) * strengths
    mix[:, 0] += MIX[:, 1] * rng.uniform(-0.1, 0.4)
    tint = abs(rng.normal(0.05, 0.07)) + rng.normal(0, 0.025, 3)
    amounts = cv2.merge([haematoxylin, eosin, residual])
    light = cv2.exp(cv2.transform(amounts, -np.column_stack([mix, tint])))
    return np.asarray(cv2.convertScaleAbs(light, alpha=255), np.uint8)


def refocused(rgb: Image, rng: np.random.Generator) -> Image:
    """Soften or sharpen, as far as scanners in good order differ."""
    focus = rng.random()
    if focus < 0.12:
        return np.asarray(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.2)), np.uint8)
    if focus < 0.7:
        soft, amount = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.7, 2)), rng.uniform(0, 1.5)
        return np.asarray(cv2.addWeighted(rgb, 1 + amount, soft, -amount, 0), np.uint8)
    return rgb


def recorded(rgb: Image, rng: np.random.Generator) -> Image:
    """Add a sensor's noise and compress, each by chance."""
    if rng.random() < 0.25:
        noise = rng.standard_normal(rgb.shape[:2], np.float32) * rng.uniform(1, 6)
        rgb = np.asarray(cv2.add(rgb, cv2.merge([noise] * 3), dtype=cv2.CV_8U), np.uint8)
    if rng.random() < 0.3:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))]
        packed = cv2.imencode(".jpg", rgb[..., ::-1], quality)[1]
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR_RGB), np.uint8)
    return rgb

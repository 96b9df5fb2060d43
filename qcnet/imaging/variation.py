"""Making one laboratory's tissue look like many: framing, staining and scanning."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.noise import blurred, smooth_noise
from qcnet.imaging.resize import resize
from qcnet.imaging.stains import MIX, concentrations

Image = NDArray[np.uint8]
Mask = NDArray[np.bool_]


def reframed(rgb: Image, truth: Mask, side_px: int, rng: np.random.Generator) -> tuple[Image, Mask]:
    """A square from anywhere in the image, turned, mirrored, stretched and rescaled."""
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    steps = rng.lognormal(0.05, 0.25) * rng.lognormal(0, 0.08, 2) * (1, rng.choice((-1, 1)))
    linear = turn * steps
    centres = rng.uniform(0.08, 0.92, (12, 2)) * truth.shape[::-1]
    # Nuclei teach more than stroma does, so half the squares look for one to centre on.
    on_nucleus = truth[centres[:, 1].astype(int), centres[:, 0].astype(int)]
    centre = centres[on_nucleus.argmax() if rng.random() < 0.5 else 0]
    centre += rng.uniform(-0.3, 0.3, 2) * side_px
    source = np.column_stack([linear, centre - linear @ np.full(2, side_px / 2)])
    rgb, cover = (
        cv2.warpAffine(
            image,
            source,
            (side_px, side_px),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        ).astype(np.uint8, copy=False)
        for image in (rgb, truth * np.uint8(255))
    )
    return rgb, cover > 127


def restained(rgb: Image, truth: Mask, mpp: float, rng: np.random.Generator) -> Image:
    """Change each stain's strength, contrast and hue, inside nuclei and outside."""
    size = truth.shape[1], truth.shape[0]
    haematoxylin, eosin, residual = cv2.split(concentrations(rgb))
    # Scanners show glass as light grey, which is not stain and must not darken with it.
    haze = rng.uniform(0.05, 0.2)
    haematoxylin = np.maximum(haematoxylin - haze, 0)
    eosin -= 0.2 * haze
    if rng.random() < 0.5:
        # Denser, paler or hollower nuclei. The wide blur keeps the reference's own outline
        # from showing in the image.
        inside = blurred(truth, 1 / mpp) ** 2
        change = rng.normal(0, 0.25) + 0.15 * smooth_noise(rng, size, 10 / mpp)
        haematoxylin *= np.exp(inside * change)
    if rng.random() < 0.6:
        # Eosin takes to cytoplasm and collagen, which a faint stain shows mostly as haematoxylin.
        outside = 1 - blurred(truth, 1.5 / mpp) * rng.uniform(0, 1)
        eosin += np.minimum(haematoxylin, 0.5) * outside * rng.uniform(0, 1.5)
    typical = max(float(haematoxylin.mean()), 0.22)
    haematoxylin = typical * (haematoxylin / typical) ** rng.lognormal(0.05, 0.22)
    strength = np.clip(rng.lognormal(0.15, 0.35), 0.4, 2.5) * (0.36 / typical) ** 0.7
    amounts = cv2.merge([haematoxylin, eosin, residual])
    mix = MIX * (
        strength,
        rng.lognormal(0, 0.45) / (0.7 + max(float(eosin.mean()), 0)),
        rng.uniform(-0.3, 1.1),
    )
    mix[:, :2] *= rng.lognormal(0, 0.12, (3, 2))
    tint = rng.normal(0.05, 0.06) + rng.normal(0, 0.025, 3)
    light = cv2.exp(cv2.transform(amounts, -np.column_stack([mix, tint])))
    return np.asarray(cv2.convertScaleAbs(light, alpha=255), np.uint8)


def rescanned(rgb: Image, mpp: float, rng: np.random.Generator) -> Image:
    """Blur or sharpen, coarsen, add noise and compress, each by chance."""
    size = rgb.shape[1], rgb.shape[0]
    focus = rng.random()
    if focus < 0.3:
        rgb = np.asarray(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.15, 0.9) / mpp), np.uint8)
    elif focus < 0.6:
        soft, amount = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1) / mpp), rng.uniform(0, 1.5)
        rgb = np.asarray(cv2.addWeighted(rgb, 1 + amount, soft, -amount, 0), np.uint8)
    if rng.random() < 0.15:
        kept = min(1.0, mpp / rng.uniform(0.5, 1))
        rgb = resize(rgb, (round(size[0] * kept), round(size[1] * kept)))
    if rng.random() < 0.25:
        noise = rng.standard_normal((*rgb.shape[:2], 1), np.float32) * rng.uniform(1, 7)
        rgb = np.clip(rgb + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 95))]
        packed = cv2.imencode(".jpg", rgb[..., ::-1], quality)[1]
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR), np.uint8)[..., ::-1].copy()
    return resize(rgb, size)

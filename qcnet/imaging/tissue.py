"""Telling stained tissue from glass, gaps and ink.

No threshold here splits the image's own histogram, so a field that is all tissue stays whole.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.stains import optical_density

TISSUE_MPP = 4.0
"""Fine enough to show the wall of a fat cell, and coarse enough to average noise away."""

FAT_CELL_UM = 100.0
"""Gaps in tissue up to this wide count as tissue."""

_STAINED = 18  # grey levels by which a stain dims green; tinted glass dims it less
_DETAIL = (6.0, 14.0)  # the least contrast of a fibre or a nucleus, on clean and on noisy glass
_MIN_DENSITY = 0.015  # sparser marks are specks on the glass, and are not joined up
_DUST_UM2 = 400.0


def tissue_mask(rgb: NDArray[np.uint8], mpp: float = TISSUE_MPP) -> NDArray[np.bool_]:
    """True on tissue in an (H, W, 3) overview of about `TISSUE_MPP` microns per pixel.

    Tissue has the colour of a stain, or fine dark detail, which pale stroma and fat have and
    glass of any tint lacks.
    """
    if rgb.min() == rgb.max():
        return np.zeros(rgb.shape[:2], bool)
    red, green, blue = cv2.split(rgb)
    warmth = np.maximum(red, cv2.addWeighted(red, 0.5, blue, 0.5, 0))
    stain = cv2.subtract(warmth, green)
    stained = cv2.min(stain, cv2.blur(stain, (3, 3))) >= _STAINED
    detail = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, _square(28 / mpp))
    plain = detail[~stained & (green < 255)]  # pure white is a gap, or clipped, and has no noise
    noise = float(np.median(plain)) if plain.size else 0.0
    found = stained | (detail > np.clip(4 * noise, *_DETAIL))
    if not found.any():
        return found
    # The rim of a stroke blends with the glass into colours that pass for tissue.
    clear = cv2.dilate(ink_mask(rgb, mpp).view(np.uint8), _square(20 / mpp)) == 0
    marks, span = (found & clear).view(np.uint8), _square(FAT_CELL_UM / mpp)
    marks &= cv2.boxFilter(marks, cv2.CV_32F, span.shape) >= _MIN_DENSITY
    joined = (cv2.morphologyEx(marks, cv2.MORPH_CLOSE, span) > 0) & clear
    _, labels, stats, _ = cv2.connectedComponentsWithStats(joined.view(np.uint8))
    # A field no larger than a few specks of dust was cut out on purpose.
    large = stats[:, cv2.CC_STAT_AREA] >= min(_DUST_UM2 / mpp**2, joined.size / 100)
    return joined & large[np.asarray(labels, np.int32)]


def ink_mask(rgb: NDArray[np.uint8], mpp: float = TISSUE_MPP) -> NDArray[np.bool_]:
    """True on green, blue, red and black pen, and on a scanner's black borders.

    Both stains absorb green most, so ink shows in the ratios of the densities. Marks as narrow
    as a nucleus or a red cell are not ink.
    """
    red, green, blue = (np.asarray(each, np.float32) for each in cv2.split(optical_density(rgb)))
    least = np.minimum(np.minimum(red, green), blue)
    most = np.maximum(np.maximum(red, green), blue)
    ink = (
        ((red > 0.25) & (green < 0.75 * red))
        | ((red > 0.4) & (blue < 0.3 * red) & (green < 1.1 * red))
        | ((green > 0.7) & (red < 0.18 * green) & (blue > 0.8 * green))
        | ((least > 0.7) & (least > 0.85 * most))
        | (least > 2.0)
    )
    return cv2.morphologyEx(ink.view(np.uint8), cv2.MORPH_OPEN, _square(20 / mpp)) > 0


def _square(side_px: float) -> NDArray[np.uint8]:
    side = max(3, round(side_px) | 1)
    return np.ones((side, side), np.uint8)

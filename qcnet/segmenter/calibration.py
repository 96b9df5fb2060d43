"""What the segmenter learns from a large tile: its colour normalisation and Otsu's threshold."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.resize import resize, resize_mask
from qcnet.imaging.stains import UNMIX, optical_density
from qcnet.imaging.tissue import TISSUE_MPP, tissue_mask

SURVEY_MPP = 2.0
"""The resolution at which a tile is calibrated. Most pyramids have a level near it."""

# The template is in OpenCV's 8-bit L*a*b*: 2.55 L*, a* + 128 and b* + 128.
_TEMPLATE_MEAN = np.array([160.0, 145.0, 110.0])
_TEMPLATE_SD = np.array([23.0, 8.0, 12.0])

# Normalisation and Otsu's method each make two classes out of anything, even bare stroma.
_MAX_STRETCH = 2.5
_MAX_THRESHOLD = 0.72  # times the mean transmittance of the lighter class

_GAP_CHROMA, _GAP_GREY = 8, 190


class Calibration(NamedTuple):
    """Values for a grid of cells that is stretched over an image. One cell covers all of it.

    Attributes:
        scale: (rows, columns, 3), which multiplies L*, a* and b*.
        shift: (rows, columns, 3), which is then added.
        threshold: (rows, columns), the normalised transmittance that divides nuclei from the rest.
    """

    scale: NDArray[np.float32]
    shift: NDArray[np.float32]
    threshold: NDArray[np.float32]


def calibrate(survey: NDArray[np.uint8], mpp: float) -> tuple[Calibration, float]:
    """Calibrate on the tissue of an RGB image of about `SURVEY_MPP` microns per pixel.

    Returns:
        A calibration of one cell, and the share of tissue. Without tissue it marks nothing.
    """
    height, width = survey.shape[:2]
    step = max(1.0, TISSUE_MPP / mpp)
    overview = resize(survey, (max(1, round(width / step)), max(1, round(height / step))))
    tissue = resize_mask(tissue_mask(overview, mpp * step), (width, height))
    # Lumens, fat and the gaps in loose stroma would pull the threshold towards white.
    filled = tissue & ((np.ptp(survey, axis=2) > _GAP_CHROMA) | (survey[..., 1] < _GAP_GREY))
    scale, shift, threshold = np.ones(3), np.zeros(3), 0.0
    if tissue.any():
        pixels = survey[filled if filled.any() else tissue][np.newaxis]
        mean, sd = np.reshape(cv2.meanStdDev(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)), (2, 3))
        scale = _TEMPLATE_SD / np.maximum(sd, _TEMPLATE_SD / _MAX_STRETCH)
        shift = _TEMPLATE_MEAN - scale * mean
        light = transmittance(normalise(pixels, _one_cell(scale, shift, threshold)))
        otsu, _ = cv2.threshold(light, 0, 1, cv2.THRESH_OTSU)
        ceiling = _MAX_THRESHOLD * light[light >= otsu].mean()
        threshold = min(otsu, ceiling)
    return _one_cell(scale, shift, threshold), float(tissue.mean())


def normalise(rgb: NDArray[np.uint8], calibration: Calibration) -> NDArray[np.uint8]:
    """Bring an RGB image's colours to the template's (Reinhard et al.)."""
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    rows, columns = calibration.threshold.shape
    ys = np.linspace(0, lab.shape[0], rows + 1).astype(int)
    xs = np.linspace(0, lab.shape[1], columns + 1).astype(int)
    affine = np.concatenate(
        [calibration.scale[..., np.newaxis] * np.eye(3), calibration.shift[..., np.newaxis]], -1
    )
    for row, column in np.ndindex(rows, columns):
        cell = lab[ys[row] : ys[row + 1], xs[column] : xs[column + 1]]
        cell[:] = cv2.transform(cell, affine[row, column])
    return np.asarray(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), np.uint8)


def transmittance(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The light that haematoxylin alone lets through, from 0 to 255."""
    light = cv2.exp(cv2.transform(optical_density(rgb), -UNMIX[:1]))
    return np.asarray(cv2.convertScaleAbs(light, alpha=255), np.uint8)


def _one_cell(
    scale: NDArray[np.float64], shift: NDArray[np.float64], threshold: float
) -> Calibration:
    return Calibration(*(np.array([[each]], np.float32) for each in (scale, shift, threshold)))

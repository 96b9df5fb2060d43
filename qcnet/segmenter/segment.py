"""The nucleus segmenter of Gao et al. (2016), as Wen et al. (2018) use it, at several gains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Size
from qcnet.imaging.clumps import split_clumps, without_small
from qcnet.imaging.resize import resize
from qcnet.imaging.tissue import TISSUE_MPP, ink_mask
from qcnet.segmenter.calibration import SURVEY_MPP, Calibration, calibrate, normalise, transmittance
from qcnet.segmenter.level_set import LevelSet

VERSION = 4
"""Part of every cache key. Raise it when the same settings would give different nuclei."""

MAX_GAIN = 3.0

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True)
class SegmenterSettings:
    """Sizes are in microns, so that scans at 20× and 40× are treated alike.

    Attributes:
        working_mpp: Images are shrunk by the whole factor that brings them nearest to this.
        denoise_um: The blur that evens out chromatin before thresholding.
        min_haematoxylin: The least density of a seed before normalisation.
        window_um: The side of the level set's window.
        curvature: The level set's weight on smoothness.
        curvature_um: The scale at which curvature is measured.
        travel_um: How far the level set may move an outline. Gains converge if it is long.
        min_area_um2: Smaller objects are dropped.
        max_hole_um2: Smaller holes are filled. Larger ones are glands and vessels.
        neck: A clump is split where it narrows to less than this share of its smaller part.
    """

    working_mpp: float = 0.5
    denoise_um: float = 0.45
    min_haematoxylin: float = 0.25
    window_um: float = 5.5
    curvature: float = 0.8
    curvature_um: float = 0.75
    travel_um: float = 2.0
    min_area_um2: float = 3.0
    max_hole_um2: float = 50.0
    neck: float = 0.85

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(0 <= value < math.inf, f"The segmenter's {name} is {value}. Give 0 or more.")

    def shrinkage(self, mpp: float) -> int:
        """How many of an image's pixels make the side of a working pixel."""
        return max(1, round(self.working_mpp / mpp))


DEFAULT_SETTINGS = SegmenterSettings()


def check_gains(gains: Sequence[float]) -> None:
    """Refuse gains that could only be slips of the keyboard."""
    for gain in gains:
        require(
            0 < gain <= MAX_GAIN,
            f"A gain of {gain} is not above 0 and at most {MAX_GAIN:g}. Try 0.6 to 1.3.",
        )


def segment(
    rgb: NDArray[np.uint8],
    mpp: float,
    gains: Sequence[float],
    settings: SegmenterSettings = DEFAULT_SETTINGS,
) -> list[NDArray[np.int32]]:
    """Segment an (H, W, 3) image that fits in memory, calibrating on the whole of it.

    Returns:
        For each gain, (H, W) labels: 0 off nuclei, and a number of its own on each.
    """
    check_gains(gains)
    height, width = rgb.shape[:2]
    factor = settings.shrinkage(mpp)
    working, working_mpp = _shrunk(rgb, factor), mpp * factor
    coarser = max(1, round(SURVEY_MPP / working_mpp))
    calibration, _ = calibrate(_shrunk(working, coarser), working_mpp * coarser)
    size = working.shape[1] * factor, working.shape[0] * factor
    return [
        _stretched(labels, size)[:height, :width]
        for labels in segment_calibrated(working, working_mpp, gains, calibration, settings)
    ]


def segment_calibrated(
    rgb: NDArray[np.uint8],
    mpp: float,
    gains: Sequence[float],
    calibration: Calibration,
    settings: SegmenterSettings = DEFAULT_SETTINGS,
) -> Iterator[NDArray[np.int32]]:
    """Yield each gain's labels, as `split_clumps` numbers them, for an image at working scale."""
    size = rgb.shape[1], rgb.shape[0]
    light = transmittance(normalise(rgb, calibration))
    if settings.denoise_um:
        light = np.asarray(cv2.GaussianBlur(light, (0, 0), settings.denoise_um / mpp), np.uint8)
    coarser = max(1, round(TISSUE_MPP / mpp))
    ink = ink_mask(_shrunk(rgb, coarser), mpp * coarser).view(np.uint8)
    inked = cv2.dilate(ink, np.ones((3, 3), np.uint8)).repeat(coarser, 0).repeat(coarser, 1)
    stained = transmittance(rgb) <= 255 * math.exp(-settings.min_haematoxylin)
    eligible = stained & (inked[: size[1], : size[0]] == 0)
    level_set = LevelSet(
        light,
        window_px=max(3, int(settings.window_um / mpp) | 1),
        curvature=settings.curvature,
        blur_px=max(0.5, settings.curvature_um / mpp),
    )
    for gain in gains:
        threshold = np.minimum(gain * calibration.threshold, 255).astype(np.uint8)
        seeds = eligible & (light <= _stretched(threshold, size))
        mask = level_set.evolve(seeds, round(settings.travel_um / mpp))
        mask = without_small(mask, settings.min_area_um2 / mpp**2)
        # Holes are filled before clumps are split, or a hollow nucleus would fall into arcs.
        mask = ~without_small(~mask, min(settings.max_hole_um2 / mpp**2, mask.size / 4))
        yield split_clumps(mask, max(0.5, 0.5 / mpp), settings.neck)


def _shrunk(rgb: NDArray[np.uint8], factor: int) -> NDArray[np.uint8]:
    """Average blocks of `factor` pixels a side, repeating the edge to fill the last."""
    height, width = rgb.shape[:2]
    if height % factor or width % factor:
        rgb = np.pad(rgb, ((0, -height % factor), (0, -width % factor), (0, 0)), "edge")
    return resize(rgb, (rgb.shape[1] // factor, rgb.shape[0] // factor))


def _stretched[T: np.generic](cells: NDArray[T], size: Size) -> NDArray[T]:
    """Repeat each value over its part of an image."""
    return cells.repeat(size[0] // cells.shape[1], 1).repeat(size[1] // cells.shape[0], 0)

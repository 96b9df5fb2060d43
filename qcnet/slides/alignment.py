"""Whether a candidate's nuclei sit on the slide's haematoxylin and, if not, why.

In a few windows the mask is correlated with the stain at the scale of nuclei. The same correlation
at other shifts shows what chance would give, so the test does not depend on how strong the stain
is or how good the outlines are. Each possible fault is undone in turn and tested the same way.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import UnreadableRegionError
from qcnet.core.geometry import Box
from qcnet.imaging.stains import concentrations
from qcnet.nuclei.candidate import Candidate, Imported
from qcnet.slides.qupath_frame import qupath_frame
from qcnet.slides.reader import Slide

VERSION = 2
"""Part of every cache key. Raise it when the same files would get another verdict."""

_MPP = 1.0
_WINDOW_PX = 128
_REACH_PX = 48  # the largest shift that is tried
_LANDMARKS = 256
_WINDOWS, _FAULT_WINDOWS = 16, 6
_FINE_PX, _COARSE_PX = 1.0, 6.0

# Set on the TNBC images. Significance is in standard deviations of chance agreement.
_LIKELY, _CLEAR = 4.0, 6.0
_WEAK_SCORE, _STRONG_SCORE = 0.1, 0.35
_ENOUGH_BLOBS, _LEAST_BLOB_PX = 7, 6
_FLOODED = 0.6
_TOLERATED_SHIFT_PX = 3


@dataclass(frozen=True)
class Alignment:
    """The verdict on one candidate.

    Attributes:
        ok: False only on evidence of misalignment. A candidate with few nuclei passes.
        message: The finding and any remedy, to follow the candidate's name.
        score: The correlation of mask with haematoxylin, from −1 to 1. Chance gives about 0.
        fault: `scale`, `offset`, `axes`, `flip`, `inverted` or `unrelated`, unless `ok`.
    """

    ok: bool
    message: str
    score: float
    fault: str | None = None


class _Fault(NamedTuple):
    """How a candidate's points, after any swap of axes, would map to the slide's."""

    name: str = ""
    message: str = ""
    scale: tuple[float, float] = (1, 1)
    offset: tuple[float, float] = (0, 0)
    swapped: bool = False


class _Evidence(NamedTuple):
    correlations: NDArray[np.float64]
    """For each shift of the mask, down and across. No shift is at the centre."""
    blobs: int
    """How many marks could be nuclei. Specks, and windows that the mask floods, tell little."""
    on_slide: float
    """The share of the candidate's nuclei that fall within the slide."""

    @property
    def score(self) -> float:
        return float(self.correlations[_REACH_PX, _REACH_PX])

    @property
    def chance(self) -> float:
        """The standard deviation of the correlation at shifts of more than a nucleus."""
        distance = np.hypot(*np.ogrid[-_REACH_PX : _REACH_PX + 1, -_REACH_PX : _REACH_PX + 1])
        far = self.correlations[(distance > 8) & (distance < 32)]
        return max(float(np.sqrt(np.mean(far**2))), 1e-3)

    @property
    def significance(self) -> float:
        return self.score / self.chance


def check_alignment(slide: Slide, candidate: Candidate) -> Alignment:
    """Test a bounded sample of places. A poor segmentation passes if it is in the right place."""
    points = _landmarks(slide, candidate)
    if not len(points):
        return Alignment(True, "has no nuclei to line up", 0.0)
    found = _evidence(slide, candidate, points, _Fault(), _WINDOWS)
    score = found.score
    lined_up = Alignment(True, "lines up with the tissue", score)
    inside = found.on_slide > 0.5
    moved = _best_shift(slide, found)
    if inside and (score >= _STRONG_SCORE or (found.significance >= _CLEAR and not moved)):
        return lined_up

    trials = [(_evidence(slide, candidate, points, f, _FAULT_WINDOWS), f) for f in _faults(slide)]
    best, fault = max(trials, key=lambda trial: trial[0].significance)
    if best.significance >= _CLEAR and best.score > max(2 * score, _WEAK_SCORE):
        return Alignment(False, fault.message, score, fault.name)
    if moved:
        message = (
            f"is offset: it fits when moved by about {moved} pixels. "
            "Export it counting from the slide's top left corner, without a crop or bounds offset"
        )
        return Alignment(False, message, score, "offset")
    if found.significance >= (_LIKELY if score >= _WEAK_SCORE else _CLEAR):
        return lined_up
    if found.significance <= -_CLEAR or score <= -2 * _STRONG_SCORE:
        message = "marks everything but the nuclei. Invert it, so that the background is zero"
        return Alignment(False, message, score, "inverted")
    if inside and found.blobs < _ENOUGH_BLOBS:
        return Alignment(True, "has too few separate nuclei to tell whether it lines up", score)
    where = "off the haematoxylin" if inside else "outside the slide"
    message = (
        f"has its nuclei {where}, and no usual change of frame explains it. "
        "Check that it is not another slide's file"
    )
    return Alignment(False, message, score, "unrelated")


def _landmarks(slide: Slide, candidate: Candidate) -> NDArray[np.float64]:
    if isinstance(candidate, Imported):
        return candidate.landmarks(_LANDMARKS)
    return np.random.default_rng(0).random((_LANDMARKS, 2)) * slide.size


def _faults(slide: Slide) -> Iterator[_Fault]:
    x, y = slide.bounds[:2]
    if x or y:
        for sign, wrong, remedy in ((1, "lacks", "Add"), (-1, "has too much of", "Subtract")):
            message = (
                f"{wrong} the slide's bounds offset: it and the slide count from different "
                f"corners. {remedy} ({x}, {y}) in its coordinates"
            )
            yield _Fault("offset", message, offset=(sign * x, sign * y))
    swapped = "has its axes swapped. Export it with x before y, or transpose the mask"
    yield _Fault("axes", swapped, swapped=True)
    x, y = qupath_frame(slide)[:2]
    if x != y:  # the offset was added on import, to the wrong axes
        yield _Fault("axes", swapped, offset=(x - y, y - x), swapped=True)
    flipped = "is flipped {}. Export it with the origin at the top left"
    yield _Fault("flip", flipped.format("top to bottom"), (1, -1), (0, slide.height))
    yield _Fault("flip", flipped.format("left to right"), (-1, 1), (slide.width, 0))
    # Pyramid levels, other magnifications, and lengths at 0.25, 0.5 or 1 µm to the unit.
    factors = [2, 4, 8, 16, 1 / 2, 1 / 4, 3, 3 / 2, 2 / 3, *slide.downsamples]
    factors += [unit / slide.mpp[0] for unit in (0.25, 0.5, 1)]
    for factor in sorted({round(each, 6) for each in factors} - {1}):
        message = (
            f"is at the wrong scale: it fits when its coordinates are multiplied by {factor:.4g}. "
            "Export it in level-0 pixels"
        )
        yield _Fault("scale", message, (factor, factor))
        if x or y:
            yield _Fault("scale", message, (factor, factor), (x - factor * x, y - factor * y))


def _best_shift(slide: Slide, found: _Evidence) -> tuple[int, int] | None:
    """The small shift, in level-0 pixels, that would make the mask fit far better, if any."""
    peak = found.correlations.max()
    down, across = (np.argwhere(found.correlations == peak)[0] - _REACH_PX).tolist()
    # Thousands of shifts are tried, so the best must stand out further than one trial need.
    clear = peak >= (_CLEAR + 2) * found.chance and peak > 2 * max(found.score, _WEAK_SCORE)
    if not clear or found.blobs < _ENOUGH_BLOBS or math.hypot(down, across) <= _TOLERATED_SHIFT_PX:
        return None
    return across * _step(slide), down * _step(slide)


def _step(slide: Slide) -> int:
    """Level-0 pixels for each pixel that is compared."""
    return max(1, round(_MPP / min(slide.mpp)))


def _evidence(
    slide: Slide, candidate: Candidate, points: NDArray[np.float64], fault: _Fault, windows: int
) -> _Evidence:
    """Correlate stain and mask, with the fault undone, in windows that hold nuclei."""
    step = _step(slide)
    side = _WINDOW_PX * step
    moved = (points[:, ::-1] if fault.swapped else points) * fault.scale + fault.offset
    within = ((moved >= 0) & (moved < slide.size)).all(axis=1)
    cells = dict.fromkeys(map(tuple, (moved[within] // side * side).astype(int).tolist()))
    products = np.zeros((2 * _REACH_PX + 1,) * 2)
    stain_energy = mask_energy = 0.0
    blobs = 0
    for x, y in list(cells)[:windows]:
        box = Box(x, y, min(side, slide.width - x), min(side, slide.height - y))
        size = max(1, round(box.width / step)), max(1, round(box.height / step))
        try:
            stain = _detail(concentrations(slide.read(box, size))[..., 0])
            marked = _undone(candidate, fault, box, size)
        except UnreadableRegionError:
            continue
        mask = _detail(marked.astype(np.float32))
        products += cv2.matchTemplate(np.pad(stain, _REACH_PX), mask, cv2.TM_CCORR)
        stain_energy += float(np.vdot(stain, stain))
        mask_energy += float(np.vdot(mask, mask))
        blobs += _count_blobs(marked) if marked.mean() < _FLOODED else 0
    norm = math.sqrt(stain_energy * mask_energy)
    return _Evidence(products / max(norm, 1e-2), blobs, float(within.mean()))


def _undone(
    candidate: Candidate, fault: _Fault, box: Box, size: tuple[int, int]
) -> NDArray[np.bool_]:
    """The mask that would cover a box of the slide if the fault were put right."""
    corners = (np.reshape(box.corners, (2, 2)) - np.array(fault.offset)) / fault.scale
    (x, y), (right, bottom) = np.rint(np.sort(corners, axis=0)).astype(int).tolist()
    width, height = max(1, right - x), max(1, bottom - y)
    if fault.swapped:
        return candidate.mask(Box(y, x, height, width), size[::-1]).T
    across, down = (1 if each > 0 else -1 for each in fault.scale)
    return candidate.mask(Box(x, y, width, height), size)[::down, ::across]


def _detail(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """What varies at the scale of nuclei. Tissue against glass would match in many wrong frames."""
    fine, coarse = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (_FINE_PX, _COARSE_PX))
    return np.asarray(fine - coarse, np.float32)


def _count_blobs(mask: NDArray[np.bool_]) -> int:
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2]
    return int((statistics[1:, cv2.CC_STAT_AREA] >= _LEAST_BLOB_PX).sum())

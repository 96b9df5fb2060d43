"""Judging all the candidates in one picture of tissue: each nucleus, and then each patch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Box
from qcnet.imaging.artefacts import CAUSES
from qcnet.imaging.stains import concentrations
from qcnet.nuclei.metrics import is_missed
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Estimates, Expected, Overlaps, Verdict, Verdicts
from qcnet.scorer.belief import CELL_PX, artefact_chances, patch_novelty
from qcnet.scorer.belief_tiles import View
from qcnet.scorer.evidence import Evidence
from qcnet.scorer.verdict_network import judge
from qcnet.scorer.weights import Arrays

MEASURES = 13
"""Of a candidate on a patch: its estimated PQ and Dice, and then what a head may weigh."""

TISSUE_COLUMNS = (
    *(f"artefact:{cause}" for cause in CAUSES),
    "novelty",
    "stain:haematoxylin",
    "stain:eosin",
)

_SPECK_PX = 12.0  # 3 µm², the least that counts as a nucleus
_ODDS = np.arange(256) / (255.001 - np.arange(256))
_OVER_HALF = (np.arange(256) - 128).clip(0).astype(np.uint8)
_TASTES = [
    np.rint(255 - 255 / (1 + (freer * _ODDS) ** 3)).astype(np.uint8) for freer in (1, 4, 1 / 4)
]
"""The belief's chances as they are, and if nuclei were outlined more freely or more strictly.

Cubing the odds, chosen on held-out patients, keeps the doubt around outlines from adding up.
"""


def patch_record(candidates: int) -> np.dtype[np.void]:
    """All that the scorer keeps of one patch."""
    return np.dtype(
        [("candidates", "f2", (candidates, MEASURES)), ("tissue", "f2", len(TISSUE_COLUMNS))]
    )


class JudgedPicture:
    """The nuclei that reach into a box, judged together.

    Args:
        view: Of exactly that box.
        believed: The belief's own nuclei there.
        mpp: Of the box's pixels, across and down.
    """

    def __init__(
        self,
        weights: Arrays,
        view: View,
        box: Box,
        believed: Nuclei,
        candidates: Sequence[Nuclei],
        mpp: Sequence[float],
    ):
        self._view, self._box, self._count = view, box, len(candidates)
        drawn = {each: each.footprints(box) for each in {believed, *candidates}}
        self._sources = [believed, *candidates]
        self._drawn = [drawn[each] for each in self._sources]
        self._pixel_um2 = mpp[0] * mpp[1]
        self._evidence = Evidence(view.belief.maps, self._drawn, self._pixel_um2)
        self._outputs = judge(weights, self._evidence.features)

    @property
    def features(self) -> NDArray[np.float32]:
        """The evidence behind each of `verdicts`."""
        return self._evidence.features[len(self._sources[0]) :]

    @cached_property
    def verdicts(self) -> Verdicts:
        """On the candidates' nuclei, one candidate's after another's."""
        evidence, outputs, believed = self._evidence, self._outputs, len(self._sources[0])
        centres = np.concatenate([each.centres for each in self._sources])
        areas = np.concatenate([each.areas for each in self._sources])
        first, second, pixels = (
            each[evidence.shared.first >= believed] for each in evidence.shared
        )
        drawn = evidence.footprints.areas
        iou = pixels / (drawn[first] + drawn[second] - pixels)
        share = pixels / np.minimum(drawn[first], drawn[second])
        places = evidence.expected
        return Verdicts(
            (evidence.source[believed:] - 1).astype(np.uint8),
            centres[believed:],
            (areas[believed:] * self._pixel_um2).astype(np.float32),
            outputs.chances[believed:],
            outputs.iou[believed:],
            Overlaps(
                *np.array([first, second], np.int32) - believed, *np.array([iou, share], np.float32)
            ),
            Expected(
                centres[places], outputs.counts[places], is_missed(evidence.covered[places, 1:], 1)
            ),
        )

    def patches(self, windows: Sequence[Box]) -> NDArray[np.void]:
        """A `patch_record` for each window in the box."""
        records = np.empty(len(windows), patch_record(self._count))
        corners = np.array([window.corners for window in windows], float).reshape(-1, 2, 2)
        maps = self._view.belief.maps
        in_maps = (corners - self._box[:2]) / self._box.size * (maps.shape[1], maps.shape[0])
        of_nuclei, of_pixels = self._nucleus_measures(corners), self._pixel_measures(in_maps)
        first = of_nuclei[..., :1], of_pixels[..., :1]
        records["candidates"] = np.concatenate([*first, of_nuclei[..., 1:], of_pixels[..., 1:]], -1)
        records["tissue"] = [self._tissue(each / CELL_PX) for each in in_maps]
        return records

    def _nucleus_measures(self, corners: NDArray[np.float64]) -> NDArray[np.float64]:
        """(windows, K, 7). A nucleus counts by the share of a square of its area that is inside."""
        verdicts, mean_side = self.verdicts, np.sqrt(30 / self._pixel_um2)
        sides = np.sqrt(verdicts.areas_um2 / self._pixel_um2)
        inside = _shares_inside(corners, verdicts.centres, sides, self._box)
        places = verdicts.expected
        true = (
            _shares_inside(corners, places.centres, np.array(mean_side), self._box) @ places.counts
        )
        measures = []
        for candidate in range(self._count):
            own = verdicts.candidate == candidate
            counts = inside[:, own] @ verdicts.chances[own].astype(float)
            iou = inside[:, own] @ (verdicts.confidence * verdicts.iou)[own].astype(float)
            found = counts.sum(axis=1)
            excess = np.log((found + 1) / (true + 1))
            faults = counts[:, Verdict.SPURIOUS :].T / (found + 1)
            measures.append(
                [Estimates(counts, iou, true).pq, 3 * excess, 3 * abs(excess), *6 * faults]
            )
        return np.transpose(measures, (2, 0, 1))

    def _pixel_measures(self, corners: NDArray[np.float64]) -> NDArray[np.float64]:
        """(windows, K, 6), for corners in the belief's pixels."""
        chance = np.asarray(cv2.extractChannel(self._view.belief.maps, 0), np.uint8)
        tastes = [cv2.LUT(chance, table) for table in _TASTES]
        believed = [_window_sums(each, corners) for each in tastes]
        nothing = np.exp(-_window_sums(cv2.LUT(chance, _OVER_HALF), corners) / _SPECK_PX * 2)
        measures = []
        for drawn in self._drawn[1:]:
            cover = cv2.resize(drawn.painted(), chance.shape[::-1], interpolation=cv2.INTER_AREA)
            area = _window_sums(cover, corners)
            shared = (
                _window_sums(cv2.multiply(cover, each, scale=1 / 255), corners) for each in tastes
            )
            plain, freer, stricter = (
                2 * s / (area + b + 1e-6) for s, b in zip(shared, believed, strict=True)
            )
            excess = np.log((area + _SPECK_PX) / (believed[0] + _SPECK_PX))
            gains = 20 * (freer - plain), 20 * (stricter - plain)
            dice = np.where(area > 0, plain, nothing)
            measures.append([dice, 2 * excess, 2 * abs(excess), *gains, 4 * (plain - 0.7)])
        return np.transpose(measures, (2, 0, 1)).clip(-6, 6)

    def _tissue(self, corners: NDArray[np.float64]) -> list[float]:
        """`TISSUE_COLUMNS`, for corners counted in cells."""
        belief = self._view.belief
        (left, top), (right, bottom) = corners
        down, across = (np.arange(side) for side in belief.glass.shape)
        down = (np.minimum(down + 1, bottom) - np.maximum(down, top)).clip(0)
        across = (np.minimum(across + 1, right) - np.maximum(across, left)).clip(0)
        cells = np.ix_(down > 0, across > 0)
        cover, glass = np.outer(down[down > 0], across[across > 0]), belief.glass[cells]
        tissue = (255.0 - glass) * cover
        stains = np.tensordot(tissue, self._stains[cells][..., :2], 2) / max(tissue.sum(), 1)
        chances = artefact_chances(belief.artefacts[cells], glass, cover)
        novelty = patch_novelty(belief.novelty[cells], glass, cover)
        return [*chances, novelty / (1 + novelty), *stains]

    @cached_property
    def _stains(self) -> NDArray[np.float32]:
        return concentrations(np.ascontiguousarray(self._view.colour))


def _shares_inside(
    corners: NDArray[np.float64],
    centres: NDArray[np.float64],
    sides: NDArray[np.floating],
    box: Box,
) -> NDArray[np.float64]:
    """(windows, N): of each square's part in the box, the share that is in each window."""
    shares = np.ones((len(corners), len(centres)))
    for axis, middles in enumerate(centres.T):
        low = np.maximum(middles - sides / 2, box[axis])
        high = np.minimum(middles + sides / 2, box.corners[2 + axis])
        bands, band = np.unique(corners[..., axis], axis=0, return_inverse=True)
        spans = np.minimum(high, bands[:, 1:]) - np.maximum(low, bands[:, :1])
        shares *= (spans.clip(0) / np.maximum(high - low, 1e-6))[band]
    return shares


def _window_sums(image: NDArray[Any], corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each window's sum of an image in which 255 counts as one."""
    edges = np.rint(corners).astype(int).clip(0, image.shape[::-1]).tolist()
    parts = (image[top:bottom, left:right] for (left, top), (right, bottom) in edges)
    return np.array([cv2.sumElems(part)[0] for part in parts]) / 255

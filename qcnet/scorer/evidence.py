"""What can be measured of each nucleus: against the belief, and against the other candidates.

All the nuclei of one picture are weighed together. The believed ones are source 0, and are measured
like any candidate's, so a candidate that copies the belief gets no credit for agreeing with it.
"""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.fusion import greedy
from qcnet.nuclei.metrics import MATCH_IOU, best_of, is_missed
from qcnet.scorer.belief import BELIEF_MPP, OFFSET_STEP_PX

FEATURES = 44

type Numbers = NDArray[np.floating]

_COPY_PQ = 0.72, 0.92
"""Sources count as independent if they agree less than the first, and as one above the second."""

_TYPICAL_PQ, _TRUST_SLOPE = 0.55, 6.0
"""A candidate that agrees this well with the belief has one vote, and e times more for 1/6 more."""

_PRIOR_NUCLEI = 4  # keeps a source's figures near the typical ones where it has few nuclei
_HINT = 0.05
_CONTEXT_CELL_PX = 16


class Evidence:
    """The believed nuclei and then each candidate's, all drawn in one picture.

    Args:
        maps: The belief's, showing the same picture at their own scale.
        pixel_um2: The area of one of the picture's pixels.

    Attributes:
        source: For each nucleus, 0 if it is believed, or else 1 more than its candidate.
        covered: (N, sources), the share of each nucleus that lies under each other source's.
    """

    def __init__(self, maps: NDArray[np.uint8], sources: Sequence[Footprints], pixel_um2: float):
        self._maps, self._sources, self._pixel_um2 = maps, sources, pixel_um2
        self.footprints = Footprints.joined(sources)
        self.source = np.repeat(np.arange(len(sources)), [each.count for each in sources])
        self.shared = self.footprints.shared()
        self._areas = np.maximum(self.footprints.areas, 1)
        first, second, pixels = self.shared
        # Each pair both ways round, and each believed nucleus with itself.
        believed = np.arange(sources[0].count)
        self._own, self._other = np.r_[first, second, believed], np.r_[second, first, believed]
        self._px = np.concatenate([pixels, pixels, self._areas[believed]], dtype=np.float64)
        self._iou = self._px / (self._areas[self._own] + self._areas[self._other] - self._px)
        cells = self._own, self.source[self._other]
        self._best, self.covered = np.zeros((2, len(self.source), len(sources)))
        np.maximum.at(self._best, cells, self._iou)
        np.add.at(self.covered, cells, self._px / self._areas[self._own])
        self.covered[np.arange(len(self.source)), self.source] = 1
        self.covered.clip(max=1, out=self.covered)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """(N, F), all that the verdict network sees."""
        columns = [*self._against_belief(), *self._of_source(), *self._against_others()]
        return np.column_stack(columns).astype(np.float32)

    @cached_property
    def expected(self) -> NDArray[np.bool_]:
        """One nucleus for each place that may hold a true one.

        Those are the believed, and any beyond them that the map or another candidate hints at.
        """
        seconded = (np.minimum(self._votes, 1)[self.source] * self.covered).sum(axis=1)
        beyond = is_missed(self.covered[:, 0], 1) & (self._looks[:, 0] + seconded > _HINT)
        return (self.source == 0) | greedy(self._looks[:, 0], beyond, *self.shared[:2])

    def _against_belief(self) -> list[Numbers]:
        count, areas, looks = len(self.source), self._areas, self._looks
        pairs = np.flatnonzero(self.source[self._other] == 0)
        held = np.bincount(self._own[pairs], self._px[pairs] / areas[self._other[pairs]], count)
        pairs = pairs[best_of(self._own[pairs], self._iou[pairs])]
        own, partner, px = self._own[pairs], self._other[pairs], self._px[pairs]
        of_partner = np.zeros((count, 6 + looks.shape[1]))
        of_partner[own] = np.column_stack(
            [
                px / areas[own],
                px / areas[partner],
                np.log(areas[own] / areas[partner]).clip(-2, 2),
                np.minimum(held[own] - px / areas[partner], 2),  # it holds others too
                self.covered[partner, self.source[own]] - px / areas[partner],  # it shares this one
                np.ones(len(own)),
                looks[partner],
            ]
        )
        iou = self._best[:, 0]
        return [iou, (iou - MATCH_IOU).clip(-0.1, 0.1), self.covered[:, 0], looks, of_partner]

    @cached_property
    def _looks(self) -> Numbers:
        """The believed nuclei are often the last candidate too, and are then measured once."""
        believed, *others = self._sources
        if not others or others[-1] is not believed:
            return self._measured(self.footprints)
        looks = self._measured(Footprints.joined(self._sources[:-1]))
        return np.vstack([looks, looks[: believed.count]])

    def _measured(self, drawn: Footprints) -> Numbers:
        """Each nucleus's size and shape, and the belief under it and around it."""
        maps, areas = self._maps, np.maximum(drawn.areas, 1)
        nucleus, depth, across, down = (np.asarray(each, np.uint8) for each in cv2.split(maps))
        doubt = cv2.multiply(nucleus, 255 - nucleus, scale=4 / 255)
        peaks = cv2.multiply(depth, depth, scale=1 / 255)
        planes = nucleus, depth, doubt, peaks, cv2.blur(nucleus, (7, 7))
        steps = np.abs(across.view(np.int8)) + np.abs(down.view(np.int8))
        ways = across ^ 128, down ^ 128, steps.view(np.uint8)
        under, way = np.split(
            drawn.means([np.asarray(each, np.uint8) for each in (*planes, *ways)]),
            [len(planes)],
            axis=1,
        )
        # The ways to the centre cancel out in a whole nucleus, and are short for a clump's size.
        radius = np.sqrt(areas * self._pixel_um2 / np.pi) / (OFFSET_STEP_PX * BELIEF_MPP)
        drift, length = np.hypot(*(way[:, :2].T - 128)) / radius, way[:, 2] / radius

        y, x = drawn.places[0].astype(float), drawn.places[1] + (drawn.lengths - 1) / 2
        centre_x, centre_y = (drawn.totals(axis * drawn.lengths) / areas for axis in (x, y))
        x, y = x - centre_x[drawn.owners], y - centre_y[drawn.owners]
        moments = x * x + drawn.lengths**2 / 12, y * y + 1 / 12, x * y
        xx, yy, xy = (drawn.totals(each * drawn.lengths) / areas for each in moments)
        ellipse = np.sqrt(np.maximum(xx * yy - xy**2, 1 / 144))
        elongation = np.log(np.maximum((xx + yy) / (2 * ellipse), 1))
        raggedness = np.log(4 * np.pi * ellipse / areas).clip(0, 1)

        cells = [max(1, side // _CONTEXT_CELL_PX) for side in nucleus.shape[::-1]]
        coarse = cv2.resize(cv2.merge([nucleus, doubt]), cells, interpolation=cv2.INTER_AREA)
        rows, columns = centre_y * cells[1] / drawn.size[1], centre_x * cells[0] / drawn.size[0]
        around = cv2.blur(np.float32(coarse), (5, 5))[rows.astype(int), columns.astype(int)] / 255
        size = np.log(areas * self._pixel_um2).clip(0, 7)
        shape = size, elongation.clip(0, 1.5), raggedness, drift.clip(0, 2), length.clip(0, 2)
        context = around[:, 0], around[:, 1] / (around[:, 0] + 0.02)
        return np.column_stack([under / 255, *shape, *context])

    @cached_property
    def _counts(self) -> Numbers:
        return np.bincount(self.source, minlength=self._best.shape[1]).astype(float)

    @cached_property
    def _matched(self) -> Numbers:
        """(sources, sources): the summed IoU of the matches between each two."""
        matches = self._best * (self._best > MATCH_IOU)
        sums = [np.bincount(self.source, column, len(self._counts)) for column in matches.T]
        return np.column_stack(sums)

    @cached_property
    def _agreement(self) -> Numbers:
        """The PQ of each source against each other."""
        counts = self._counts[:, None] + self._counts
        pq = (2 * self._matched + _TYPICAL_PQ * _PRIOR_NUCLEI) / (counts + _PRIOR_NUCLEI)
        return np.where(np.eye(len(pq)), 1, pq)

    @cached_property
    def _copying(self) -> Numbers:
        """How far each source is a copy of each other, from 0 to 1."""
        # Of the smaller set, since part of a copy is a copy too.
        alike = self._matched / np.maximum(np.minimum(self._counts[:, None], self._counts), 1)
        return np.maximum(np.interp(alike, _COPY_PQ, (0, 1)), np.eye(len(alike)))

    def _of_source(self) -> list[Numbers]:
        counts = self._counts + _PRIOR_NUCLEI
        precision = (self._matched[:, 0] + _TYPICAL_PQ * _PRIOR_NUCLEI) / counts
        return [self._copying[self.source, 0], np.minimum(precision, _COPY_PQ[0])[self.source]]

    @cached_property
    def _votes(self) -> Numbers:
        """Row s: each source's vote on source s. Copies share one, and the weak get little."""
        trust = np.exp(_TRUST_SLOPE * (np.minimum(self._agreement[:, 0], 0.7) - _TYPICAL_PQ))
        return trust * (1 - self._copying[:, 0]) / self._copying.sum(axis=1) * (1 - self._copying)

    def _against_others(self) -> list[Numbers]:
        votes = self._votes
        total = votes.sum(axis=1)
        shares = votes / (total[:, None] + 0.3)
        own = shares[self.source]
        unshared = np.minimum(votes * self._copying.sum(axis=1), 1)  # of each with all its copies
        opinions = self._best, self._best > MATCH_IOU, self._best > 0.7, self.covered
        of_source = np.log1p(total), shares.sum(axis=1), (shares * self._agreement).sum(axis=1)
        return [
            *((own * each).sum(axis=1) for each in opinions),
            (unshared[self.source] * self._best).max(axis=1),
            *(each[self.source] for each in of_source),
            (shares @ self._agreement[0])[self.source],
        ]

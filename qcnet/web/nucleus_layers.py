"""The nuclei that the viewer draws: by candidate, by verdict or by type of cell."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import QcnetError, require
from qcnet.core.geometry import Box
from qcnet.core.records import MAX_CLASSES
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import JudgedSlide, Verdict
from qcnet.prediction.cell_types import UNTYPED, renamed
from qcnet.prediction.decisions import decide
from qcnet.prediction.selection import select
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Flags
from qcnet.web.labelling import Labelling
from qcnet.web.learning import Learning
from qcnet.web.pictures import Groups, crosses, rings
from qcnet.web.questions import Json

type Colouring = Literal["candidate", "verdict", "type"]

_NEAR_PX = 256
"""No nucleus reaches further than this from its centre."""


class _Judged(NamedTuple):
    """A slide's verdicts and merged result, at some state of the model and the answers."""

    key: object
    slide: JudgedSlide
    kept: Flags
    nuclei: Callable[[int], Nuclei]


class NucleusLayers:
    """Keeps the verdicts on the slide that was last looked at. Threads may share it.

    Attributes:
        types: The types of cell that have been drawn, in the order of their groups.
    """

    def __init__(self, labelling: Labelling, learning: Learning):
        self._labelling, self._learning = labelling, learning
        self.types = [UNTYPED]
        self._lock = threading.RLock()
        self._last: _Judged | None = None

    def groups(self, slide: TiledSlide, box: Box, by: Colouring, source: int | None) -> Groups:
        """The outlines in a box, a group for each colour.

        Args:
            source: The candidate whose verdicts or types to show. By default, the merged result.
        """
        candidates = slide.sources.open().candidates
        require((source or 0) < len(candidates), f"There are only {len(candidates)} candidates.")
        if by == "candidate":
            return [rings(each.nuclei(box).outlines) for each in candidates]
        if by == "type" and source is not None:
            nuclei = candidates[source].nuclei(box)
            return self._by_type(nuclei, np.full(len(nuclei), source))
        judged = self._judged(slide)
        verdicts, (rows, nuclei) = judged.slide.verdicts, _within(judged, box)
        own = judged.kept[rows] if source is None else verdicts.candidate[rows] == source
        rows, nuclei = rows[own], nuclei[own]
        if by == "type":
            return self._by_type(nuclei, verdicts.candidate[rows])
        likely = np.where(verdicts.confidence[rows] >= 0.5, Verdict.RIGHT, verdicts.fault[rows])
        places = verdicts.expected
        near = np.flatnonzero(_inside(places.centres, box) & (places.counts > 0.5))
        missed = places.missed_by[near]
        marks = places.centres[near[missed.all(axis=1) if source is None else missed[:, source]]]
        return [
            *(rings(nuclei.outlines[likely == each]) for each in Verdict),
            crosses(marks, slide),
        ]

    def details(self, slide: TiledSlide, x: float, y: float) -> list[Json]:
        """All that is known of each candidate's nucleus at a point."""
        point, model = Box(int(x), int(y), 1, 1), self._labelling.loop.model
        if not (model and model.judges_nuclei and slide.id in self._learning.scored):
            found = enumerate(each.nuclei(point) for each in slide.sources.open().candidates)
            return [
                self._describe(slide, nuclei, at, candidate)
                for candidate, nuclei in found
                for at in np.flatnonzero(shapely.intersects_xy(nuclei.outlines, x, y)).tolist()
            ]
        judged = self._judged(slide)
        verdicts, (rows, nuclei) = judged.slide.verdicts, _within(judged, point.grown(_NEAR_PX))
        return [
            self._describe(slide, nuclei, at, int(verdicts.candidate[rows[at]]))
            | {
                "confidence": float(verdicts.confidence[rows[at]]),
                "fault": int(verdicts.chances[rows[at], 1:].argmax()) + 1,
                "kept": bool(judged.kept[rows[at]]),
            }
            for at in np.flatnonzero(shapely.intersects_xy(nuclei.outlines, x, y)).tolist()
        ]

    def _describe(self, slide: TiledSlide, nuclei: Nuclei, at: int, candidate: int) -> Json:
        one = self._renamed(nuclei[at : at + 1], candidate)
        numbers = {name: float(column[0]) for name, column in one.measurements.items()}
        return {
            "candidate": candidate,
            "id": one.ids[0],
            "type": one.types[0],
            "area": one.areas[0] * slide.mpp[0] * slide.mpp[1],
            "measurements": {name: each for name, each in numbers.items() if np.isfinite(each)},
            "confidence": None,
        }

    def _renamed(self, nuclei: Nuclei, candidate: int) -> Nuclei:
        name = self._labelling.loop.study.classes[candidate]
        return renamed(nuclei, self._learning.policy.cell_types.get(name, {}))

    def _by_type(self, nuclei: Nuclei, candidates: NDArray[np.integer]) -> Groups:
        nuclei = Nuclei.joined(
            [self._renamed(nuclei[candidates == k], k) for k in set(candidates.tolist())]
        )
        with self._lock:
            new = sorted(set(nuclei.types.tolist()) - {"", *self.types})
            self.types = types = [*self.types, *new][:MAX_CLASSES]
        groups = [nuclei.types == name for name in types[1:]]
        untyped = ~np.any([np.zeros(len(nuclei), bool), *groups], axis=0)
        return [rings(nuclei.outlines[group]) for group in (untyped, *groups)]

    def _judged(self, slide: TiledSlide) -> _Judged:
        scored, loop = self._learning.scored.get(slide.id), self._labelling.loop
        with self._lock:
            key = (
                scored and id(scored.decisions),
                self._learning.publications,
                self._labelling.answered,
            )
            if self._last and self._last.key == key:
                return self._last
            judged = scored and scored.model.for_slide(slide).judged(slide)
            if scored is None or judged is None:
                raise QcnetError(f"No model has judged the nuclei of {slide.id} yet.")
            rows, found = loop.study.rows(slide.id), loop.data.standing()
            own = found[np.isin(found.rows, rows)]
            allowed = np.ones((len(rows), len(loop.study.classes)), bool)
            allowed[own.rows - rows[0]] = own.allowed
            policy = self._learning.policy
            decisions = decide(
                loop.study.task, scored.scores, found.codes[rows], allowed, policy.exclude_unusable
            )
            if policy.choose_per == "slide":
                decisions = decisions.unanimous(slide.tissue)
            nuclei = lru_cache(16)(lambda block: judged.blocks[block].nuclei())
            self._last = _Judged(key, judged, select(judged.verdicts, decisions, policy), nuclei)
            return self._last


def _within(judged: _Judged, box: Box) -> tuple[NDArray[np.intp], Nuclei]:
    """The rows and the nuclei whose centres lie in a box."""
    rows, parts = [np.empty(0, np.intp)], []
    for number, block in enumerate(judged.slide.blocks):
        if block.box.intersection(box):
            inside = np.flatnonzero(_inside(judged.slide.verdicts.centres[block.rows], box))
            rows.append(inside + block.rows.start)
            parts.append(judged.nuclei(number)[inside])
    return np.concatenate(rows), Nuclei.joined(parts)


def _inside(points: NDArray[np.float64], box: Box) -> Flags:
    x, y = points.T
    return (x >= box.x) & (x < box.right) & (y >= box.y) & (y < box.bottom)

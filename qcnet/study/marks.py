"""Questions and answers about one nucleus, or about the nuclei that one small field lacks."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import Box
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.study.labels import FIELD, NUCLEUS, Frame, LabelStore, Said
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

FIELD_UM = 32
"""The longest side of a field."""
MAX_CLICKS = 200

type Point = tuple[float, float]

_SAME_PX, _SAME_AREA = 0.3, 0.03


class Fields:
    """A slide's patches, each cut into equal fields. They are numbered patch by patch."""

    def __init__(self, slide: TiledSlide):
        self._slide, grid = slide, slide.grid
        self._patch = np.array([grid.patch_width, grid.patch_height])
        longest = np.maximum(FIELD_UM // np.array(slide.mpp), 1).astype(int)
        self._across = -(-self._patch // longest)
        self._side = -(-self._patch // self._across)
        self.per_patch = int(self._across.prod())

    @property
    def real(self) -> NDArray[np.bool_]:
        """Which of them lie on the slide, as not all do in the patches at its edge."""
        corners = self._slide.corners[:, None] + self._offsets(np.arange(self.per_patch))
        grid = self._slide.grid
        return (corners < (grid.width, grid.height)).all(axis=2).ravel()

    def box(self, number: int) -> Box:
        patch, within = divmod(number, self.per_patch)
        corner = self._slide.corners[patch]
        box = Box(*(corner + self._offsets(within)).tolist(), *self._side.tolist())
        return box.intersection(self._slide.grid.box(*corner.tolist())) or box

    def sums(self, points: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of values at level-0 points, for each field."""
        patch = self._slide.indices(points)
        column, row = (points[patch >= 0].astype(int) % self._patch // self._side).T
        numbers = patch[patch >= 0] * self.per_patch + row * self._across[0] + column
        sums = np.bincount(numbers, values[patch >= 0], len(self._slide) * self.per_patch)
        return sums.astype(float)

    def _offsets(self, within: int | NDArray[np.intp]) -> NDArray[np.intp]:
        row, column = np.divmod(within, self._across[0])
        return np.stack([column, row], axis=-1) * self._side


@dataclass(frozen=True)
class Nucleus:
    """One candidate's nucleus, by what would change if it did.

    Attributes:
        x, y: Its centre, as in `Nuclei.centres`.
    """

    candidate: str
    x: float
    y: float
    area_um2: float

    @classmethod
    def at(cls, verdicts: Verdicts, row: int, candidates: tuple[str, ...]) -> Self:
        x, y, area = np.round([*verdicts.centres[row], verdicts.areas_um2[row]], 3).tolist()
        return cls(candidates[verdicts.candidate[row]], x, y, area)

    @property
    def centre(self) -> Point:
        return self.x, self.y

    def row(self, verdicts: Verdicts, candidates: tuple[str, ...]) -> int | None:
        """Its row among a slide's verdicts, unless it has changed. Its column may be renamed."""
        near = np.flatnonzero(np.abs(verdicts.centres[:, 0] - self.x) <= _SAME_PX)
        near = near[np.abs(verdicts.centres[near, 1] - self.y) <= _SAME_PX]
        near = near[np.abs(verdicts.areas_um2[near] - self.area_um2) <= _SAME_AREA * self.area_um2]
        own = (row for row in near if candidates[verdicts.candidate[row]] == self.candidate)
        return next(map(int, own), int(near[0]) if len(near) else None)


@dataclass(frozen=True)
class Probe:
    """A question about a nucleus, or about a field.

    Of a nucleus: what is its `Verdict`? Of a field: which nuclei have no right outline?

    Attributes:
        box: The field, or a square around the nucleus.
        nuclei: The nucleus, or the result's nuclei in and around the field.
        expected: How many right nuclei the model thought it had put into the result here.
        kept: Of a nucleus, that it was in the result.
        draw, frame: If it is an audit question, its chance at that draw and among which slides.
        of_result: It was drawn to measure the result alone, so from none of the nuclei left out.
    """

    kind: str
    slide: str
    box: Box
    nuclei: tuple[Nucleus, ...]
    expected: float = 0
    kept: bool = False
    draw: float | None = None
    frame: Frame | None = None
    of_result: bool = False

    @property
    def audit(self) -> bool:
        return self.draw is not None

    @property
    def key(self) -> object:
        """The same for two questions about one thing."""
        return self.slide, self.nuclei[0] if self.kind == NUCLEUS else self.box


@dataclass(frozen=True)
class Mark:
    """An answer to a `Probe`.

    Attributes:
        verdict: On a nucleus.
        clicks: In a field, a level-0 point on each nucleus that has no right outline.
    """

    probe: Probe
    verdict: Verdict | None = None
    clicks: tuple[Point, ...] = ()

    @property
    def cost(self) -> int:
        """In key presses and clicks."""
        return 1 + len(self.clicks)

    @classmethod
    def of(cls, said: Said, slide: str) -> Self:
        detail = json.loads(said.detail or "")
        nuclei = tuple(Nucleus(str(name), *map(float, rest)) for name, *rest in detail["nuclei"])
        about = said.kind, slide, Box(*map(int, detail["box"])), nuclei
        drawn = said.draw, said.frame, bool(detail.get("of_result"))
        probe = Probe(*about, float(detail["expected"]), bool(detail["kept"]), *drawn)
        if said.kind == FIELD:
            return cls(probe, clicks=tuple((float(x), float(y)) for x, y in detail["clicks"]))
        (_,) = nuclei
        return cls(probe, Verdict[said.label.upper()])

    def said(self, study: Study) -> Said:
        probe, box = self.probe, self.probe.box
        require(probe.slide in study.grids, f"Slide {probe.slide} is not in this study.")
        require(
            (self.verdict is None) == (probe.kind == FIELD),
            "A nucleus takes a verdict, and a field takes clicks.",
        )
        require(len(self.clicks) <= MAX_CLICKS, f"A field takes at most {MAX_CLICKS} clicks.")
        require(
            all(box.x <= x < box.right and box.y <= y < box.bottom for x, y in self.clicks),
            "A click is outside the field. Click only nuclei whose centres are inside it.",
        )
        detail: dict[str, object] = {
            "box": list(map(int, box)),
            "nuclei": [list(vars(each).values()) for each in probe.nuclei],
            "expected": round(float(probe.expected), 4),
            "kept": bool(probe.kept),
            "of_result": bool(probe.of_result),
        }
        if self.verdict is None:
            x, y, label = box.x, box.y, f"{len(self.clicks)} missed"
            detail["clicks"] = [[float(x), float(y)] for x, y in self.clicks]
        else:
            (nucleus,), label = probe.nuclei, Verdict(self.verdict).name.lower()
            x, y, detail["candidate"] = int(nucleus.x), int(nucleus.y), nucleus.candidate
        view = study.matcher.view(study.slide(probe.slide))
        drawn = probe.audit, probe.draw, probe.frame
        return Said(view, x, y, label, *drawn, probe.kind, json.dumps(detail, allow_nan=False))


def marks(study: Study, store: LabelStore | None = None) -> list[Mark]:
    """The latest answer about each nucleus and field of these slides, oldest first.

    Those whose `probe.audit` is true must not be learnt from, nor change the result.
    """
    latest: dict[object, Mark] = {}
    for answer in (store or study.labels).history((NUCLEUS, FIELD)):
        if not answer.undone and (slide := study.matcher.slide(answer.said.view)):
            mark = Mark.of(answer.said, slide.id)
            first = latest.get(mark.probe.key, mark).probe
            # A correction keeps its place in the audit.
            drawn = first.audit and first.nuclei == mark.probe.nuclei
            latest[first.key] = Mark(first, mark.verdict, mark.clicks) if drawn else mark
    return list(latest.values())

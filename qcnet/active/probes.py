"""Choosing the questions about single nuclei and small fields, for the audit and to learn from."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import compress, islice

import numpy as np
from numpy.typing import NDArray

from qcnet.active.accuracy import SHARED_WORTH, Accuracy, Evidence, SlideResult, originals
from qcnet.active.estimation import Floats, deviation
from qcnet.active.loop import Loop
from qcnet.active.settings import Aim
from qcnet.active.teaching import FIELD_SHARE, SHORTLIST, most_informative, teaching_stakes
from qcnet.core.errors import EmptyPoolError, require
from qcnet.core.files import digest
from qcnet.core.geometry import Box
from qcnet.core.progress import track
from qcnet.core.records import ARTEFACT
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.verdicts import JudgedSlide, Verdicts
from qcnet.study.labels import FIELD, NUCLEUS
from qcnet.study.marks import FIELD_UM, Fields, Mark, Nucleus, Probe, marks
from qcnet.study.sampling import population
from qcnet.study.slide import TiledSlide
from qcnet.study.splits import manifest_split

type Flags = NDArray[np.bool_]

_FIELD_WEIGHT = 0.7
"""A missed nucleus costs F1 / (2 - F1) of a wrong one, or about 0.55. This is a quarter more, as
clicks vary by that much more than the model expects on TNBC and NuInsSeg."""
_LEFT_OUT = 2
"""To measure the candidates, at most so many nuclei that the result leaves out to one it keeps."""
_GOLDEN = (5**0.5 - 1) / 2
"""Any run of its multiples is spread evenly from 0 to 1, less their whole parts."""
_MARGIN_UM = 12
"""A nucleus centred this far outside a field may still be the outline of one inside it."""
_PATCHES_JUDGED_AT_ONCE = 2000
"""In a larger cohort a slide is drawn by its area, so that only those drawn need be judged."""
_PATCHES_HELD = 50_000
"""Their verdicts stay in memory."""
_TRIES = 8


class Prober:
    """Asks about the nuclei that a loop's present model has judged."""

    def __init__(self, loop: Loop):
        model = loop.model
        require(
            model and model.judges_nuclei,
            "This model does not judge single nuclei. Use the scorer, or ask about patches.",
        )
        assert model is not None
        self._loop, self._model = loop, model
        self._study, self._store = loop.study, loop.data.store
        self._slides = [each for each in loop.study.slides if len(each) and not each.entry.earlier]
        self._frame = frozenset[str]().union(*map(population, self._slides))
        self._small = len(loop.study) <= _PATCHES_JUDGED_AT_ONCE
        held = max(2, _PATCHES_HELD * len(self._slides) // len(loop.study))
        self._judged = lru_cache(held)(self._judge)
        self.result = lru_cache(held)(self._result)
        self._stakes = lru_cache(4 * held)(self._stakes_of)
        self._measured = lru_cache(held)(self._measured_of)
        self._evidence: dict[str, tuple[object, Evidence]] = {}

    def ask(
        self,
        count: int,
        exclude: Collection[object] = (),
        aim: Aim = "teach",
        kinds: Sequence[str] = (NUCLEUS, FIELD),
        rng: np.random.Generator | None = None,
    ) -> list[Probe]:
        """Up to `count` new questions, less those whose keys are excluded.

        Raises:
            EmptyPoolError: There are none.
        """
        # The audit may ask again what was asked to teach, or those would be missing from it.
        answered = [each.probe for each in marks(self._study, self._store)]
        answered = [each for each in answered if each.audit or aim == "teach"]
        taken = {*exclude, *(each.key for each in answered)}
        seed = [self._loop.data.seed, int(digest(sorted(self._frame)), 16)]
        # Each call carries on from the last, so that together they are spread as evenly as one.
        phase, *starts = (rng or np.random.default_rng(seed)).random(1 + len(kinds))
        share = self._field_share(aim) if len(kinds) > 1 else float(FIELD in kinds)
        turns = np.diff(np.floor(phase + share * (len(taken) + np.arange(count + 1))))
        plan = [FIELD if each else NUCLEUS for each in turns]

        def drawn(plan: list[str]) -> list[Probe]:
            found = {}
            for kind, start in zip(kinds, starts, strict=True):
                start += _GOLDEN * sum(each.kind == kind for each in answered)
                found[kind] = iter(self._new(kind, aim, plan.count(kind), taken, start))
            return list(islice((p for kind in plan for p in islice(found[kind], 1)), count))

        if len(asked := drawn(plan)) < count:  # one kind has run out, so the other makes it up
            asked = drawn([*plan, *count * [*kinds]])
        if not asked:
            raise EmptyPoolError("Nothing is left to ask about these nuclei.")
        return asked

    def submit(
        self, answers: Sequence[Mark], source: str = "person", who: str | None = None
    ) -> int:
        """Store answers as one action, which can be undone as one. Returns its id."""
        return self._store.append([each.said(self._study) for each in answers], source, who)

    def evidence(self, answers: Sequence[Mark]) -> list[Evidence]:
        """Each slide's, for the model's own merged nuclei wherever nobody has seen an artefact."""
        study, data = self._study, self._loop.data
        usable = self._readable & (data.labels() != study.answers.index(ARTEFACT))
        by_slide = defaultdict(list)
        for mark in answers:
            by_slide[mark.probe.slide].append(mark)
        for slide in track(self._slides, "Measuring"):
            own, inside = by_slide[slide.id], usable[study.rows(slide.id)].tobytes()
            if self._evidence.get(slide.id, [None])[0] != (own, inside):
                self._evidence[slide.id] = (
                    (own, inside),
                    self._measured(slide, inside).evidence(own),
                )
        return [self._evidence[slide.id][1] for slide in self._slides]

    def accuracy(self) -> Accuracy | None:
        """What the audit of nuclei and fields has measured, if it has begun."""
        if not (audited := [each for each in marks(self._study, self._store) if each.probe.audit]):
            return None
        return Accuracy.of(self.evidence(audited), self._study.classes, self._store)

    def _result(self, slide: TiledSlide) -> tuple[Verdicts, Flags]:
        """A slide's verdicts, and the nuclei that the model would keep."""
        verdicts = self._judged(slide).verdicts
        return verdicts, fuse(verdicts)

    def _measured_of(self, slide: TiledSlide, usable: bytes) -> SlideResult:
        return SlideResult(slide, *self.result(slide), np.frombuffer(usable, bool))

    def _judge(self, slide: TiledSlide) -> JudgedSlide:
        self._readable  # noqa: B018 (the encoder must have been run)
        judged = self._model.for_slide(slide).judged(slide)
        assert judged is not None
        return judged

    @cached_property
    def _readable(self) -> Flags:
        return self._study.table(self._model.encoder).ok

    @cached_property
    def _askable(self) -> Flags:
        simulation = self._loop.data.simulation
        return self._readable & (simulation.askable if simulation else ~manifest_split(self._study))

    def _field_share(self, aim: Aim) -> float:
        """Neyman's allocation: each kind by its part in F1's deviation, over its cost's root."""
        if aim == "teach":
            return FIELD_SHARE
        pilot = self._slides if self._small else self._slides[:: -(-len(self._slides) // 2)]
        fields, nuclei = (
            sum(self._stakes(slide, kind, "result").sum() for slide in pilot) + 1e-9
            for kind in (FIELD, NUCLEUS)
        )
        odds = np.clip(_FIELD_WEIGHT * fields / nuclei, 0.1, 1)
        odds *= 1 if aim == "result" else SHARED_WORTH
        return float(odds / (1 + odds))

    def _new(
        self, kind: str, aim: Aim, count: int, taken: set[object], start: float
    ) -> list[Probe]:
        if count and (kind, aim) == (NUCLEUS, "teach"):
            return self._most_informative(count, taken, start)
        found: dict[object, Probe] = {}
        for tries in range(_TRIES):
            if (steps := (count - len(found)) << tries) <= 0:
                break
            for probe in self._draw(kind, aim, (start + _GOLDEN * np.arange(steps)) % 1):
                if probe.key not in taken:
                    found.setdefault(probe.key, probe)
            start += _GOLDEN * steps
        return list(found.values())[:count]

    def _most_informative(self, count: int, taken: set[object], start: float) -> list[Probe]:
        """The nuclei that teach most, of a shortlist that is drawn by their stakes."""
        if not (sizes := self._sizes(NUCLEUS, "teach")).any():
            return []
        length = max(SHORTLIST, 4 * (count + len(taken)))
        points = (start + _GOLDEN * np.arange(length)) % 1
        numbers = _located(sizes, points if self._small else points[:count])[0]
        probes, contrasts = list[Probe](), []
        for number, times in zip(*np.unique(numbers, return_counts=True), strict=True):
            slide = self._slides[number]
            if (stakes := self._stakes(slide, NUCLEUS, "teach")).any():
                rows = np.unique(_located(stakes, points[: times * length // len(numbers)])[0])
                own = [self._probe(slide, NUCLEUS, row, "teach", 0) for row in rows.tolist()]
                new = np.array([each.key not in taken for each in own])
                probes += compress(own, new)
                contrasts.append(self._judged(slide).contrasts(rows[new]))
        if not probes:
            return []
        chances = np.array([each.expected for each in probes])
        return [probes[n] for n in most_informative(np.concatenate(contrasts), chances, count)]

    def _sizes(self, kind: str, aim: Aim) -> Floats:
        """For each slide, a number in proportion to its chance."""
        if self._small:
            return np.array([self._stakes(slide, kind, aim).sum() for slide in self._slides])
        rows = self._askable if aim == "teach" else self._readable
        return np.array([rows[self._study.rows(slide.id)].sum() for slide in self._slides])

    def _draw(self, kind: str, aim: Aim, points: Floats) -> list[Probe]:
        """What lies at these points, with all that is at stake laid from 0 to 1, slide by slide."""
        if not (sizes := self._sizes(kind, aim)).any():
            return []
        (numbers, within), found = _located(sizes, points), {}
        for number in np.unique(numbers):
            slide, own = self._slides[number], np.flatnonzero(numbers == number)
            if total := (stakes := self._stakes(slide, kind, aim)).sum():
                units, first = np.unique(_located(stakes, within[own])[0], return_index=True)
                for position, unit in zip(own[first], units, strict=True):
                    draw = float(sizes[number] / sizes.sum() * stakes[unit] / total)
                    found[position] = self._probe(slide, kind, int(unit), aim, draw)
        return [found[position] for position in sorted(found)]

    def _stakes_of(self, slide: TiledSlide, kind: str, aim: Aim) -> Floats:
        """For each of a slide's nuclei or fields, a number in proportion to its chance."""
        verdicts, kept = self.result(slide)
        own = (self._askable if aim == "teach" else self._readable)[self._study.rows(slide.id)]
        stakes = (teaching_stakes if aim == "teach" else _audit_stakes)(slide, verdicts, kept, kind)
        if kind == FIELD:
            fields = Fields(slide)
            return stakes * np.repeat(own, fields.per_patch) * fields.real
        stakes *= np.append(own, False)[slide.indices(verdicts.centres)]
        if aim == "teach":
            return stakes
        if aim == "result":
            return stakes * kept
        # One answer serves all that have the very same outline.
        stakes = np.bincount(originals(verdicts, kept), stakes, len(stakes)).astype(float)
        if stakes[kept].any() and (rest := stakes[~kept].sum()):
            stakes[~kept] *= min(1, _LEFT_OUT * stakes[kept].sum() / rest)
        return stakes

    def _probe(self, slide: TiledSlide, kind: str, unit: int, aim: Aim, draw: float) -> Probe:
        (verdicts, kept), names = self.result(slide), self._study.classes
        drawn = (None, None, False) if aim == "teach" else (draw, self._frame, aim == "result")
        if kind == NUCLEUS:
            nucleus, side = Nucleus.at(verdicts, unit, names), round(FIELD_UM / min(slide.mpp))
            box = Box(int(nucleus.x) - side // 2, int(nucleus.y) - side // 2, side, side)
            about = round(float(verdicts.confidence[unit]), 4), bool(kept[unit])
            return Probe(kind, slide.id, box, (nucleus,), *about, *drawn)
        box = Fields(slide).box(unit)
        around = box.grown(round(_MARGIN_UM / min(slide.mpp)))
        near = np.flatnonzero(kept & around.holds(verdicts.centres))
        nuclei = tuple(Nucleus.at(verdicts, row, names) for row in near.tolist())
        expected = round(
            float(verdicts.confidence[near[box.holds(verdicts.centres[near])]].sum()), 4
        )
        return Probe(kind, slide.id, box, nuclei, expected, False, *drawn)


def _located(sizes: Floats, points: Floats) -> tuple[NDArray[np.intp], Floats]:
    """With these lengths laid from 0 to 1, which one holds each point, and how far along it."""
    ends = np.cumsum(sizes)
    at = np.minimum(points * ends[-1], np.nextafter(ends[-1], 0))
    which = np.searchsorted(ends, at, "right")
    return which, (1 - (ends[which] - at) / sizes[which]).clip(0)


def _audit_stakes(slide: TiledSlide, verdicts: Verdicts, kept: Flags, kind: str) -> Floats:
    """The deviation of each answer, over the root of what it is expected to cost."""
    if kind == NUCLEUS:
        return deviation(verdicts.confidence)
    fields, places = Fields(slide), verdicts.expected
    centres, right = verdicts.centres[kept], verdicts.confidence[kept].astype(float)
    true = places.counts.astype(float)
    variance = fields.sums(centres, right * (1 - right)) + 0.3  # any field may hold a surprise
    variance += fields.sums(places.centres, np.abs(true * (1 - true)) + 0.1 * true)
    clicks = fields.sums(places.centres, true) - fields.sums(centres, right)
    return np.sqrt(variance / (1 + clicks.clip(0)))

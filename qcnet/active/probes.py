"""Choosing the questions about single nuclei and small fields, for the audit and to learn from."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from qcnet.active.accuracy import Accuracy, Evidence
from qcnet.active.loop import Loop
from qcnet.core.errors import EmptyPoolError, require
from qcnet.core.geometry import Box
from qcnet.core.progress import track
from qcnet.core.records import ARTEFACT
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.verdicts import Verdicts
from qcnet.study.labels import FIELD, NUCLEUS
from qcnet.study.marks import FIELD_UM, Fields, Mark, Nucleus, Probe, marks
from qcnet.study.sampling import population
from qcnet.study.slide import TiledSlide
from qcnet.study.splits import manifest_split

type Flags = NDArray[np.bool_]

_FIELD_SHARE = 0.3
"""Of the questions. A field costs a few clicks, and tells of about as many nuclei."""
_FLOOR = 0.1
"""Added to the model's doubt, so that what it is sure of is audited too."""
_MARGIN_UM = 12
"""A nucleus centred this far outside a field may still be the outline of one inside it."""
_PATCHES_JUDGED_AT_ONCE = 2000
"""In a larger cohort a slide is drawn by its area, so that only those drawn need be judged."""
_PATCHES_HELD = 50_000
"""Their verdicts stay in memory."""
_TRIES = 8


class Prober:
    """Asks about the nuclei that a loop's present model has judged.

    Args:
        others: The share of audited nuclei drawn from those that the result leaves out. They
            measure the candidates, and the rest the result.
    """

    def __init__(self, loop: Loop, others: float = 0.25):
        model = loop.model
        require(
            model and model.judges_nuclei,
            "This model does not judge single nuclei. Use the scorer, or ask about patches.",
        )
        require(0 < others < 1, f"others is {others}. It must lie between 0 and 1.")
        assert model is not None
        self._loop, self._model, self._others = loop, model, others
        self._study, self._store = loop.study, loop.data.store
        self._slides = [each for each in loop.study.slides if len(each) and not each.entry.earlier]
        self._frame = frozenset[str]().union(*map(population, self._slides))
        self._small = len(loop.study) <= _PATCHES_JUDGED_AT_ONCE
        held = max(2, _PATCHES_HELD * len(self._slides) // len(loop.study))
        self.result = lru_cache(held)(self._result)
        self._stakes = lru_cache(4 * held)(self._stakes_of)
        self._evidence: dict[str, tuple[object, Evidence]] = {}

    def ask(
        self,
        count: int,
        exclude: Collection[object] = (),
        audit_share: float | None = None,
        kinds: Sequence[str] = (NUCLEUS, FIELD),
        rng: np.random.Generator | None = None,
    ) -> list[Probe]:
        """Up to `count` new questions, less those whose keys are excluded.

        Raises:
            EmptyPoolError: There are none.
        """
        share = self._loop.audit_share if audit_share is None else audit_share
        seed = [self._loop.data.seed, self._store.revision(), len(exclude)]
        rng = rng or np.random.default_rng(seed)
        odds = np.array([_FIELD_SHARE if kind == FIELD else 1 - _FIELD_SHARE for kind in kinds])
        drawn = rng.choice(kinds, count, p=odds / odds.sum()).tolist()
        plan = list(zip(drawn, (rng.random(count) < share).tolist(), strict=True))
        answered = [each.probe for each in marks(self._study, self._store)]
        taken, found = set(exclude), {}
        for kind, audit in sorted(set(plan), key=lambda each: (not each[1], each[0])):
            # The audit may ask again what the strategy chose, or those would be missing from it.
            known = {each.key for each in answered if each.audit or not audit}
            probes = self._new(kind, audit, plan.count((kind, audit)), taken | known, rng)
            found[kind, audit] = iter(probes)
            taken |= {each.key for each in probes}
        if not (asked := [probe for each in plan for probe in islice(found[each], 1)]):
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
            own, inside = by_slide[slide.id], usable[study.rows(slide.id)]
            if self._evidence.get(slide.id, [None])[0] != (key := (own, inside.tobytes())):
                self._evidence[slide.id] = key, Evidence.of(slide, *self.result(slide), own, inside)
        return [self._evidence[slide.id][1] for slide in self._slides]

    def accuracy(self) -> Accuracy | None:
        """What the audit of nuclei and fields has measured, if it has begun."""
        if not (audited := [each for each in marks(self._study, self._store) if each.probe.audit]):
            return None
        return Accuracy.of(self.evidence(audited), self._study.classes, self._store)

    def _result(self, slide: TiledSlide) -> tuple[Verdicts, Flags]:
        """A slide's verdicts, and the nuclei that the model would keep."""
        self._readable  # noqa: B018 (the encoder must have been run)
        judged = self._model.for_slide(slide).judged(slide)
        assert judged is not None
        return judged.verdicts, fuse(judged.verdicts)

    @cached_property
    def _readable(self) -> Flags:
        return self._study.table(self._model.encoder).ok

    @cached_property
    def _askable(self) -> Flags:
        simulation = self._loop.data.simulation
        return self._readable & (simulation.askable if simulation else ~manifest_split(self._study))

    def _new(
        self, kind: str, audit: bool, count: int, taken: set[object], rng: np.random.Generator
    ) -> list[Probe]:
        found: dict[object, Probe] = {}
        for _ in range(_TRIES):
            drawn = list(self._draw(kind, audit, count - len(found), rng))
            for position in rng.permutation(len(drawn)):
                if (key := drawn[position].key) not in taken:
                    found.setdefault(key, drawn[position])
            if len(found) == count:
                break
        return list(found.values())

    def _draw(
        self, kind: str, audit: bool, count: int, rng: np.random.Generator
    ) -> Iterator[Probe]:
        """A slide and then a nucleus or field of it, each in proportion to what is at stake."""
        if self._small:
            sizes = np.array([self._stakes(slide, kind, audit).sum() for slide in self._slides])
        else:
            rows = self._readable if audit else self._askable
            sizes = np.array([rows[self._study.rows(slide.id)].sum() for slide in self._slides])
        if not sizes.any():
            return
        shares = sizes / sizes.sum()
        for slide, share, times in zip(
            self._slides, shares, rng.multinomial(count, shares), strict=True
        ):
            if times and (stakes := self._stakes(slide, kind, audit)).any():
                chances = stakes / stakes.sum()
                for unit in rng.choice(len(chances), times, p=chances).tolist():
                    yield self._probe(slide, kind, unit, share * chances[unit] if audit else None)

    def _stakes_of(self, slide: TiledSlide, kind: str, audit: bool) -> NDArray[np.float64]:
        """For the audit, the deviation of each answer; otherwise, how much it would settle."""
        verdicts, kept = self.result(slide)
        own = (self._readable if audit else self._askable)[self._study.rows(slide.id)]
        confidence = verdicts.confidence.astype(float)
        doubt = confidence * (1 - confidence)
        if kind == NUCLEUS:
            stakes = np.sqrt(doubt) + _FLOOR if audit else doubt**2
            stakes *= np.append(own, False)[slide.indices(verdicts.centres)]
            if stakes[kept].any() and (rest := stakes[~kept].sum()):
                others = self._others if audit else 0.5
                stakes[~kept] *= min(1, stakes[kept].sum() / rest * others / (1 - others))
            return stakes
        fields, places = Fields(slide), verdicts.expected
        count = places.counts.astype(float)
        unsure = fields.sums(verdicts.centres[kept], doubt[kept])
        unsure += fields.sums(places.centres, np.abs(count * (1 - count)) + _FLOOR * count)
        stakes = np.sqrt(unsure + _FLOOR) if audit else unsure**2
        return stakes * np.repeat(own, fields.per_patch) * fields.real

    def _probe(self, slide: TiledSlide, kind: str, unit: int, draw: float | None) -> Probe:
        (verdicts, kept), names = self.result(slide), self._study.classes
        drawn = (None, None) if draw is None else (float(draw), self._frame)
        if kind == NUCLEUS:
            nucleus, side = Nucleus.at(verdicts, unit, names), round(FIELD_UM / min(slide.mpp))
            box = Box(int(nucleus.x) - side // 2, int(nucleus.y) - side // 2, side, side)
            about = round(float(verdicts.confidence[unit]), 4), bool(kept[unit])
            return Probe(kind, slide.id, box, (nucleus,), *about, *drawn)
        box = Fields(slide).box(unit)

        def within(box: Box) -> Flags:
            centres = verdicts.centres
            return kept & ((centres >= box[:2]) & (centres < box.corners[2:])).all(axis=1)

        near = np.flatnonzero(within(box.grown(round(_MARGIN_UM / min(slide.mpp)))))
        nuclei = tuple(Nucleus.at(verdicts, row, names) for row in near.tolist())
        expected = round(float(verdicts.confidence[within(box)].sum()), 4)
        return Probe(kind, slide.id, box, nuclei, expected, False, *drawn)

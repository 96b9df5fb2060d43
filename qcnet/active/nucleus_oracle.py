"""The truth oracle for questions about one nucleus or field, and the true PQ of merged nuclei."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qcnet.active.probes import Prober
from qcnet.core.disk_cache import recall_array
from qcnet.core.files import digest
from qcnet.core.geometry import Box
from qcnet.learn.model import Model
from qcnet.nuclei.candidate import Candidate
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.metrics import Matching, Tally
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import JudgedSlide, Verdict
from qcnet.study.labels import NUCLEUS
from qcnet.study.marks import Mark, Nucleus, Probe
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

type Flags = NDArray[np.bool_]

_MARGIN_UM = 24
"""So much around a box is matched with it, so that its nuclei are seen whole."""
_SQUARE_PX = 1024
"""True verdicts are worked out and cached for a square of this side at a time."""


@dataclass(frozen=True)
class NucleusOracle:
    """Answers from the reference nuclei.

    Attributes:
        error_rate: The chance that an answer is wrong: a right nucleus is given a fault, or a
            faulty one is passed. In a field, each click is left out with this chance, and with it
            too a nucleus that is outlined rightly is clicked.
    """

    study: Study
    error_rate: float = 0

    def spend(self, prober: Prober, answers: int, rng: np.random.Generator) -> list[Mark]:
        """Answer questions that teach, until so many key presses and clicks have been made."""
        marks = []
        for probe in prober.ask(answers, rng=rng) if answers > 0 else ():
            marks.append(mark := self.mark(probe, rng))
            if (answers := answers - mark.cost) <= 0:
                break
        return marks

    def mark(self, probe: Probe, rng: np.random.Generator) -> Mark:
        slide = self.study.slide(probe.slide)
        candidates = dict(zip(self.study.classes, slide.sources.open().candidates, strict=True))
        if probe.kind == NUCLEUS:
            (nucleus,) = probe.nuclei
            x, y = (int(each) // _SQUARE_PX * _SQUARE_PX for each in nucleus.centre)
            box = Box(x, y, _SQUARE_PX, _SQUARE_PX)
            compute = partial(_verdicts, slide, candidates[nucleus.candidate], box)
            known = _recall(slide, compute, self.study.classes.index(nucleus.candidate), box)
            verdict = Verdict(int(known[_nearest(known[:, :2], nucleus)[0], 2]))
            if rng.random() < self.error_rate:
                verdict = Verdict(0 if verdict else int(rng.integers(1, len(Verdict))))
            return Mark(probe, verdict)
        around, names = _around(slide, probe.box), {each.candidate for each in probe.nuclei}
        truth = _reference(slide).nuclei(around)
        found = {name: candidates[name].nuclei(around) for name in names}
        shown = [
            (own := found[each.candidate])[_nearest(own.centres, each)] for each in probe.nuclei
        ]
        partners = Matching.within(Nuclei.joined(shown), truth, around).partners
        matched, inside = np.isin(np.arange(len(truth)), partners), probe.box.holds(truth.centres)
        clicked = inside & ~matched & (rng.random(len(truth)) >= self.error_rate)
        if rng.random() < self.error_rate and (inside & matched).any():
            clicked[rng.choice(np.flatnonzero(inside & matched))] = True
        return Mark(probe, clicks=tuple((x, y) for x, y in truth.centres[clicked].tolist()))


class TrueMatches:
    """How a slide's nuclei match the reference, which scores any merged set of them at once.

    Attributes:
        iou: Each one's with its match, or 0.
    """

    def __init__(self, slide: TiledSlide, judged: JudgedSlide):
        verdicts = judged.verdicts
        both = _recall(
            slide, partial(_matches, slide, judged), slide.grid, zlib.crc32(verdicts.centres.data)
        )
        self.iou, self._true = np.split(both, [len(verdicts)])
        self._patches = slide.indices(verdicts.centres)

    def tally(self, kept: Flags, patches: Flags) -> Tally:
        """Of the kept nuclei, and the true ones, that are centred in these of its patches."""
        iou = self.iou[kept & np.append(patches, False)[self._patches]]
        return Tally(len(iou), self._true[patches].sum(), int(np.count_nonzero(iou)), iou.sum())


def merged_pq(study: Study, model: Model, rows: Flags) -> float:
    """The true PQ of a model's merged nuclei on some patches, as a mean over slides."""
    scores = []
    for slide in study.slides:
        if (patches := rows[study.rows(slide.id)]).any():
            judged = model.for_slide(slide).judged(slide)
            assert judged is not None
            scores.append(TrueMatches(slide, judged).tally(fuse(judged.verdicts), patches).pq)
    return float(np.mean(scores))


def _recall(
    slide: TiledSlide, compute: Callable[[], NDArray[np.float64]], *key: object
) -> NDArray[np.float64]:
    sources = slide.sources
    name = digest(sources.key, sources.truth_key, *key)
    return recall_array(sources.cache / "true_matches" / f"{name}.npy", compute)


def _verdicts(slide: TiledSlide, candidate: Candidate, box: Box) -> NDArray[np.float64]:
    """(N, 3): the centre and true `Verdict` of each of a candidate's nuclei, in and near a box."""
    around = _around(slide, box)
    own, truth = candidate.nuclei(around), _reference(slide).nuclei(around)
    return np.column_stack([own.centres, Matching.within(own, truth, around).verdicts])


def _matches(slide: TiledSlide, judged: JudgedSlide) -> NDArray[np.float64]:
    """Each nucleus's IoU with its match, or 0, and then each patch's count of true nuclei."""
    verdicts = judged.verdicts
    iou, counts = np.zeros(len(verdicts)), np.zeros(len(slide) + 1)
    for block in judged.blocks:
        around, owners = _around(slide, block.box), verdicts.candidate[block.rows]
        truth, found = _reference(slide).nuclei(around), block.nuclei()
        for own in (owners == candidate for candidate in np.unique(owners)):
            iou[block.rows][own] = Matching.within(found[own], truth, around).iou
        np.add.at(counts, slide.indices(truth.centres[block.box.holds(truth.centres)]), 1)
    return np.append(iou, counts[:-1])


def _reference(slide: TiledSlide) -> Candidate:
    truth = slide.sources.open().truth
    assert truth is not None, "only slides with reference nuclei are asked about"
    return truth


def _around(slide: TiledSlide, box: Box) -> Box:
    return box.grown(round(_MARGIN_UM / min(slide.mpp)))


def _nearest(centres: NDArray[np.float64], nucleus: Nucleus) -> NDArray[np.intp]:
    return np.hypot(*(centres - (nucleus.x, nucleus.y)).T).argmin(keepdims=True)

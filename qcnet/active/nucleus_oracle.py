"""The truth oracle for questions about one nucleus or field, and the true PQ of merged nuclei."""

import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall_array
from qcnet.core.files import digest
from qcnet.core.geometry import Box
from qcnet.nuclei.candidate import Candidate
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

    def mark(self, probe: Probe, rng: np.random.Generator) -> Mark:
        slide = self.study.slide(probe.slide)
        around, reference = _around(slide, probe.box), _reference(slide)
        candidates = dict(zip(self.study.classes, slide.sources.open().candidates, strict=True))
        names = {each.candidate for each in probe.nuclei}
        truth, found = reference.nuclei(around), {n: candidates[n].nuclei(around) for n in names}
        if probe.kind == NUCLEUS:  # among its candidate's others, which tell a split from the rest
            own = found[probe.nuclei[0].candidate]
            verdicts = Matching.within(own, truth, around).verdicts
            verdict = Verdict(verdicts[_nearest(own, probe.nuclei[0])[0]])
            if rng.random() < self.error_rate:
                verdict = Verdict(0 if verdict else int(rng.integers(1, len(Verdict))))
            return Mark(probe, verdict)
        shown = [(own := found[each.candidate])[_nearest(own, each)] for each in probe.nuclei]
        partners = Matching.within(Nuclei.joined(shown), truth, around).partners
        matched, inside = np.isin(np.arange(len(truth)), partners), _inside(truth, probe.box)
        clicked = inside & ~matched & (rng.random(len(truth)) >= self.error_rate)
        if rng.random() < self.error_rate and (inside & matched).any():
            clicked[rng.choice(np.flatnonzero(inside & matched))] = True
        return Mark(probe, clicks=tuple((x, y) for x, y in truth.centres[clicked].tolist()))


class TrueMatches:
    """How a slide's nuclei match the reference, which scores any merged set of them at once."""

    def __init__(self, slide: TiledSlide, judged: JudgedSlide):
        verdicts, sources = judged.verdicts, slide.sources
        key = digest(sources.key, sources.truth_key, slide.grid, zlib.crc32(verdicts.centres.data))
        path = sources.cache / "true_matches" / f"{key}.npy"
        both = recall_array(path, partial(_matches, slide, judged))
        self._iou, self._true = np.split(both, [len(verdicts)])
        self._patches = slide.indices(verdicts.centres)

    def tally(self, kept: Flags, patches: Flags) -> Tally:
        """Of the kept nuclei, and the true ones, that are centred in these of its patches."""
        iou = self._iou[kept & np.append(patches, False)[self._patches]]
        return Tally(len(iou), self._true[patches].sum(), int(np.count_nonzero(iou)), iou.sum())


def _matches(slide: TiledSlide, judged: JudgedSlide) -> NDArray[np.float64]:
    """Each nucleus's IoU with its match, or 0, and then each patch's count of true nuclei."""
    verdicts = judged.verdicts
    iou, counts = np.zeros(len(verdicts)), np.zeros(len(slide) + 1)
    for block in judged.blocks:
        around, owners = _around(slide, block.box), verdicts.candidate[block.rows]
        truth, found = _reference(slide).nuclei(around), block.nuclei()
        for own in (owners == candidate for candidate in np.unique(owners)):
            iou[block.rows][own] = Matching.within(found[own], truth, around).iou
        np.add.at(counts, slide.indices(truth.centres[_inside(truth, block.box)]), 1)
    return np.append(iou, counts[:-1])


def _reference(slide: TiledSlide) -> Candidate:
    truth = slide.sources.open().truth
    assert truth is not None, "only slides with reference nuclei are asked about"
    return truth


def _around(slide: TiledSlide, box: Box) -> Box:
    return box.grown(round(_MARGIN_UM / min(slide.mpp)))


def _inside(nuclei: Nuclei, box: Box) -> Flags:
    return np.asarray(((nuclei.centres >= box[:2]) & (nuclei.centres < box.corners[2:])).all(1))


def _nearest(nuclei: Nuclei, nucleus: Nucleus) -> NDArray[np.intp]:
    return np.hypot(*(nuclei.centres - (nucleus.x, nucleus.y)).T).argmin(keepdims=True)

"""The audit of nuclei and fields, repeated on images with reference nuclei: coverage and width.

Each key press and each click is one answer. Plain sampling draws the result's nuclei with equal
chances and uses no model. The images must be small enough to be matched whole.
"""

import argparse
import tempfile
from collections import Counter

import numpy as np
from scipy.optimize import brentq

from qcnet.active.accuracy import RESULT, Accuracy
from qcnet.active.audit import share_interval
from qcnet.active.loop import Loop
from qcnet.active.probes import Prober
from qcnet.active.strategies import Random
from qcnet.core.geometry import Box
from qcnet.learn.learners import Scorer
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Verdict
from qcnet.study.marks import Mark
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study


class Reference:
    """Which true nucleus each of a slide's nuclei matches, if any."""

    def __init__(self, slide, judged, kept):
        whole = Box(0, 0, slide.grid.width, slide.grid.height)
        truth = slide.sources.open().truth.nuclei(whole)
        found = Nuclei.joined([block.nuclei() for block in judged.blocks])
        self.names, self.verdicts = tuple(slide.entry.candidates), judged.verdicts
        self.centres, self.partners = truth.centres, np.full(len(found), -1)
        sets = [self.verdicts.candidate == k for k in range(len(self.names))]
        for own in sets:
            self.partners[own] = Matching.within(found[own], truth, whole).partners
        true, counted = (slide.indices(each.centres) >= 0 for each in (truth, self.verdicts))
        self.counts = np.array([
            [(own & counted).sum(), (self.partners[own & counted] >= 0).sum(), true.sum()]
            for own in (kept, *sets)
        ])  # fmt: skip
        self.matched = np.isin(np.arange(len(truth)), self.partners[kept])

    def answer(self, probe):
        if probe.kind == "nucleus":
            right = self.partners[probe.nuclei[0].row(self.verdicts, self.names)] >= 0
            return Mark(probe, Verdict.RIGHT if right else Verdict.OUTLINE)
        inside = ((self.centres >= probe.box[:2]) & (self.centres < probe.box.corners[2:])).all(1)
        return Mark(probe, clicks=tuple(map(tuple, self.centres[inside & ~self.matched])))


def audited(prober, references, names, answers, kinds, seed):
    probes = prober.ask(answers, (), 1, kinds, np.random.default_rng(seed))
    marks, spent = [], 0
    for probe in probes:
        if spent < answers:
            marks.append(references[probe.slide].answer(probe))
            spent += marks[-1].cost
    frames = Counter((each.probe.kind, each.probe.frame) for each in marks)
    return Accuracy.weighed(prober.evidence(marks), names, frames)


def summary(intervals, truth):
    """Coverage, mean half-width and mean error, over the runs that gave a figure."""
    value, low, high = np.array([each for each in intervals if each]).reshape(-1, 3).T
    if not len(value):
        return 0, np.nan, np.nan
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / 2, value.mean() - truth


def main(options, folder):
    study = Study.open(options.manifest, folder, StudySettings(workers=options.workers))
    loop = Loop(Scorer(weights=options.weights).data(study, TrainerSettings()), Random())
    prober, names = Prober(loop), study.classes
    references = {}
    for slide in study.slides:
        kept = prober.result(slide)[1]
        references[slide.id] = Reference(slide, loop.model.for_slide(slide).judged(slide), kept)
    found, right, true = sum(each.counts for each in references.values()).T
    truths = np.array([right / found, right / true, 2 * right / (found + true)]).T

    def repeated(prober, kinds):
        seeds = range(options.runs)
        return [audited(prober, references, names, options.answers, kinds, s) for s in seeds]

    runs = repeated(prober, ("nucleus", "field"))
    nuclei, fields = np.mean([(each.nuclei, each.fields) for each in runs], axis=0)
    print(f"{options.answers} answers: {nuclei:.0f} nuclei, {fields:.0f} fields and their clicks")
    print(f"{'':<24}{'truth':>7}{'coverage':>10}{'±':>7}{'bias':>8}")
    for name, truth in zip((RESULT, *names), truths, strict=True):
        for k, figure in enumerate(("precision", "recall", "F1")):
            cover, half, bias = summary([each.sets[name][k] for each in runs], truth[k])
            title = f"{name or 'result'} {figure}"
            print(f"{title:<24}{truth[k]:>7.3f}{cover:>10.1%}{half:>7.3f}{bias:>+8.3f}", flush=True)

    print(f"\nThe result's precision from {options.answers} nuclei, against plain sampling")
    for others in (0.25, 0.01):
        runs, truth = repeated(Prober(loop, others), ("nucleus",)), truths[0, 0]
        cover, half, _ = summary([each.sets[RESULT].precision for each in runs], truth)
        plain = brentq(lambda n, p, h: np.ptp(share_interval(p, n)) / 2 - h, 2, 1e6, (truth, half))
        print(
            f"  {others:.0%} spent on other nuclei: ±{half:.3f}, coverage {cover:.1%}; plain "
            f"sampling needs {plain:.0f}, {plain / options.answers:.2f} times as many"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--answers", type=int, default=300)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--weights")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", help="A study's folder, to keep its cache between calls.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options, options.out or scratch)

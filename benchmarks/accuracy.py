"""The audit of nuclei and fields, repeated on images with reference nuclei: coverage and width.

Each key press and each click is one answer. Plain sampling draws the result's nuclei with equal
chances, uses no model and takes Wilson's interval.
The images must be small enough to be matched whole.
"""

import argparse
import tempfile

import numpy as np
from scipy.optimize import brentq

from qcnet.active.accuracy import RESULT, Accuracy
from qcnet.active.estimation import Interval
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
        inside = probe.box.holds(self.centres)
        return Mark(probe, clicks=tuple(map(tuple, self.centres[inside & ~self.matched])))


def audited(prober, references, names, answers, aim, kinds, seed):
    marks, spent = [], 0
    for probe in prober.ask(answers, (), aim, kinds, np.random.default_rng(seed)):
        if spent < answers:
            marks.append(references[probe.slide].answer(probe))
            spent += marks[-1].cost
    return Accuracy.weighed(prober.evidence(marks), names, [each.probe for each in marks])


def summary(intervals, truth):
    """Coverage, mean half-width and mean error, over the runs that gave a figure."""
    value, low, high = np.array([each for each in intervals if each]).reshape(-1, 3).T
    if not len(value):
        return 0, np.nan, np.nan
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / 2, value.mean() - truth


def main(options, folder):
    settings = StudySettings(patch_px=options.patch_px, workers=options.workers)
    study = Study.open(options.manifest, folder, settings)
    loop = Loop(Scorer(weights=options.weights).data(study, TrainerSettings()), Random())
    prober, names = Prober(loop), study.classes
    references = {}
    for slide in study.slides:
        kept = prober.result(slide)[1]
        references[slide.id] = Reference(slide, loop.model.for_slide(slide).judged(slide), kept)
    found, right, true = sum(each.counts for each in references.values()).T
    truths = np.array([right / found, right / true, 2 * right / (found + true)]).T

    def repeated(aim, *kinds):
        seeds = range(options.runs)
        return [audited(prober, references, names, options.answers, aim, kinds, s) for s in seeds]

    for aim, sets in (("result", [RESULT]), ("candidates", [RESULT, *names])):
        runs = repeated(aim, "nucleus", "field")
        nuclei, fields, answers = np.mean([(r.nuclei, r.fields, r.answers) for r in runs], axis=0)
        print(
            f"\nOf the {aim}: {answers:.0f} answers, to {nuclei:.0f} nuclei and {fields:.0f} fields"
        )
        print(f"{'':<24}{'truth':>7}{'coverage':>10}{'±':>8}{'bias':>8}")
        for name, truth in zip(sets, truths, strict=False):
            for k, figure in enumerate(("precision", "recall", "F1")):
                cover, half, bias = summary([each.sets[name][k] for each in runs], truth[k])
                title = f"{name or 'result'} {figure}"
                print(f"{title:<24}{truth[k]:>7.3f}{cover:>10.1%}{half:>8.4f}{bias:>+8.3f}")

    runs, truth = repeated("result", "nucleus"), truths[0, 0]
    cover, half, _ = summary([each.sets[RESULT].precision for each in runs], truth)
    plain = brentq(lambda n: Interval.of(truth, truth * (1 - truth) / n).half_width - half, 9, 1e6)
    print(
        f"\nThe result's precision from {options.answers} nuclei: ±{half:.4f}, coverage "
        f"{cover:.1%}. Plain sampling needs {plain:.0f}, {plain / options.answers:.2f}× as many."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--answers", type=int, default=300)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--patch_px", type=int)
    parser.add_argument("--weights")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", help="A study's folder, to keep its cache between calls.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options, options.out or scratch)

"""What answers about single nuclei and fields do for the merged PQ, on patches never asked about.

The split, questions, oracle and fit are those of `qcnet simulate --questions nuclei --protocol
same_slides`, without its files. A key press or a click is one answer. PQ is a mean over slides.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from qcnet.active.loop import Loop
from qcnet.active.nucleus_oracle import NucleusOracle, TrueMatches, merged_pq
from qcnet.active.probes import Prober
from qcnet.active.strategies import Random
from qcnet.core.parallel import parallel_map
from qcnet.experiments.arms import half_of_each_slide
from qcnet.learn.data import Simulation
from qcnet.learn.learners import Scorer
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nuclei.verdicts import Verdict
from qcnet.study.labels import NUCLEUS
from qcnet.study.marks import Mark, Nucleus, Probe
from qcnet.study.settings import StudySettings
from qcnet.study.standing import UNLABELLED
from qcnet.study.study import Study


def run(study, options, task):
    """The merged PQ before and after the answers."""
    error_rate, seed = task
    learner, oracle = Scorer(weights=options.weights), NucleusOracle(study, error_rate)
    test = half_of_each_slide(study, np.ones(len(study), bool), seed)
    with tempfile.TemporaryDirectory() as folder:
        simulation = Simulation(Path(folder), ~test, np.full(len(study), UNLABELLED), seed)
        loop = Loop(learner.data(study, TrainerSettings(), simulation), Random())
        before, spent = merged_pq(study, loop.model, test), 0
        for round in range(1, options.rounds + 1):
            prober, rng = Prober(loop), np.random.default_rng([seed, round, 2])
            marks = oracle.spend(prober, options.answers * round // options.rounds - spent, rng)
            prober.submit(marks, "oracle")
            spent += sum(each.cost for each in marks)
            loop.model = learner.fit(loop.data)
        return before, merged_pq(study, loop.model, test)


def ceiling(study, options, seed):
    """The gain if every nucleus of the other patches were answered, and rightly."""
    model, marks = Scorer(weights=options.weights).untrained(study), []
    test = half_of_each_slide(study, np.ones(len(study), bool), seed)
    for slide in study.slides:
        matches, verdicts = TrueMatches(slide, judged := model.judged(slide)), judged.verdicts
        asked = np.append(~test[study.rows(slide.id)], False)[slide.indices(verdicts.centres)]
        for row in np.flatnonzero(asked):
            probe = Probe(NUCLEUS, slide.id, None, (Nucleus.at(verdicts, row, study.classes),))
            marks.append(Mark(probe, Verdict.RIGHT if matches.iou[row] else Verdict.OUTLINE))
    taught = replace(model, nuclei=model.nuclei.fit(study, model.encoder.weights, marks))
    return len(marks), merged_pq(study, taught, test) - merged_pq(study, model, test)


def main(options, folder):
    settings = StudySettings(patch_px=options.patch_px, workers=options.workers)
    study = Study.open(options.manifest, folder, settings)
    study.table(Scorer(weights=options.weights).encoder(study))
    print(f"wrong | PQ with none | with {options.answers} answers | gain, 95% margin | worst seed")
    for error_rate in (0, 0.1):
        tasks = [(error_rate, seed) for seed in range(options.seeds)]
        runs = parallel_map(partial(run, study, options), tasks, "Answering", options.workers)
        before, after = np.transpose(list(runs))
        gains = after - before
        margin = stats.sem(gains) * stats.t.ppf(0.975, len(gains) - 1)
        print(
            f"{error_rate:5.0%} | {before.mean():.4f} | {after.mean():.4f} | "
            f"{gains.mean():+.4f} ± {margin:.4f} | {gains.min():+.4f}",
            flush=True,
        )
    count, gain = np.mean([ceiling(study, options, seed) for seed in (0, 1)], axis=0)
    print(f"With all {count:.0f} nuclei of the other half answered, the gain is {gain:+.4f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--patch_px", type=int, default=250)
    parser.add_argument("--answers", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--weights")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", help="A study's folder, to keep its cache between calls.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options, options.out or scratch)

"""How often the audit of patches covers the truth, through the loop and the store.

The slides arrive one by one, the easiest first. The strategy takes the patches that the model gets
wrong, and answering goes on until the pool is nearly spent. The model is fixed, so that its true
accuracy is known, and some patches have no acceptable candidate.
"""

import argparse
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import stats

from qcnet.active.loop import Loop
from qcnet.active.strategies import Uncertainty
from qcnet.learn.learners import Forest
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.slides.generated import generate_cohort
from qcnet.study.memory import remember
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

SLIDES = 8


class FixedLoop(Loop):
    """Its model always chooses the first candidate, and is less sure where that is wrong."""

    model = SimpleNamespace(card=SimpleNamespace(round=None))

    def probabilities(self, rows, model=None):
        first = np.where(self.truth[rows] == self.study.classes[0], 0.9, 0.6)
        return np.column_stack([first, 1 - first]).astype(np.float32)


def run(studies, truth, seed, spent):
    folder = studies[0].folder
    for name in ("labels.sqlite", "answered.txt"):
        (folder / name).unlink(missing_ok=True)
    remember(folder, audit_seed=seed)
    left = round(spent * len(truth))
    for study in studies:
        loop = FixedLoop(Forest().data(study, TrainerSettings()), Uncertainty(), 0.2)
        loop.truth, loop.data.seed = truth, seed
        count = left if study is studies[-1] else len(truth) // 20
        questions, left = loop.questions(count), left - count
        labels = {each.patch: truth[study.row(each.patch)] for each in questions}
        loop.submit(labels, audit=questions, defer=True)
    return loop.audit()


def main(runs, folder):
    manifest = generate_cohort(folder, SLIDES, (512, 384), workers=0)
    settings = StudySettings(patch_px=96, workers=0)
    whole = Study.open(manifest, folder / "study", settings)
    studies = [Study(whole.entries[:ready], whole.folder, settings) for ready in (1, 2, 4, SLIDES)]
    rng = np.random.default_rng(0)
    right = rng.random(len(whole)) < np.linspace(0.98, 0.6, SLIDES)[whole.slide_of]
    truth = np.where(right, whole.classes[0], rng.choice([whole.classes[1], "none"], len(whole)))
    print(f"{len(whole)} patches, true accuracy {right.mean():.1%}, {runs} runs")
    for spent in (0.3, 0.95):
        found = []
        for seed in range(runs):
            audit = run(studies, truth, seed, spent)
            hits = round(audit.accuracy * audit.count)
            wilson = stats.binomtest(hits, audit.count).proportion_ci(method="wilson")
            width = (audit.high - audit.low) / (wilson.high - wilson.low)
            found.append([audit.low <= right.mean() <= audit.high, width, audit.accuracy])
        covered, width, mean = np.mean(found, axis=0)
        print(
            f"  {spent:.0%} of the pool answered: coverage {covered:.1%}, mean {mean:.1%}, "
            f"{width:.2f} times Wilson's width",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().runs, Path(scratch))

"""Query strategies for the scorer, against random sampling and scikit-activeml's.

Each seed holds out a third of the patients. The rest are the pool, labelled ten at a time by the
truth oracle. Needs the `benchmarks` extra.
"""

import argparse
import tempfile
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats
from skactiveml.base import SkactivemlClassifier
from skactiveml.pool import Badge, CoreSet, TypiClust

from qcnet.active.oracles import truth_oracle
from qcnet.active.strategies import Informative, Random, Uncertainty, highest, uncertainty
from qcnet.core.progress import track
from qcnet.core.records import NONE, TIE, Patches
from qcnet.learn.learners import Scorer
from qcnet.nuclei.metrics import dice
from qcnet.scorer.head import Head
from qcnet.study.cache import Encoder
from qcnet.study.settings import StudySettings
from qcnet.study.splits import patient_split, patients
from qcnet.study.study import Study

BATCH, BUDGETS = 10, (0, 20, 50, 100)


class Disagreement(Encoder):
    name = "disagreement"

    def key(self, sources):
        return None

    def __call__(self, patches: Patches):
        return np.array([[[1 - dice(a, b) for a in each] for b in each] for each in patches.masks])


@dataclass
class Pool:
    """The unlabelled `rows` of a study, with what the rival strategies need besides."""

    model: object
    embeddings: np.ndarray
    disagreements: np.ndarray
    slide_of: np.ndarray
    rows: np.ndarray
    labelled: np.ndarray

    def __len__(self):
        return len(self.rows)

    @property
    def probabilities(self):
        return self.model.probabilities(self.embeddings[self.rows])

    def contrasts(self, positions):
        return self.model.contrasts(self.embeddings[self.rows[positions]])


def by_disagreement(pool, count, rng):
    second, first = np.argsort(pool.probabilities)[:, -2:].T
    weights = pool.disagreements[pool.rows, first, second]
    return highest(uncertainty(pool.probabilities) * weights, count, rng)


def one_to_a_slide(pool, count, rng):
    order = highest(uncertainty(pool.probabilities), len(pool), rng)
    slides = pool.slide_of[pool.rows[order]]
    earlier = np.tril(slides[:, None] == slides, -1).sum(axis=1)
    return order[np.argsort(earlier, kind="stable")[:count]]


def typical_first(pool, count, rng):
    select = Informative().select if len(pool.labelled) else from_skactiveml(TypiClust)
    return select(pool, count, rng)


class Fixed(SkactivemlClassifier):
    """Hands scikit-activeml the head's own probabilities."""

    def __init__(self, probabilities=None):
        super().__init__(classes=range(probabilities.shape[1]))
        self.probabilities = probabilities

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_proba(self, X):
        return self.probabilities


def from_skactiveml(strategy):
    def select(pool, count, rng):
        # The gap between the two leading candidates' embeddings is what the head is linear in.
        features = pool.model.contrasts(pool.embeddings[np.concatenate([pool.rows, pool.labelled])])
        labels = np.where(np.arange(len(features)) < len(pool), np.nan, 0)
        model = {"clf": Fixed(pool.probabilities), "fit_clf": False} if strategy is Badge else {}
        chooser = strategy(random_state=int(rng.integers(2**31)))
        return chooser.query(features.astype(float), labels, batch_size=count, **model)

    return select


STRATEGIES = {
    "random": Random().select,
    "uncertainty": Uncertainty().select,
    "informative": Informative().select,
    "informative, typical first": typical_first,
    "uncertainty × disagreement": by_disagreement,
    "uncertainty, capped by slide": one_to_a_slide,
    "BADGE": from_skactiveml(Badge),
    "core-set": from_skactiveml(CoreSet),
    "TypiClust": from_skactiveml(TypiClust),
}


def curve(select, seed, study, oracle, model, embeddings, disagreements):
    """Accuracy and merged Dice on the held-out patients at each budget."""
    test = patient_split(study, oracle.answers >= 0, seed, 3)
    patient = patients(study)
    rng, labelled, scores = np.random.default_rng(seed), np.array([], int), []
    tie, none = study.answers.index(TIE), study.answers.index(NONE)
    for labels in range(0, BUDGETS[-1] + 1, BATCH):
        model.head = Head.fit(
            embeddings[labelled], oracle.answers[labelled], patient[labelled], tie, none
        )
        if labels in BUDGETS:
            choices, right = model.probabilities(embeddings[test]).argmax(1), oracle.reference[test]
            merged = oracle.dice[test][np.arange(len(choices)), choices].mean()
            scores.append(((choices == right)[right != tie].mean(), merged))
        if labels < BUDGETS[-1]:
            rows = np.setdiff1d(np.flatnonzero(~test), labelled)
            pool = Pool(model, embeddings, disagreements, study.slide_of, rows, labelled)
            labelled = np.concatenate([labelled, rows[select(pool, BATCH, rng)]])
    return scores


def interval(values, digits):
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):.{digits}f} ± {margin:.{digits}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--patch_px", type=int, default=250)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--out", help="A study folder whose cache to keep.")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        settings = StudySettings(patch_px=args.patch_px)
        study = Study.open(args.manifest, args.out or scratch, settings)
        oracle, model, rows = truth_oracle(study), Scorer().untrained(study), np.arange(len(study))
        known = study.table(model.encoder)[rows], study.table(Disagreement())[rows]
    print("strategy | accuracy at", BUDGETS, "| Dice | Dice at 50 less random's at 100")
    baseline = None
    for name, select in STRATEGIES.items():
        seeds = track(range(args.seeds), name)
        runs = np.array([curve(select, seed, study, oracle, model, *known) for seed in seeds])
        baseline = runs if baseline is None else baseline
        accuracies = " ".join(f"{100 * value:.1f}" for value in runs[:, :-1, 0].mean(axis=0))
        dices = " ".join(f"{value:.4f}" for value in runs[..., 1].mean(axis=0))
        gain = interval(runs[:, -2, 1] - baseline[:, -1, 1], 4)
        print(f"{name:<29}| {accuracies} {interval(100 * runs[:, -1, 0], 1)} | {dices} | {gain}")


if __name__ == "__main__":
    main()

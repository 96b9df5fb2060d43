"""What answers do for the scorer, on the slides that were labelled and on unseen patients.

The truth oracle answers ten patches at a time. The splits, strategies and head are those of
`qcnet simulate`, without its files. `--rivals` adds scikit-activeml's strategies, from the
`benchmarks` extra.
"""

import argparse
import tempfile
import warnings
from functools import cached_property

import numpy as np
from scipy import stats

from qcnet.active.oracles import truth_oracle
from qcnet.active.strategies import Informative, Random, Uncertainty
from qcnet.core.progress import track
from qcnet.experiments.arms import half_of_each_slide
from qcnet.learn.learners import Scorer
from qcnet.scorer.head_fit import fit_head
from qcnet.study.settings import StudySettings
from qcnet.study.splits import patient_split
from qcnet.study.standing import Standing
from qcnet.study.study import Study

BATCH, SHOWN = 10, (0, 30, 60, 100)


class Pool:
    """Some rows of a study under one head."""

    def __init__(self, study, embeddings, head, rows, labelled=()):
        self.study, self.embeddings, self.head = study, embeddings, head
        self.rows, self.labelled, self.slides = rows, labelled, study.slide_of[rows]

    def __len__(self):
        return len(self.rows)

    def each_slide(self, method, rows):
        slides, order = (
            self.study.slide_of[rows],
            np.argsort(self.study.slide_of[rows], stable=True),
        )
        heads = {
            slide: self.head.for_slide(self.study.slides[slide]) for slide in np.unique(slides)
        }
        parts = [getattr(h, method)(self.embeddings[rows[slides == s]]) for s, h in heads.items()]
        return np.concatenate(parts)[order.argsort()]

    @cached_property
    def probabilities(self):
        return self.each_slide("probabilities", self.rows)

    def contrasts(self, positions):
        return self.each_slide("contrasts", self.rows[positions])


def rivals():
    from skactiveml.base import SkactivemlClassifier
    from skactiveml.pool import Badge, CoreSet, TypiClust

    class Fixed(SkactivemlClassifier):
        """Hands scikit-activeml the head's own probabilities."""

        def __init__(self, probabilities=None):
            super().__init__(classes=range(probabilities.shape[1]))
            self.probabilities = probabilities

        def fit(self, X, y, sample_weight=None):
            return self

        def predict_proba(self, X):
            return self.probabilities

    def adapted(strategy):
        def select(pool, count, rng):
            features = pool.each_slide("contrasts", np.append(pool.rows, pool.labelled))
            labels = np.where(np.arange(len(features)) < len(pool), np.nan, 0)
            own = {"clf": Fixed(pool.probabilities), "fit_clf": False} if strategy is Badge else {}
            chooser = strategy(random_state=int(rng.integers(2**31)))
            return chooser.query(features.astype(float), labels, batch_size=count, **own)

        return select

    return {each.__name__: adapted(each) for each in (Badge, CoreSet, TypiClust)}


def curve(study, oracle, embeddings, prior, select, seed, protocol, most):
    """Accuracy on the test patches, after each batch up to `most` answers."""
    rng, known = np.random.default_rng(seed), oracle.answers >= 0
    if protocol == "same_slides":
        test = half_of_each_slide(study, known, seed)
    else:
        test = patient_split(study, known, seed, 3) & known
    scored = np.flatnonzero(test & (oracle.reference < len(study.classes)))
    asked, accuracies = np.zeros(len(study), bool), []
    while True:
        answers = Standing.of(study, np.where(asked, oracle.answers, -1))
        head = fit_head(prior, study, embeddings.__getitem__, answers, strokes=False)
        choices = Pool(study, embeddings, head, scored).probabilities.argmax(axis=1)
        accuracies.append(100 * np.mean(choices == oracle.reference[scored]))
        if len(accuracies) > most // BATCH:
            return accuracies
        if len(rows := np.flatnonzero(known & ~test & ~asked)):
            pool = Pool(study, embeddings, head, rows, answers.rows)
            asked[rows[select(pool, min(BATCH, len(rows)), rng)]] = True


def interval(values):
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):.1f} ± {margin:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--patch_px", type=int, default=250)
    parser.add_argument("--metric", choices=["dice", "pq"], default="dice")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--target", type=float, default=96, help="Accuracy, in percent.")
    parser.add_argument("--rivals", action="store_true")
    parser.add_argument("--out", help="A study folder whose cache to keep.")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    strategies = {each.name: each.select for each in (Random(), Uncertainty(), Informative())}
    strategies |= rivals() if args.rivals else {}
    with tempfile.TemporaryDirectory() as scratch:
        settings = StudySettings(patch_px=args.patch_px, metric=args.metric)
        study = Study.open(args.manifest, args.out or scratch, settings)
        oracle, model = truth_oracle(study), Scorer().untrained(study)
        values = study.table(model.encoder)[np.arange(len(study))]
    given = study, oracle, model.encoder.embeddings(values, model.metric), model.head
    for protocol in ("same_slides", "held_out"):
        print(f"\n{protocol}: % right with {SHOWN} answers | gain | answers to {args.target:g}%")
        for name, select in strategies.items():
            most = 200 if (name, protocol) == ("random", "same_slides") else SHOWN[-1]
            seeds = track(range(args.seeds), name)
            runs = np.array([curve(*given, select, seed, protocol, most) for seed in seeds])
            shown = runs[:, np.array(SHOWN) // BATCH].T
            reached = BATCH * np.flatnonzero(runs.mean(axis=0) >= args.target)
            columns = *map(interval, shown), interval(shown[-1] - shown[0])
            needed = reached[0] if len(reached) else f"over {most}"
            print(f"{name:<12}", *columns, needed, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

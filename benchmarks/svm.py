"""An SVM round, search and calibration included, against GridSearchCV over the same grid.

The examples are as many as the paper's breast-cancer training set: patches at random places in
the manifest's images, labelled by the candidate with the higher Dice. A third of the patients are
held out to compare accuracy.
"""

import argparse
import tempfile
import time

import joblib
import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.timing import machine, report
from qcnet.active.oracles import TrueScores
from qcnet.classical.model import Features
from qcnet.classical.svm_fit import fit_svm, make_folds
from qcnet.core.geometry import Box
from qcnet.learn.learners import SVM
from qcnet.study.study import Study


def examples(slides, count, rng):
    features, targets, patients = [], [], []
    for patient, slide in enumerate(slides):
        corners = rng.integers(
            min(slide.grid.width, slide.grid.height) - 250, size=(-(-count // len(slides)), 2)
        )
        windows, opened = [Box(x, y, 250, 250) for x, y in corners.tolist()], slide.sources.open()
        features.append(Features().extract(opened, windows)[1])
        targets.append(TrueScores("dice").extract(opened, windows)[1].argmax(axis=1))
        patients.append(np.full(len(windows), patient))
    return [np.concatenate(each)[:count] for each in (features, targets, patients)]


def grid_search(learner, features, targets, patients):
    folds = make_folds(targets, patients, learner.folds, seed=0)
    grid = {"svc__C": learner.costs, "svc__gamma": learner.gammas}
    pipeline = make_pipeline(StandardScaler(), SVC())
    search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=-1, refit=False)
    pipeline.set_params(**search.fit(features, targets).best_params_)
    calibrated = CalibratedClassifierCV(pipeline, cv=folds, ensemble=False, n_jobs=-1)
    return calibrated.fit(features, targets).predict_proba


def qcnet(learner, *train):
    return fit_svm(*train, learner.costs, learner.gammas, workers=joblib.cpu_count()).probabilities


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--patches", type=int, default=5718)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        slides = Study.open(args.manifest, scratch).slides
        train = examples([each for n, each in enumerate(slides) if n % 3], args.patches, rng)
        test = examples(slides[::3], 1000, rng)
    seconds = {}
    for name, fit in {"GridSearchCV on all cores": grid_search, "qcnet": qcnet}.items():
        start = time.perf_counter()
        probabilities = fit(SVM(), *train)
        seconds[name] = time.perf_counter() - start
        accuracy = np.mean(probabilities(test[0]).argmax(axis=1) == test[1])
        print(f"{name}: {seconds[name]:.1f} s, accuracy {accuracy:.3f}")
    report(f"An SVM round on {machine()}", seconds, args.patches, "patches")


if __name__ == "__main__":
    main()

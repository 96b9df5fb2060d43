import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qcnet.active.nucleus_oracle import TrueMatches
from qcnet.active.oracles import truth_oracle
from qcnet.cli.main import main
from qcnet.experiments.simulate_report import labels_to_target
from qcnet.learn.learners import Scorer
from qcnet.nuclei.metrics import Matching
from qcnet.study.labels import LabelStore
from qcnet.study.marks import marks
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

FOREST = "{class_path: Forest, init_args: {trees: 10}}"
CNN = "{class_path: qcnet.learn.learners.CNN, init_args: {width: 0.03, batch_size: 8}}"
SMALL = "--patch_px 64 --workers 0 --seeds 1 --initial_labels 12 --labels_per_round 6"


def simulate(manifest, out, *options, status=0):
    assert main(["simulate", str(manifest), "--out", str(out), *SMALL.split(), *options]) == status
    return pd.read_csv(out / "results.csv") if (out / "results.csv").exists() else None


def asked(out, run, seed=0):
    return [
        each.patch
        for each in LabelStore(out / f"simulations/{run}/seed_{seed}/labels.sqlite").history()
    ]


def test_a_comparison_writes_its_tables_figures_and_logs(make_cohort, tmp_path):
    out = tmp_path / "out"
    options = [
        "--learners",
        f"[SVM, {FOREST}, {CNN}]",
        "--strategy",
        "Uncertainty",
        "--rounds",
        "1",
    ]
    options += ["--trainer.max_epochs", "2", "--trainer.check_val_every_n_epoch", "2"]
    results = simulate(make_cohort(tmp_path), out, *options)
    assert ",".join(results.columns).startswith(
        "learner,strategy,protocol,seed,round,labels,accuracy,majority,auc,dice,fit_seconds"
    )
    assert results["labels"].tolist() == [12, 18] * 6
    assert set(results["test_patches"]) == {24}
    assert (results.query("learner != 'cnn'")[["accuracy", "dice", "pq"]] == 1).all(axis=None)
    runs = [f"{a}-{b}-6" for a in ("svm", "rf", "cnn") for b in ("uncertainty", "random")]
    assert len({tuple(asked(out, run)[:12]) for run in runs}) == 1
    assert len({patch.slide for run in runs for patch in asked(out, run)}) == 4
    assert not LabelStore(out / "labels.sqlite").history()
    for table in ("table3_accuracy", "table4_seconds"):
        assert len(pd.read_csv(out / f"{table}.csv")) == 12
    assert pd.read_csv(out / "labels_to_target.csv")["labels"][0] == 12
    for figure in ("figure3_roc", "figure4_accuracy", "figure5_convergence"):
        assert np.array(Image.open(out / f"{figure}.png")).std() > 0
    events = EventAccumulator(str(out / "simulations/cnn-uncertainty-6/seed_0")).Reload()
    assert [event.step for event in events.Scalars("by_labels/accuracy")] == [12, 18]
    assert set(events.Tags()["images"]) == {"queried_patches", "roc"}
    epochs = EventAccumulator(str(out / "simulations/cnn-uncertainty-6/seed_0/round_001")).Reload()
    assert [len(epochs.Scalars(tag)) for tag in ("train_loss", "test_accuracy")] == [2, 1]
    assert epochs.Tags()["images"] == ["augmented_crops"]
    assert events.PluginTagToContent("hparams")


def test_under_the_papers_protocol_asked_patches_leave_the_test_set(make_cohort, tmp_path):
    options = [
        "--learner",
        FOREST,
        "--protocol",
        "paper",
        "--initial_labels",
        "null",
        "--rounds",
        "9",
    ]
    options += ["--strategy", "Random"]
    manifest = make_cohort(tmp_path, truth=[""] * 6, label=["thin", "fat"] * 3)
    results = simulate(manifest, tmp_path / "out", *options, "--labels_per_round", "10")
    random = results.query("strategy == 'random'")
    assert random["labels"].tolist() == [48, 58, 68, 72]
    assert random["test_patches"].tolist() == [24, 14, 4, 0]
    assert random["accuracy"].isna().tolist() == [False, False, False, True]


def test_on_the_same_slides_half_of_each_is_asked_and_the_other_half_scored(make_cohort, tmp_path):
    options = "--learner", FOREST, "--protocol", "same_slides", "--seeds", "2", "--rounds", "1"
    manifest = make_cohort(tmp_path, 2, patient="aa")
    results = simulate(
        manifest, tmp_path, *options, "--initial_labels", "8", "--strategy", "Random"
    )
    assert results["labels"].tolist() == [8, 12] * 2
    assert set(results["test_patches"]) == {12}
    first, second = (asked(tmp_path, "rf-random-6", seed) for seed in (0, 1))
    assert sorted(patch.slide for patch in first) == ["s0"] * 6 + ["s1"] * 6
    assert len({*first, *second}) == 24


def test_the_metric_decides_whether_area_or_nuclei_count(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 1)
    count, nuclei = cv2.connectedComponents(np.array(Image.open(tmp_path / "truth/s0.png")))
    halves = np.where(nuclei, 2 * nuclei + (np.arange(256) // 2 % 2), 0)  # interleaved stripes
    Image.fromarray(halves.astype(np.uint16)).save(tmp_path / "thin/s0.png")
    grown = cv2.dilate(nuclei.astype(np.uint16), np.ones((3, 3), np.uint8))
    Image.fromarray(grown).save(tmp_path / "fat/s0.png")
    dice, pq = (
        truth_oracle(Study.open(manifest, tmp_path / m, StudySettings(patch_px=64, metric=m)))
        for m in ("dice", "pq")
    )
    assert (set(dice.answers), set(pq.answers), list(dice.scores)) == ({0}, {1}, ["dice"])
    ious = (np.bincount(nuclei.ravel(), minlength=count) / np.bincount(grown.ravel()))[1:]
    assert pq.scores["pq"][:, 1].mean() == pytest.approx(ious.mean(), abs=0.01)


def test_more_rounds_carry_on_and_other_settings_start_afresh(make_cohort, tmp_path):
    manifest, options = make_cohort(tmp_path, 4), ["--learner", FOREST, "--strategy", "Random"]
    short = simulate(manifest, tmp_path / "a", *options, "--rounds", "1")
    longer = simulate(manifest, tmp_path / "a", *options, "--rounds", "2")
    assert longer.query("round < 2").reset_index(drop=True).equals(short)
    simulate(manifest, tmp_path / "b", *options, "--rounds", "2")
    assert asked(tmp_path / "a", "rf-random-6") == asked(tmp_path / "b", "rf-random-6")
    changed = simulate(
        manifest, tmp_path / "a", *options, "--rounds", "0", "--initial_labels", "20"
    )
    assert set(changed["labels"]) == {20}


def test_labels_needed_are_those_at_which_the_mean_reaches_the_target():
    rows = [(0, 0, 10, 0.95), (1, 0, 10, 0.7), (1, 1, 20, 0.8), (1, 2, 30, 0.88), (0, 1, 20, 0.96)]
    results = pd.DataFrame(rows, columns=["seed", "round", "labels", "accuracy"])
    results = results.assign(learner="svm", strategy="random", labels_per_round=10)
    assert labels_to_target(results, 0.9).iloc[0].tolist() == [0.9, 25, 1, 2]
    assert np.isnan(labels_to_target(results, 0.99)["labels"].iloc[0])


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"candidate:fat": ["truth/s0.png", "thin/s1.png"]}, [], "at most one class"),
        ({"truth": ["", ""]}, [], "needs answers to draw on"),
        ({"patient": "aa"}, [], "at least two patients"),
        ({"split": ["test", "test"]}, [], "pool or the test set empty"),
        ({}, ["--learner", "CNN", "--learner.mask", "wide"], "mask is 'wide'"),
    ],
)
def test_a_hopeless_simulation_stops_with_its_cause(
    make_cohort, tmp_path, capsys, columns, options, cause
):
    simulate(
        make_cohort(tmp_path, 2, **columns),
        tmp_path / "out",
        "--learner",
        FOREST,
        *options,
        status=2,
    )
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_questions_about_nuclei_spend_their_clicks_and_score_the_merged_set(make_cohort, tmp_path):
    options = ["--questions", "nuclei", "--protocol", "same_slides", "--initial_labels", "0"]
    manifest = make_cohort(tmp_path, 2)
    results = simulate(manifest, tmp_path, *options, "--rounds", "1", "--error_rate", "0.1")
    study = Study.open(manifest, tmp_path)
    answers = marks(
        study, LabelStore(tmp_path / "simulations/scorer-nuclei-6/seed_0/labels.sqlite")
    )
    assert results["labels"].tolist() == [0, sum(mark.cost for mark in answers)]
    assert results["labels"][1] - answers[-1].cost < 6 <= results["labels"][1]
    assert results["merged_pq"].between(0, 1, inclusive="right").all()
    again = simulate(manifest, tmp_path, *options, "--rounds", "1", "--error_rate", "0.1")
    assert again.equals(results)

    slide, model = study.slides[0], Scorer().untrained(study)
    matches = TrueMatches(slide, judged := model.judged(slide))
    truth, fat = (np.array(Image.open(tmp_path / name / "s0.png")) for name in ("truth", "fat"))
    expected = Matching.of_labels(*(cv2.connectedComponents(each)[1] for each in (fat, truth)))
    tally = matches.tally(judged.verdicts.candidate == 1, np.ones(len(slide), bool))
    assert tally.pq == pytest.approx(expected.tally().pq)

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qcnet.experiments.sampling_report import summarise
from qcnet.study.class_truth import class_truth
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

SMALL = "--config", "sampling", "--subsets", 3, "--learner", "TileForest", "--learner.trees", 9


@pytest.fixture(scope="module")
def done(qcnet, cohort):
    assert qcnet("sampling", cohort / "truth.csv", "--out", cohort / "sampled", *SMALL) == 0
    return cohort / "sampled"


def test_every_strategy_runs_on_every_subset_and_number_of_images(done):
    results = pd.read_csv(done / "results.csv")
    assert list(results.columns[:5]) == ["strategy", "images", "subset", "samples", "accuracy"]
    assert len(results.drop_duplicates(["strategy", "images", "subset"])) == 5 * 2 * 3
    assert (results["test_tiles"] == 40 * (4 - results["images"])).all()
    each = (results["samples"] / results["images"]).groupby(results["strategy"])
    assert each.min()[["random", "margin", "error_min"]].tolist() == [15, 15, 15]
    assert each.max()["error"] < 15
    assert results["accuracy"].mean() > 0.9 > results["majority"].max()


def test_the_curves_and_figure_are_written(done):
    summary = pd.read_csv(done / "summary.csv").query("strategy == 'error'")
    events = EventAccumulator(str(done / "sampling" / "error")).Reload()
    logged = [event.value for event in events.Scalars("by_images/accuracy")]
    assert logged == pytest.approx(summary["accuracy"].tolist(), abs=1e-5)
    with Image.open(done / "figure3_sampling.png") as figure:
        assert figure.width > figure.height


def test_workers_do_not_change_the_results(qcnet, cohort, done, tmp_path):
    assert qcnet("sampling", cohort / "truth.csv", "--out", tmp_path, *SMALL, "--workers", 2) == 0
    assert (tmp_path / "results.csv").read_text() == (done / "results.csv").read_text()


def test_it_resumes_and_starts_afresh_only_when_a_setting_changes(qcnet, cohort, done, tmp_path):
    def run(*more):
        assert qcnet("sampling", cohort / "truth.csv", "--out", tmp_path, *SMALL, *more) == 0
        return (tmp_path / "results.csv").read_text()

    run("--subsets", 1, "--strategies", "[error]")
    (kept,) = (tmp_path / "cache" / "sessions").rglob("*.json")
    written = kept.stat().st_mtime_ns
    assert run() == (done / "results.csv").read_text()
    assert kept.stat().st_mtime_ns == written
    assert run("--seed", 1) != (done / "results.csv").read_text()


def test_masks_and_regions_give_the_same_truth(cohort, regions, layouts, tmp_path):
    settings = StudySettings(classes=["viable", "necrotic", "background"])
    for column, file in [("truth", "s0.mask.png"), ("truth", regions), ("regions", regions)]:
        (tmp_path / "m.csv").write_text(f"slide,{column}\n{cohort / 's0.tif'},{cohort / file}\n")
        study = Study.open(tmp_path / "m.csv", tmp_path, settings)
        x, y = study.slides[0].corners.T // 64
        assert np.array_equal(class_truth(study), layouts[0, y, x])


def test_a_slide_with_a_missing_mask_fails_alone(qcnet, cohort, tmp_path, capsys):
    manifest = cohort / "missing.csv"
    manifest.write_text((cohort / "truth.csv").read_text().replace("s2.mask", "gone"))
    assert qcnet("sampling", manifest, "--out", tmp_path, *SMALL, "--subsets", 1) == 1
    assert "Slide s2 failed" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "results.csv")["test_tiles"].tolist() == [80] * 5


def test_too_many_images_are_refused_with_the_limit(qcnet, cohort, tmp_path, capsys):
    assert qcnet("sampling", cohort / "truth.csv", "--out", tmp_path, *SMALL, "--images", 4) == 2
    assert "--images 3 or less" in capsys.readouterr().err


def test_the_same_users_choose_between_candidates(qcnet, make_cohort, tmp_path):
    manifest, options = make_cohort(tmp_path / "data"), ("--patch_px", 64, "--subsets", 2)
    assert qcnet("sampling", manifest, "--out", tmp_path, "--config", "sampling", *options) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["strategy"].nunique() == 5
    assert results.query("images == 3")["accuracy"].max() == 1


def test_the_gain_over_random_has_a_paired_interval():
    random, error = [0.5, 0.7, 0.9, 0.6], [0.52, 0.71, 0.93, 0.6]
    columns = {"strategy": ["random"] * 4 + ["error"] * 4, "subset": [0, 1, 2, 3] * 2}
    constant = {"images": 1, "samples": 15, "majority": 0.4, "gave_up": 0}
    row = summarise(pd.DataFrame(columns | constant | {"accuracy": random + error})).iloc[1]
    interval = row["gain"] - row["gain_margin"], row["gain"] + row["gain_margin"]
    assert interval == pytest.approx(tuple(stats.ttest_rel(error, random).confidence_interval()))

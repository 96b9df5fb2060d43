"""Which model predicts, on which candidates, and in how many processes."""

import multiprocessing
from pathlib import Path

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.backend.context import set_start_method
from PIL import Image

import qcnet
from qcnet.core.card import Card
from qcnet.core.geometry import Box
from qcnet.imaging.overlay import colour


def numbers(lab, prefix, names=("low", "high")):
    return np.array([[float(row[prefix + name]) for name in names] for row in lab.table()])


def cut(image):
    return np.array([patch for row in np.vsplit(image, 3) for patch in np.hsplit(row, 4)])


def test_columns_in_any_order_give_the_same_results(lab):
    row = lab.slide()
    lab.predict(lab.manifest(row))
    expected = lab.table(), lab.features("nuclei")
    (lab.out / "a/heatmap.png").unlink()
    lab.predict(lab.manifest({"candidate:spare": "absent.png"} | dict(reversed(row.items()))))
    assert (lab.table(), lab.features("nuclei")) == expected


def test_gains_stand_in_for_the_files_that_a_model_was_trained_on(lab):
    assert lab.predict(lab.folder / lab.slide()["slide"], "--gains", 0.9, 1.1) == 0
    assert {name for name, _, _ in lab.features("nuclei")} == {"low", "high"}


def test_a_model_of_the_built_in_segmenter_brings_its_own_gains(lab, capsys):
    model = lab.model_with(classes=("gain1.1", "gain0.9"), gains=(1.1, 0.9))
    slide = lab.folder / lab.slide()["slide"]
    assert lab.predict(slide, checkpoint=model) == 0
    assert lab.column("choice")[0, 0] == "gain1.1"
    assert lab.predict(slide, "--gains", 0.7, 1.0, checkpoint=model) == 2
    assert "Leave out --gains" in capsys.readouterr().err


def test_other_candidates_are_refused_with_the_ways_to_supply_them(lab, capsys):
    row = lab.slide()
    slide, other = lab.folder / row["slide"], {"candidate:hovernet": row.pop("candidate:high")}
    for arguments in ([slide], [slide, "--gains", 0.7], [lab.manifest(row | other)]):
        assert lab.predict(*arguments) == 2
        assert "candidate:low, candidate:high, or slides and 2 --gains" in capsys.readouterr().err
    assert not (lab.out / "slides.csv").exists()


def test_a_study_predicts_with_its_latest_round_and_its_cached_features(lab):
    regions = lab.regions("a.geojson", {"high": Box(0, 0, 256, 384), "low": Box(256, 0, 256, 384)})
    manifest = lab.manifest(lab.slide() | {"regions": regions}, lab.slide("b", seed=1))
    options = "--out", lab.out, "--patch_px", 256, "--learner", "Forest"
    assert lab.run("train", manifest, *options) == 0
    cached = sorted(lab.out.glob("cache/features/*/*"))
    assert lab.run("predict", manifest, "--out", lab.out) == 0
    assert {(row["slide"], row["source"]) for row in lab.table()} == {
        ("a", "label"),
        ("b", "model"),
    }
    assert [row["choice"] for row in lab.table()] == ["high", "high", "low", "low"] * 6
    assert cached and sorted(lab.out.glob("cache/features/*/*")) == cached


def test_the_cnn_gives_its_own_answers_and_caches_no_pixels(lab):
    network = qcnet.QCNet(width=0.0625).eval()
    network.card = Card(network.kind, ("low", "high"), 256, mask="high")
    network.save(path := lab.folder / "cnn.ckpt")
    assert lab.predict(lab.manifest(lab.slide()), "--nuclei", "false", checkpoint=path) == 0
    masks = np.stack([cut(lab.discs((512, 384), radius)) for radius in (5, 7)], axis=1)
    expected = qcnet.load(path).predict(cut(lab.painted((512, 384))), masks)
    assert numbers(lab, "p:") == pytest.approx(expected, abs=1e-3)
    assert sum(file.stat().st_size for file in lab.out.glob("cache/**/*.npy")) < 2000


def test_the_shipped_scorer_rates_each_candidate_and_shades_its_doubts(lab):
    row = lab.slide()
    command = "predict", lab.folder / "manifest.csv", "--out", lab.out, "--patch_px", 256
    command += "--exclude_unusable", "false"  # flat colour is no real tissue
    Image.new("L", (512, 384)).save(lab.folder / "blank.png")
    lab.manifest(row | {"candidate:low": "blank.png"})
    assert lab.run(*command) == 0
    quality = numbers(lab, "quality:")
    assert (quality[:, 0] < 0.3).all() and (quality[:, 1] > 0.6).all()
    assert Image.open(lab.out / "a/heatmap.png").getpixel((0, 0)) == (*colour(1), 255)

    lab.manifest(row | {"candidate:low": row["candidate:high"]})
    assert lab.run(*command) == 0
    assert set(lab.column("uncertainty").values()) == {"1.0"}
    assert np.greater(Image.open(lab.out / "a/heatmap.png").getpixel((0, 0))[:3], colour(0)).all()
    assert lab.report().partition("<h3>Worst patches")[2].count("<figure>") == 6

    lab.manifest({"slide": "a.tif", "candidate:only": "blank.png"})
    assert lab.run(*command) == 0
    assert set(lab.column("p:only").values()) == {"1.0"}
    assert lab.table("slides.csv")[0]["rejected"] == "12"


def test_a_format_1_scorer_still_chooses_whole_patches_by_dice(lab):
    old = Path(__file__).parents[1] / "samples/0.1.0/scorer.ckpt"
    assert lab.predict(lab.manifest(lab.slide()), "--patch_px", 256, checkpoint=old) == 0
    masks = np.stack([cut(lab.discs((512, 384), radius)) for radius in (5, 7)], axis=1)
    expected = qcnet.load(old).score(cut(lab.painted((512, 384))), masks, mpp=0.5)
    assert numbers(lab, "quality:") == pytest.approx(expected, abs=2e-3)
    assert len(lab.features("nuclei")) == len(lab.centres((512, 384)))
    assert lab.table("slides.csv")[0]["pq"] == "" and not (lab.out / "a/verdicts.parquet").exists()


@pytest.fixture(params=multiprocessing.get_all_start_methods()[:2])
def start_method(request):
    """Have joblib start its next workers by fork or by spawn."""
    get_reusable_executor().shutdown()
    set_start_method(request.param, force=True)
    yield
    get_reusable_executor().shutdown()
    set_start_method(None, force=True)


def test_worker_processes_change_no_result(lab, start_method):
    manifest = lab.manifest(lab.slide("a"), lab.slide("b", seed=1))
    assert lab.predict(manifest, "--workers", 0) == 0
    alone = lab.out.rename(lab.folder / "alone")
    # Naming a backend overrides the choice of threads for brief work.
    with joblib.parallel_config("loky"):
        assert lab.predict(manifest, "--workers", 2) == 0
    for name in ("patches.csv", "slides.csv", "b/nuclei.geojson", "b/heatmap.png"):
        assert (lab.out / name).read_bytes() == (alone / name).read_bytes()


def test_real_slides_need_only_the_missing_resolution(lab, real_data):
    arguments = real_data / "slides", "--gains", 0.7, 1.0, "--nuclei", "false"
    model = lab.model_with(patch_px=512)
    assert lab.predict(*arguments, checkpoint=model) == 1
    assert lab.statuses() == {"CMU-1-Small-Region": "ok", "tcga-cr-7395-01a-01-ts1": "failed"}
    assert lab.predict(*arguments, "--mpp", 0.25, checkpoint=model) == 0
    cmu, tcga = lab.table("slides.csv")
    assert (cmu["mpp"], tcga["mpp"]) == ("0.499", "0.25")
    assert 0.5 < float(cmu["tissue_mm2"]) < 0.9 and int(tcga["patches"]) > 20

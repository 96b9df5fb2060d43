"""Studies that are refused, moved, damaged or given other files."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from qcnet.cli.main import main
from qcnet.core.files import fingerprint
from qcnet.core.locks import exclusive
from qcnet.core.records import PatchId
from qcnet.study.memory import remembered
from qcnet.study.settings import StudySettings
from qcnet.study.splits import manifest_split
from qcnet.study.study import Study

CNN = (
    "--learner CNN --learner.width 0.02 --learner.batch_size 4 --learner.crops_per_epoch 4 "
    "--trainer.max_epochs 2 --trainer.accelerator cpu --trainer.precision 32"
)
FOREST = "--learner Forest --learner.trees 3"
SIMULATION = f"{FOREST} --strategy Random --seeds 1 --rounds 1 --initial_labels 12"


@pytest.fixture(autouse=True)
def cohort(make_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qcnet.cnn.network._SETTLING_BATCHES", 2)
    return make_cohort(tmp_path, 4, label=["thin", "fat"] * 2)


def run(command, options="", out="out"):
    return main(f"{command} cohort.csv --out {out} --patch_px 64 --workers 0 {options}".split())


def opened(inputs="cohort.csv", **settings):
    return Study.open(inputs, "out", StudySettings(patch_px=64, workers=0, **settings))


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"].values()


@pytest.mark.parametrize(
    ("damaged", "more"), [(False, ""), (True, ""), (False, "--learner.optimiser muon")]
)
def test_a_round_stopped_after_its_last_epoch_ends_as_if_it_had_not(
    tmp_path, monkeypatch, damaged, more
):
    def interrupt(*_):
        raise KeyboardInterrupt

    assert run("train", f"{CNN} {more}", out="whole") == 0
    with monkeypatch.context() as patched:
        patched.setattr(torch.optim.swa_utils, "update_bn", interrupt)
        assert run("train", f"{CNN} {more}") == 130
    (resume_file,) = tmp_path.glob("out/checkpoints/unfinished/*.ckpt")
    if damaged:
        halve(resume_file)
    assert run("train", f"{CNN} {more}") == 0
    last = "checkpoints/round_000.ckpt"
    assert all(map(torch.equal, weights(f"out/{last}"), weights(f"whole/{last}"), strict=False))


def test_a_simulation_mends_its_damaged_files(tmp_path):
    def results():
        assert run("simulate", SIMULATION) == 0
        return pd.read_csv("out/results.csv").drop(columns="fit_seconds")

    expected = results()
    for pattern in ("result_000.json", "round_001.skops", "*.npy"):
        for path in tmp_path.glob(f"out/**/{pattern}"):
            halve(path)
        pd.testing.assert_frame_equal(results(), expected)


def test_a_stopped_simulation_leaves_no_tables_of_the_one_before(tmp_path):
    assert run("simulate", SIMULATION) == 0
    assert run("simulate", f"{SIMULATION} --initial_labels 1 --rounds 0") == 2
    assert not list(tmp_path.glob("out/table*")) + list(tmp_path.glob("out/figure*"))


@pytest.mark.parametrize(("command", "job"), [("train", "training"), ("pretrain", "pretraining")])
def test_a_refused_call_leaves_the_recorded_config(tmp_path, capsys, command, job):
    record = tmp_path / f"out/{command}.config.yaml"
    with exclusive(record.parent, job):
        record.write_text("seed: 1")
        assert run(command, "--seed 2") == 2
    assert "Another qcnet command" in capsys.readouterr().err
    assert record.read_text() == "seed: 1"


def test_an_unforeseen_error_is_not_taken_for_a_failed_slide(monkeypatch):
    monkeypatch.setattr(Study, "open", None)
    assert run("train", FOREST) == 3


def test_mistyped_gains_do_not_become_those_of_a_labelled_study(tmp_path):
    opened("slide", mpp=0.25).record({PatchId("s0", 0, 0): "gain0.7"}, "person")
    opened("slide", mpp=0.25, gains=[0.8, 1.0])
    assert remembered(tmp_path / "out")["gains"] == [0.7, 1.0]


def test_an_emptied_label_store_is_not_taken_for_a_new_one(capsys):
    opened().record({PatchId("s0", 0, 0): "fat"}, "person")
    os.truncate("out/labels.sqlite", 0)
    assert run("train", FOREST) == 2
    assert "labels.sqlite is empty" in capsys.readouterr().err


def test_masks_of_one_name_size_and_time_are_told_apart(tmp_path):
    paths = [tmp_path / name / "mask.tif" for name in ("thin", "fat")]
    for value, path in enumerate(paths):
        Image.fromarray(np.full((2000, 2000), value, np.uint8)).save(path)
        os.utime(path, (1e9, 1e9))
    assert paths[0].stat().st_size == paths[1].stat().st_size
    assert fingerprint(paths[0]) != fingerprint(paths[1])


def test_a_patient_stays_held_out_while_their_test_slide_is_missing(make_cohort, tmp_path):
    make_cohort(tmp_path, 3, patient=["a", "a", "b"], split=["test", "", ""])
    (tmp_path / "slide/s0.png").unlink()
    assert manifest_split(opened()).tolist() == [True] * 12 + [False] * 12


def test_blank_patients_are_named(make_cohort, tmp_path, capsys):
    make_cohort(tmp_path, 2, patient=["a", ""], label=["thin", "fat"])
    assert run("train", FOREST) == 0
    said = capsys.readouterr().err
    assert "no patient for 1 of" in said


def test_a_full_disk_under_tensorboard_gives_one_line(tmp_path):
    script = f"""
import resource, signal
from qcnet.cli.main import main
from qcnet.learn.tensorboard_log import TensorBoardLog
def pictures(*arguments, real=TensorBoardLog.pictures):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    real(*arguments)
TensorBoardLog.pictures = pictures
raise SystemExit(main("simulate cohort.csv --out out --patch_px 64 {SIMULATION}".split()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert run("simulate", SIMULATION) == 0


@pytest.mark.parametrize(("command", "options"), [("train", FOREST), ("simulate", SIMULATION)])
def test_a_misaligned_candidate_is_not_learnt_from(capsys, command, options):
    Image.fromarray(~np.asarray(Image.open("fat/s3.png"))).save("fat/s3.png")
    assert run(command, options) == 1
    said = capsys.readouterr().err
    assert "fat/s3.png (candidate 'fat') marks everything but" in said and "36 " in said
    assert run(command, f"{options} --check_alignment false") == 0


def test_predicting_with_a_forest_needs_no_torch():
    assert run("train", FOREST) == 0
    assert "torch" not in imported_by(["predict"])


def test_the_scorer_and_the_tile_forest_need_no_lightning():
    tiles = "train --classes thin fat --out tiles"
    assert "pytorch_lightning" not in imported_by(["train", "predict --nuclei false", tiles])


def test_a_rerun_of_predict_with_nothing_to_do_needs_no_torch():
    assert run("predict") == 0
    assert "torch" not in imported_by(["predict"])


def imported_by(calls):
    script = f"""
import sys
from qcnet.cli.main import main
for call in {calls}:
    name, *options = call.split()
    assert main([name, *"cohort.csv --out out --patch_px 64 --workers 0".split(), *options]) == 0
print(*sys.modules)
"""
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_study_keeps_the_mpp_and_patches_that_predict_was_given(tmp_path, capsys):
    (tmp_path / "slide/s3.png").rename(tmp_path / "late.png")
    call = ["predict", "slide", "--out", "out", "--workers", "0", "--nuclei", "false"]
    assert main([*call, "--mpp", "0.25", "--patch_px", "128"]) == 0
    assert main(call) == 0 and "Up to date already: 3 of 3" in capsys.readouterr().err
    study = Study.open(["slide", "late.png"], "out")
    assert (len(study.slides), study.patch_px) == (3, 128)
    assert "microns per pixel" in study.failures["late"]


def test_an_interrupted_call_does_not_put_its_settings_beside_earlier_results(
    tmp_path, monkeypatch
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def recorded():
        found = sorted(tmp_path.glob("out/train.config*"))
        return [yaml.safe_load(path.read_text())["seed"] for path in found]

    assert run("train", FOREST) == 0
    with monkeypatch.context() as patched:
        patched.setattr(Study, "open", interrupt)
        assert run("train", f"{FOREST} --seed 5") == 130
    assert recorded() == [5, 0]  # the unfinished, and then the finished
    assert run("train", f"{FOREST} --seed 5") == 0
    assert recorded() == [5]

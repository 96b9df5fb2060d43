"""Real DDP ranks and real Dask workers, on this machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from distributed import Client, LocalCluster
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qcnet import ActiveLearningDataModule, QCNet, load
from qcnet.cli.main import main
from qcnet.core.background import in_background
from qcnet.core.parallel import parallel_map
from qcnet.learn import trainer
from qcnet.learn.learners import CNN, Scorer
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.scorer import pretrain as pretraining
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.slides.generated import generate_cohort
from qcnet.study.labels import LabelStore
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study
from tests.runs.recording import RecordCrops


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started


def test_two_ranks_train_on_the_crops_of_one_and_score_each_patch_once(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 3, label=["thin", "fat", "thin"], split=["", "", "test"])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
    data = ActiveLearningDataModule(study, CNN(batch_size=8))
    settings = TrainerSettings(max_epochs=2, accelerator="cpu", check_val_every_n_epoch=2)
    seen = {}
    for devices in (1, 2):
        pl.seed_everything(0)
        module, folder = QCNet(0.03), tmp_path / f"devices{devices}"
        module.configure_callbacks = list  # so that it ends as it was last scored
        before = module.trunk[0].weight.detach().clone()
        history = trainer.fit(
            module,
            replace(settings, devices=devices),
            folder / "resume.ckpt",
            callbacks=[RecordCrops(folder)],
            train_dataloaders=data.train_dataloader(),
            val_dataloaders=data.val_dataloader(),
        )
        assert not torch.equal(module.trunk[0].weight, before)
        ranks = [path.read_text().split() for path in folder.glob("rank*")]
        assert [len(crops) for crops in ranks] == [48 // devices] * devices
        seen[devices] = sorted(crop for crops in ranks for crop in crops)
        patches, targets = next(iter(data.val_dataloader()[0]))
        loss = torch.nn.functional.nll_loss(module.predict_patches(patches).log(), targets)
        assert history[-1]["test_loss"] == pytest.approx(float(loss), abs=2e-3)
    assert seen[1] == seen[2] and len(set(seen[1])) == 48


def test_a_cluster_simulates_what_one_process_does(make_cohort, tmp_path, cluster):
    call = ["simulate", str(make_cohort(tmp_path)), "--patch_px", "64", "--learner", "SVM"]
    call += ["--seeds", "2", "--rounds", "1", "--initial_labels", "8", "--labels_per_round", "4"]
    assert main([*call, "--out", str(tmp_path / "here"), "--workers", "0"]) == 0
    assert (
        main([*call, "--out", str(tmp_path / "there"), "--scheduler", cluster.scheduler_address])
        == 0
    )
    here, there = (
        pd.read_csv(tmp_path / name / "results.csv").drop(columns="fit_seconds")
        for name in ("here", "there")
    )
    pd.testing.assert_frame_equal(here, there)
    assert cluster.scheduler.n_tasks > 8
    assert not LabelStore(tmp_path / "there/labels.sqlite").history()


def test_a_cluster_predicts_the_same_though_a_worker_is_killed(make_cohort, tmp_path, cluster):
    call = ["predict", str(make_cohort(tmp_path, 12)), "--patch_px", "64"]
    here, there = tmp_path / "here", tmp_path / "there"
    assert main([*call, "--out", str(here), "--workers", "0"]) == 0
    with Client(cluster, set_as_default=False) as client, ThreadPoolExecutor() as thread:
        victim = min(client.run(os.getpid).values())
        run = thread.submit(
            main, [*call, "--out", str(there), "--scheduler", cluster.scheduler_address]
        )
        while not list(there.glob("cache/embeddings/*/*.npy")) and not run.done():
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)
        assert not run.done()
        assert run.result() == 0
    tables = [pd.read_csv(out / "patches.csv") for out in (here, there)]
    pd.testing.assert_frame_equal(*tables, atol=1e-3)
    assert np.array_equal(*(np.fromfile(out / "s7/nuclei.geojson", "u1") for out in (here, there)))


def test_two_ranks_pretrain_on_the_crops_of_one(tmp_path):
    manifest = generate_cohort(tmp_path / "cohort", slides=2, size=(300, 260), workers=0)
    brief = PretrainSettings(
        workers=0, width=0.04, batch_size=4, steps_per_epoch=2, crop_px=32, generated_tiles=1
    )
    seen = {}
    for devices in (1, 2):
        folder = tmp_path / f"devices{devices}"
        recorder = [RecordCrops(folder / "seen")]
        settings = TrainerSettings(
            max_epochs=2, accelerator="cpu", devices=devices, callbacks=recorder
        )
        assert pretraining.pretrain([manifest], folder, replace(brief, trainer=settings)) == 0
        seen[devices] = sorted(
            c for path in folder.glob("seen/*") for c in path.read_text().split()
        )
        events = EventAccumulator(str(folder / "logs/pretrain")).Reload()
        assert [event.step for event in events.Scalars("train_loss")] == [1, 3]
    assert seen[1] == seen[2] and len(set(seen[1])) == 16


def test_two_ranks_fine_tune_the_scorer_as_one_does(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 2, label=["fat", "thin"])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
    learner, moves = Scorer(fine_tune_epochs=1), []
    start = load().encoder.weights.network
    for devices in (1, 2):
        settings = TrainerSettings(accelerator="cpu", devices=devices, precision=32)
        tuned = learner.fit(learner.data(study, settings)).encoder.weights.network
        moves.append(torch.tensor(np.concatenate([(tuned[n] - start[n]).ravel() for n in start])))
    assert moves[0].norm() > 20 * (moves[0] - moves[1]).norm()


def test_an_interrupt_does_not_wait_for_a_cluster_s_remaining_tasks(cluster, tmp_path):
    def slow(path):
        time.sleep(0.1)
        path.touch()

    paths = [tmp_path / str(number) for number in range(300)]
    with pytest.raises(KeyboardInterrupt), in_background(2) as behind:
        behind(lambda: list(parallel_map(slow, paths, "", cluster.scheduler_address)))
        while not paths[0].exists():
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert not all(path.exists() for path in paths)

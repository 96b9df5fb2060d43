"""What a Lightning user expects: a Trainer of their own, and its keys in configs."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qcnet
from qcnet import ActiveLearningDataModule, QCNet, QcnetError, Study, StudySettings
from qcnet.cli.main import main
from qcnet.learn.learners import CNN, Forest

TINY = "--learner CNN --learner.width 0.02 --learner.batch_size 2 --learner.crops_per_epoch 4"


@pytest.fixture(autouse=True)
def cohort(make_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qcnet.cnn.network._SETTLING_BATCHES", 2)
    make_cohort(tmp_path, 4, label=["thin", "fat", "thin", ""], split=["", "", "test", ""])


def opened():
    return Study.open("cohort.csv", "out", StudySettings(patch_px=128, workers=0))


def train(options):
    call = f"train cohort.csv --out out --patch_px 128 --workers 0 {TINY} --trainer.max_epochs 1"
    return main([*call.split(), *options.split()])


def plain(**options):
    return pl.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, **options)


def test_a_plain_trainer_starts_each_round_warm_and_saves_it():
    data = ActiveLearningDataModule(opened(), CNN(batch_size=4))
    plain(fast_dev_run=True).fit(QCNet(0.02), data)
    assert data.round == 0
    plain().fit(first := QCNet(0.02), data)
    data.study.record({data.study.patch(data.pool()[0]): "fat"}, "person")
    plain().fit(second := QCNet(0.02), data)
    assert [each.hparams["learning_rate"] for each in (first, second)] == pytest.approx(
        [1e-3, 1e-4]
    )
    before, after = first.trunk[0].weight, second.trunk[0].weight
    fresh = QCNet(0.02).trunk[0].weight
    assert 0 < (after - before).norm() < 0.3 * (fresh - before).norm()
    saved = qcnet.load("out")
    assert (saved.card.round, saved.card.labels, saved.card.mask) == (
        1,
        first.card.labels + 1,
        "fat",
    )
    assert torch.equal(saved.module.trunk[0].weight, after.cpu())
    assert torch.cat(plain().predict(second, data)).shape == (len(data.pool()), 2)
    assert data.round == 2
    with pytest.raises(QcnetError, match="classes=2"):
        plain().fit(QCNet(0.02, classes=3), data)
    plain().fit(third := QCNet(0.02), ActiveLearningDataModule(data.study, manage_rounds=False))
    assert (data.round, third.hparams["learning_rate"]) == (2, 1e-3)


def test_the_forest_gets_its_labelled_set_from_the_data_module_too():
    data = Forest(trees=3).data(opened(), None)
    assert isinstance(data, pl.LightningDataModule)
    ((features, targets),) = data.train_dataloader()
    assert features.shape == (data.fit_round().card.labels, 38) and set(targets.tolist()) == {0, 1}


class Own(torch.optim.SGD):
    def __init__(self, parameters, lr, note):
        super().__init__(parameters, lr)
        Path("optimiser").write_text(f"{note} {lr}")


def test_a_config_names_loggers_callbacks_and_an_optimiser():
    Path("own.yaml").write_text(f"""
learner:
  class_path: qcnet.learn.learners.CNN
  init_args:
    optimiser: {{class_path: {__name__}.Own, init_args: {{note: mine}}}}
trainer:
  max_epochs: 9
  enable_checkpointing: true
  logger: {{class_path: pytorch_lightning.loggers.CSVLogger, init_args: {{name: csv}}}}
  callbacks:
    - class_path: EarlyStopping
      init_args: {{monitor: train_loss, min_delta: 9, patience: 1, check_on_train_epoch_end: true}}
""")
    assert train("--config own.yaml --trainer.callbacks+=LearningRateMonitor") == 0
    assert Path("optimiser").read_text() == "mine 0.001"
    (table,) = Path("out/tensorboard/round_000").glob("csv/*/metrics.csv")
    metrics = pd.read_csv(table)
    assert metrics.train_loss.count() == 2 and "lr-Own" in metrics
    assert list(table.parent.glob("checkpoints/*.ckpt"))
    assert main(["train", "--config", "out/train.config.yaml", "--trainer.max_epochs", "1"]) == 0
    assert qcnet.load("out").card.round == 1


def test_reading_such_a_config_twice_over_imports_none_of_what_it_names():
    Path("own.yaml").write_text("""
learner: {class_path: CNN, init_args: {optimiser: {class_path: torch.optim.AdamW}}}
trainer: {logger: {class_path: pytorch_lightning.loggers.CSVLogger, init_args: {name: a}}}
""")
    call = [
        "--config",
        "own.yaml",
        "--config",
        "own.yaml",
        "--learner.width",
        "2",
        "x",
        "--out",
        "y",
    ]
    script = f"import sys, qcnet.cli.options as o; o.parse('train', {call}); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_fast_dev_run_saves_no_round(capsys):
    assert (
        train("--trainer.fast_dev_run true --learner.optimiser AdamW --trainer.logger false") == 0
    )
    assert "no round was saved" in capsys.readouterr().err
    assert not list(Path("out").rglob("*.ckpt")) + list(Path("out").rglob("events.*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trainer.logger CVSLogger", "CVSLogger cannot be imported"),
        ("--trainer.callbacks os.abort", "os.abort is not a Callback"),
        ("--trainer.callbacks EarlyStopping", "monitor"),
        ("--learner.optimiser adam_w", "Name a class in torch.optim"),
        ("--trainer.precision 7", "Change the trainer settings"),
    ],
)
def test_a_wrong_name_is_one_line(capsys, options, cause):
    assert train(options) == 2
    assert cause in capsys.readouterr().err


def test_no_step_in_tensorboard_runs_backwards():
    for epochs in (3, 1):
        assert train(f"--trainer.max_epochs {epochs} --trainer.check_val_every_n_epoch 1") == 0
    runs = {path.parent for path in Path("out/tensorboard").rglob("events.*")}
    logs = {run.name: EventAccumulator(str(run)).Reload() for run in runs}
    for log in logs.values():
        for tag in log.Tags()["scalars"]:
            assert (np.diff([event.step for event in log.Scalars(tag)]) >= 0).all(), tag
    assert [len(logs[f"round_00{n}"].Scalars("test_accuracy")) for n in (0, 1)] == [3, 1]
    assert [event.step for event in logs["tensorboard"].Scalars("by_round/accuracy")] == [0, 1]
    assert logs["round_001"].Tags()["images"] == ["augmented_crops"]


class Terminate(pl.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.current_epoch == 2 and not trainer.ckpt_path:
            signal.raise_signal(signal.SIGTERM)


def test_a_terminated_round_has_that_status_and_says_that_it_resumes(capsys):
    options = f"--trainer.max_epochs 4 --trainer.callbacks {__name__}.Terminate"
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with pytest.raises(SystemExit, match="143"):
            train(options)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert not list(Path("out").glob("checkpoints/round_*"))
    assert train(options) == 0
    assert "Resuming after epoch 2 of 4" in capsys.readouterr().err
    losses = EventAccumulator("out/tensorboard/round_000").Reload().Scalars("train_loss")
    assert [event.step for event in losses] == [1, 3, 5, 7]
    assert [path.name for path in Path("out/checkpoints").iterdir()] == ["round_000.ckpt"]


def test_loader_workers_do_not_run_an_unguarded_script_again_and_it_ends_quietly():
    Path("script.py").write_text("""
import qcnet
from qcnet.learn.learners import CNN
from qcnet.learn.trainer_settings import TrainerSettings
print("run")
study = qcnet.Study.open("cohort.csv", "out", qcnet.StudySettings(patch_px=128, workers=1))
cnn = CNN(width=0.02, batch_size=2, crops_per_epoch=2)
qcnet.ActiveLearningDataModule(study, cnn, TrainerSettings(max_epochs=1)).fit_round()
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert done.stdout == "run\n"
    assert [line for line in done.stderr.splitlines() if not line.startswith("Device:")] == []

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

from qcnet.core.errors import QcnetError
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.network_file import read_tensors
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nuclei.metrics import Matching
from qcnet.scorer.belief import instances
from qcnet.scorer.network import BeliefNetwork, FrozenNetwork
from qcnet.scorer.pretrain import pretrain
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.scorer.pretrain_tiles import sample_references
from qcnet.slides.generated import generate_cohort

BRIEF = PretrainSettings(
    workers=0,
    width=0.04,
    batch_size=4,
    steps_per_epoch=2,
    crop_px=32,
    max_tiles=10,
    generated_tiles=1,
    crowded_share=0,
    trainer=TrainerSettings(max_epochs=3, check_val_every_n_epoch=1, accelerator="cpu"),
)


@pytest.fixture
def manifest(tmp_path):
    return generate_cohort(tmp_path / "cohort", slides=3, size=(240, 180), workers=0)


def trained(manifest, out, settings=BRIEF):
    assert pretrain([manifest], out, settings) == 0
    saved = read_tensors(out / "scorer.ckpt")
    network = BeliefNetwork(**saved["hyper_parameters"])
    network.load_state_dict(saved["state_dict"])
    return network


def same(first, second):
    return all(
        map(torch.equal, first.state_dict().values(), second.state_dict().values(), strict=False)
    )


def edit(manifest, **columns):
    pd.read_csv(manifest).assign(**columns).to_csv(manifest, index=False)


def test_a_short_run_learns_to_find_nuclei(manifest, tmp_path):
    longer = replace(BRIEF, steps_per_epoch=40, learning_rate=0.03, crowded_share=0.2)
    network = trained(manifest, tmp_path, replace(longer, artefact_epochs=1))
    rgb, labels = draw_tissue((256, 256), 0.5, seed=99, glass=False)
    (belief,) = FrozenNetwork(network)(rgb[None])
    assert Matching.of_labels(instances(belief.maps), labels).tally().f1 > 0.3
    assert read_tensors(tmp_path / "scorer.ckpt")["verdicts"]
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["test_loss"].iloc[-1] < history["test_loss"].iloc[0]
    assert history["test_pq"].iloc[-1] > 0.1
    assert list(tmp_path.glob("logs/pretrain/events.*"))
    assert not list(tmp_path.glob("pretraining/unfinished*"))


def test_an_interrupted_run_resumes_to_the_same_weights_with_any_workers(
    manifest, tmp_path, monkeypatch
):
    whole = trained(manifest, tmp_path / "whole")
    epochs = []

    def interrupt_once(module):
        epochs.append(module.current_epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(pl.LightningModule, "on_train_epoch_start", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        pretrain([manifest], tmp_path / "parts", BRIEF)
    assert not (tmp_path / "parts/scorer.ckpt").exists()
    assert same(trained(manifest, tmp_path / "parts", replace(BRIEF, workers=1)), whole)
    assert epochs[:5] == [0, 1, 2, 2, 0]


def test_held_out_nuclei_never_reach_the_weights(manifest, tmp_path):
    edit(manifest, split=["train", "train", "test"])
    before = trained(manifest, tmp_path / "before")
    path = manifest.parent / "truth/case_03.png"
    Image.fromarray(np.asarray(Image.open(path))[::-1]).save(path)
    assert same(
        trained(manifest, tmp_path / "after", replace(BRIEF, check_alignment=False)), before
    )


def test_training_goes_on_from_a_checkpoint(manifest, tmp_path):
    first = trained(manifest, tmp_path)
    further = replace(BRIEF, checkpoint=tmp_path / "scorer.ckpt", learning_rate=1e-5, seed=1)
    second = trained(manifest, tmp_path / "further", replace(further, width=1.0, held_out=False))
    assert 0 < (second.nuclei.out.weight - first.nuclei.out.weight).abs().max() < 1e-3


def test_a_scorer_of_area_is_not_trained_further(manifest, tmp_path):
    released = Path(__file__).parents[1] / "samples/0.1.0/scorer.ckpt"
    with pytest.raises(QcnetError, match="Leave out checkpoint"):
        pretrain([manifest], tmp_path, replace(BRIEF, checkpoint=released))


def test_each_manifest_gives_held_out_patients_and_whole_nuclei(manifest, tmp_path):
    table = pd.read_csv(manifest)
    table[:2].to_csv(first := manifest.with_name("first.csv"), index=False)
    table[2:].to_csv(second := manifest.with_name("second.csv"), index=False)
    references = sample_references([first, second], tmp_path, BRIEF)
    assert [len(tiles) for tiles in references.train] == [1, 1]  # a lone patient is trained on
    assert len(references.test) == len(references.test_patients) == 1
    truth = np.asarray(Image.open(manifest.parent / table["truth"][2])).repeat(2, 0).repeat(2, 1)
    assert Matching.of_labels(references.train[1][0].labels, truth).tally().pq > 0.98


def test_a_bad_slide_is_named_and_the_rest_are_used(manifest, tmp_path, capsys):
    edit(manifest, truth=["truth/case_01.png", "", "truth/absent.png"])
    assert pretrain([manifest], tmp_path, BRIEF) == 1
    said = capsys.readouterr().err
    assert "case_02.tif has no truth" in said and "absent.png" in said
    assert (tmp_path / "scorer.ckpt").exists()


@pytest.mark.parametrize(
    ("columns", "message"), [({"truth": ""}, "truth column"), ({"split": "test"}, "left to train")]
)
def test_nothing_to_learn_from_is_refused(manifest, tmp_path, columns, message):
    edit(manifest, **columns)
    with pytest.raises(QcnetError, match=message):
        pretrain([manifest], tmp_path, BRIEF)


@pytest.mark.parametrize("setting", [{"crop_px": 30}, {"generated_share": 2}, {"batch_size": 0}])
def test_bad_settings_are_named(setting):
    with pytest.raises(QcnetError, match=next(iter(setting))):
        PretrainSettings(**setting)

"""What earlier releases wrote still opens whole. make.py wrote each release's folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qcnet
from qcnet.core.geometry import Grid
from qcnet.study.labels import LabelStore
from qcnet.study.memory import remembered

RECORDS = sorted(Path(__file__).parent.glob("*/expected.json"))
pytestmark = pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.parent.name)


def test_a_study_keeps_its_settings_and_every_answer(record, tmp_path):
    folder = shutil.copytree(record.parent, tmp_path / "study")  # opening may upgrade it
    store = LabelStore(folder / "labels.sqlite")
    history = [[*each.patch, each.label, each.audit, each.undone] for each in store.history()]
    assert history == json.loads(record.read_text())["history"]
    assert {each.said.view.grid for each in store.history()} == {Grid(640, 384, 64, 64)}
    assert remembered(folder)["patch_px"] == 128


@pytest.mark.parametrize("name", ["cnn.ckpt", "svm.skops", "rf.skops", "scorer.ckpt"])
def test_a_checkpoint_keeps_its_card_and_predictions(record, name):
    expected = json.loads(record.read_text())["models"][name]
    model = qcnet.load(record.with_name(name))
    card = json.loads(json.dumps(model.card.stored()))
    assert all(card[key] == value for key, value in expected["card"].items() if key != "format")
    with np.load(record.with_name("patches.npz")) as patches:
        found = model.predict(patches["images"], patches["masks"])
    # Networks predict in bfloat16 on hardware that has it.
    tolerance = 0.02 if name.endswith(".ckpt") else 1e-3
    np.testing.assert_allclose(found, expected["probabilities"], atol=tolerance)

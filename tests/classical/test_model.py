import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcnet
from qcnet.classical import archive
from qcnet.core.errors import QcnetError

SAMPLES = Path(__file__).parents[1] / "samples" / "0.1.0"


def resaved(name, folder):
    qcnet.load(SAMPLES / name).save(folder / name)
    return folder / name


@pytest.mark.parametrize("name", ["rf.skops", "svm.skops"])
def test_a_saved_model_gives_the_answers_that_format_1_gave(name, tmp_path):
    expected = json.loads((SAMPLES / "expected.json").read_text())["models"][name]["probabilities"]
    with np.load(SAMPLES / "patches.npz") as patches:
        found = qcnet.load(resaved(name, tmp_path)).predict(patches["images"])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_loading_needs_no_scikit_learn():
    script = "import sys, qcnet; sys.modules['sklearn'] = None; [*map(qcnet.load, sys.argv[1:])]"
    subprocess.run([sys.executable, "-c", script, *SAMPLES.glob("*.skops")], check=True)


def assert_refused(stored, folder):
    archive.write(folder / "bad.skops", stored)
    with pytest.raises(QcnetError, match=r"bad\.skops is damaged"):
        qcnet.load(folder / "bad.skops")


@pytest.mark.parametrize(("name", "kind"), [("rf.skops", "trees"), ("svm.skops", "svm")])
def test_arrays_that_disagree_are_refused(name, kind, tmp_path):
    stored = archive.read(resaved(name, tmp_path))
    for key, value in stored[kind].items():
        wrong = [value[:-1], value.astype(str)] if np.ndim(value) else [-value]
        for each in wrong if key == "threshold" else [*wrong, value * np.nan]:
            assert_refused(stored | {kind: stored[kind] | {key: each}}, tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("left_child", 0),
        ("left_child", 10**6),
        ("right_child", -1),
        ("right_child", 1),
        ("feature", 38),
        ("feature", -2),
        ("sizes", 0),
        ("sizes", 10**6),
        ("classes", 9),
        ("votes", np.nan),
    ],
)
def test_a_format_1_forest_that_points_outside_itself_is_refused(name, value, tmp_path):
    stored = archive.read(SAMPLES / "rf.skops")
    stored["forest"][name][: 1 + 9 * (name == "votes")] = value
    assert_refused(stored, tmp_path)

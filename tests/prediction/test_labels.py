"""People's answers over the model's."""

import shutil

import numpy as np
import pytest
from PIL import Image

from qcnet.active.audit import Audit
from qcnet.core.geometry import Box, Grid
from qcnet.core.records import PatchId
from qcnet.imaging.heatmap import EXCLUDED
from qcnet.study.labels import LabelStore

GRID = Grid(512, 384, 128, 128)


def answer(study, labels, grid=GRID):
    study.mkdir(exist_ok=True)
    patches = {PatchId("a", x, y): label for (x, y), label in labels.items()}
    LabelStore(study / "labels.sqlite").add(patches, {"a": grid}, "test")


@pytest.fixture
def home(lab):
    """A study whose only round is the model."""
    (lab.folder / "home/checkpoints").mkdir(parents=True)
    shutil.copy(lab.model, lab.folder / "home/checkpoints/round_000.skops")
    return lab.folder / "home"


def test_each_kind_of_answer_decides_the_choice_and_the_nuclei(lab):
    labels = {(0, 0): "high", (128, 0): "tie", (0, 256): "none", (384, 256): "artefact"}
    answer(lab.out, labels)
    assert lab.predict(lab.manifest(lab.slide())) == 0
    choice, source, label = (lab.column(name) for name in ("choice", "source", "label"))
    assert [choice[key] for key in labels] == ["high", "low", "none", "artefact"]
    assert [source[key] for key in labels] == ["label", "model", "label", "label"]
    assert {key: text for key, text in label.items() if text} == labels
    assert lab.column("p:low")[0, 0] == "1.0"
    nuclei = lab.features("nuclei")
    for (x, y), expected in zip(labels, [{"high"}, {"low"}, set(), set()], strict=True):
        inside = Box(x, y, 128, 128).grown(-2)
        points = [(name, Box(int(s.centroid.x), int(s.centroid.y), 1, 1)) for name, s, _ in nuclei]
        assert {name for name, point in points if point.intersection(inside)} == expected
    assert Image.open(lab.out / "a/heatmap.png").getpixel((0, 150)) == (*EXCLUDED, 255)


def test_the_output_folder_overrides_the_model_s_study_and_that_the_manifest(lab, home):
    answer(home, {(0, 0): "low", (128, 0): "low"})
    answer(lab.out, {(0, 0): "none"})
    before = sorted(home.rglob("*"))
    assert lab.predict(lab.manifest(lab.slide() | {"label": "High"}), checkpoint=home) == 0
    assert list(lab.column("choice").values()) == ["none", "low", *["high"] * 10]
    assert sorted(home.rglob("*")) == before


def test_labels_for_a_namesake_or_for_other_candidates_are_not_borrowed(lab, home, capsys):
    answer(home, {(0, 0): "high"})
    lab.predict(lab.manifest(lab.slide(size=(500, 384))), checkpoint=home)
    assert set(lab.column("source").values()) == {"model"}
    assert "another size" in capsys.readouterr().err
    lab.predict(lab.folder / lab.slide()["slide"], "--gains", 0.7, 1.0, checkpoint=home)
    assert set(lab.column("source").values()) == {"model"}


def test_one_choice_for_a_slide_counts_labels_as_votes(lab):
    manifest = lab.manifest(lab.slide())
    answer(lab.out, {(0, 0): "high", (384, 0): "artefact"})
    assert lab.predict(manifest, "--choose_per", "slide") == 0
    choices = lab.column("choice")
    assert choices.pop((384, 0)) == "artefact" and set(choices.values()) == {"high"}
    assert {name for name, _, _ in lab.features("nuclei")} == {"high"}
    answer(lab.out, {(256, 0): "low"})
    lab.predict(manifest, "--choose_per", "slide")
    assert {name for name, _, _ in lab.features("nuclei")} == {"low"}
    assert lab.column("source")[0, 0] == "slide"


def test_the_report_gives_the_audit_of_the_model_s_study(lab, home):
    answers = np.arange(40) % 2
    audit = Audit.of(0, ("low", "high"), answers, np.arange(40) // 10, answers)
    audit.save(home)
    lab.predict(lab.manifest(lab.slide()), checkpoint=home)
    page = (lab.out / "report.html").read_text(encoding="utf-8")
    assert all(sentence in page for sentence in audit.sentences()) and "study home" in page

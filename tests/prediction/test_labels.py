"""People's answers over the model's, and what a study remembers from one call to the next."""

import shutil

import pytest
from PIL import Image

from qcnet.active.loop import Loop
from qcnet.active.strategies import Random
from qcnet.classical.learners import Forest
from qcnet.core.geometry import Box
from qcnet.imaging.heatmap import EXCLUDED
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.prediction import pipeline
from qcnet.prediction.plan import Plan
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.study.memory import remember
from qcnet.study.settings import StudySettings
from qcnet.study.standing import standing
from qcnet.study.study import Study


@pytest.fixture
def home(lab):
    """A study whose only round is the model."""
    (lab.folder / "home/checkpoints").mkdir(parents=True)
    shutil.copy(lab.model, lab.folder / "home/checkpoints/round_000.skops")
    return lab.folder / "home"


def test_each_kind_of_answer_decides_the_choice_and_the_nuclei(lab):
    labels = {(0, 0): "high", (128, 0): "tie", (0, 256): "none", (384, 256): "artefact"}
    lab.answer(manifest := lab.manifest(lab.slide()), labels)
    assert lab.predict(manifest) == 0
    choice, source, label = (lab.column(name) for name in ("choice", "source", "label"))
    assert [choice[key] for key in labels] == ["high", "low", "none", "artefact"]
    assert [source[key] for key in labels] == ["label", "model", "label", "label"]
    assert [lab.column("unusable")[key] for key in labels] == ["", "", "", "artefact"]
    assert {key: text for key, text in label.items() if text} == labels
    assert lab.column("p:low")[0, 0] == "1.0"
    nuclei = lab.features("nuclei")
    for (x, y), expected in zip(labels, [{"high"}, {"low"}, set(), set()], strict=True):
        inside = Box(x, y, 128, 128).grown(-2)
        points = [(name, Box(int(s.centroid.x), int(s.centroid.y), 1, 1)) for name, s, _ in nuclei]
        assert {name for name, point in points if point.intersection(inside)} == expected
    assert Image.open(lab.out / "a/heatmap.png").getpixel((0, 150)) == (*EXCLUDED, 255)


def test_the_output_folder_overrides_the_model_s_study_and_that_the_manifest(lab, home):
    manifest = lab.manifest(lab.slide() | {"label": "High"})
    lab.answer(manifest, {(0, 0): "low", (128, 0): "low"}, home)
    lab.answer(manifest, {(0, 0): "none"})
    before = {path: path.stat().st_mtime_ns for path in home.rglob("*")}
    assert lab.predict(manifest, checkpoint=home) == 0
    assert list(lab.column("choice").values()) == ["none", "low", *["high"] * 10]
    assert {path: path.stat().st_mtime_ns for path in home.rglob("*")} == before


def test_labels_for_a_namesake_are_not_borrowed(lab, home):
    lab.answer(lab.manifest(lab.slide()), {(0, 0): "high"}, home)
    lab.predict(lab.manifest(lab.slide(seed=1)), checkpoint=home)
    assert set(lab.column("source").values()) == {"model"}


def test_an_answer_overrides_only_among_the_candidates_that_it_was_offered(lab):
    row = lab.slide()
    Image.fromarray(lab.discs((512, 384), 4)).save(lab.folder / "tiny.png")
    earlier = {"slide": "a.tif", "candidate:low": "a_low.png", "candidate:tiny": "tiny.png"}
    labels = {(256, 0): "low", (384, 0): "none", (0, 0): "low", (128, 0): "artefact"}
    lab.answer(lab.manifest(earlier), labels)
    model = lab.model_with(classes=("low", "high"))
    assert lab.predict(lab.manifest(row), checkpoint=model) == 0
    assert [lab.column("choice")[key] for key in labels] == ["high", "high", "low", "artefact"]


def test_an_answer_about_a_replaced_file_stands_only_where_its_nuclei_are_unchanged(lab):
    manifest = lab.manifest(lab.slide())
    lab.answer(manifest, {(0, 0): "high", (0, 256): "high", (128, 256): "artefact"})
    mask = lab.discs((512, 384), 7)
    mask[200:] = lab.discs((512, 384), 8)[200:]
    Image.fromarray(mask).save(lab.folder / "a_high.png")
    assert lab.predict(manifest) == 0
    choice = lab.column("choice")
    assert [choice[0, 0], choice[0, 256], choice[128, 256]] == ["high", "low", "artefact"]


def test_an_answer_undone_during_an_export_is_not_in_the_results(lab, monkeypatch):
    study = lab.answer(manifest := lab.manifest(lab.slide()), {(0, 0): "high"})

    def read_then_undo(*arguments):
        monkeypatch.undo()
        labels = standing(*arguments)
        study.labels.undo("person")
        return labels

    monkeypatch.setattr(pipeline, "standing", read_then_undo)
    assert lab.predict(manifest) == 0
    assert (lab.column("choice")[0, 0], lab.column("label")[0, 0]) == ("low", "")


def test_a_new_slide_at_another_patch_size_leaves_a_labelled_study_usable(lab):
    lab.answer(labelled := lab.manifest(lab.slide()), {(0, 0): "high"})
    new = lab.manifest(lab.slide("b", seed=1), name="new.csv")
    assert lab.run("predict", new, "--out", lab.out, "--patch_px", 128, "--nuclei", "false") == 0
    assert len(lab.table()) == 48
    study = Study.open(labelled, lab.out, StudySettings(workers=0))
    assert study.patch_px == 256 and len(standing(study)) == 1


def test_one_choice_for_a_slide_counts_labels_as_votes_and_is_remembered(lab):
    manifest = lab.manifest(lab.slide())
    lab.answer(manifest, {(0, 0): "high", (384, 0): "artefact"})
    assert lab.predict(manifest, "--choose_per", "slide") == 0
    choices = lab.column("choice")
    assert choices.pop((384, 0)) == "artefact" and set(choices.values()) == {"high"}
    assert {name for name, _, _ in lab.features("nuclei")} == {"high"}
    lab.answer(manifest, {(256, 0): "low"})
    predict([manifest], lab.out, PredictSettings(checkpoint=str(lab.model)))  # as the page does
    assert {name for name, _, _ in lab.features("nuclei")} == {"low"}
    assert lab.column("source")[0, 0] == "slide"
    lab.predict(manifest, "--choose_per", "patch")
    assert {name for name, _, _ in lab.features("nuclei")} == {"low", "high"}


def test_a_round_is_run_by_the_metric_of_its_study(lab, home):
    remember(home, metric="dice")
    inputs, settings = [lab.manifest(lab.slide())], PredictSettings(checkpoint=str(home))
    assert Plan.of(inputs, lab.out, settings).settings.metric == "dice"


def test_a_slide_labelled_all_none_is_the_worst(lab):
    lab.predict(lab.manifest(lab.slide("a"), lab.slide("b", seed=1) | {"label": "none"}))
    good, bad = lab.table("slides.csv")
    assert (good["advice"], bad["advice"]) == ("use", "exclude")
    assert (bad["rejected"], bad["usable_mm2"], bad["nuclei"]) == ("12", "0.0", "0")
    assert "no acceptable candidate" in bad["reason"]
    first, second = lab.report().split('<td class="name"')[1:]
    assert "<b>b</b>" in first and 'data-sort="1.0">100%' in first and "<b>a</b>" in second


def test_an_audit_appears_only_beside_what_it_measured(lab):
    rows = [lab.slide(name, seed=seed) for seed, name in enumerate("abc")]
    manifest = lab.manifest(*rows)
    study = Study.open(manifest, lab.out, StudySettings(patch_px=256, workers=0))
    loop = Loop(Forest(trees=5).data(study, TrainerSettings()), Random(), audit_share=0.4)
    questions = loop.questions(30)
    labels = {each.patch: "high" if each.patch.x >= 256 else "low" for each in questions}
    loop.submit(labels, audit=questions)
    loop.train()
    finding = loop.audit().sentences()[0]

    def shown(*arguments, out=lab.out):
        assert lab.run("predict", *arguments, "--out", out, "--nuclei", "false") == 0
        return finding in (out / "report.html").read_text(encoding="utf-8")

    assert shown(manifest) and shown(manifest, "--checkpoint", lab.out, out=lab.folder / "copy")
    assert not shown(manifest, "--checkpoint", lab.model)
    assert not shown(lab.manifest(*rows[:2], name="fewer.csv"))
    rows[0]["candidate:low"] = rows[0]["candidate:high"]
    assert not shown(lab.manifest(*rows, name="other.csv"))
    assert not shown(manifest, "--choose_per", "slide")

"""Studies that release 0.1.0 wrote, with their slides, opened today.

In `files`, the candidate `late` was added before the last answer. The others had bare slides.
"""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from qcnet import QcnetError, Study, StudySettings
from qcnet.core.geometry import Grid
from qcnet.core.records import SlideEntry
from qcnet.study import database
from qcnet.study.identity import candidate_identity
from qcnet.study.label_table import export_labels, import_labels, read_labels
from qcnet.study.labels import LabelStore, Said, View
from qcnet.study.memory import remembered
from qcnet.study.sampling import places
from qcnet.study.standing import history

SAMPLES = Path(__file__).parents[1] / "samples/0.1.0"
SETTINGS = StudySettings(workers=0, check_alignment=False)
THEN = {
    ("s0", 0, 0): ("thin", ("thin", "fat")),
    ("s1", 0, 0): ("fat", ("thin", "fat")),
    ("s0", 0, 64): ("late", ("thin", "fat", "late")),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / "labelled", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def counted(inputs, folder):
    answers = history(Study.open(inputs, folder, SETTINGS))
    return {a.patch: (a.label, a.offered) for a in answers if a.counts and not a.undone}


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def test_reading_changes_nothing_and_opening_upgrades_with_a_backup(capsys):
    store, before, rows = Path("files/labels.sqlite"), files("files"), dump("files/labels.sqlite")
    answers = LabelStore(store).history()
    assert export_labels(Path("files"), Path("labels.csv")) == 3
    assert remembered(Path("files"))["patch_px"] == 64 and files("files") == before

    assert counted("cohort.csv", "files") == THEN
    assert "Upgraded" in capsys.readouterr().err and not list(Path("files").glob("*.json"))
    assert [(*a[:3], *a[5:]) for a in LabelStore(store).history()] == [
        (*a[:3], *a[5:]) for a in answers
    ]
    assert dump("files/format1/labels.sqlite") == rows
    backup = files("files/format1")
    assert all(backup[name] == text for name, text in before.items() if name.endswith(".json"))
    assert counted("cohort.csv", "files") == THEN and "Upgraded" not in capsys.readouterr().err


def test_files_renamed_or_replaced_before_the_upgrade_are_noticed():
    Path("slide/s0.png").rename("slide/new.png")
    Path("cohort.csv").write_text(Path("cohort.csv").read_text().replace("slide/s0", "slide/new"))
    shutil.copy("fat/s0.png", "fat/s1.png")
    assert counted("cohort.csv", "files").keys() == {("new", 0, 0), ("new", 0, 64)}


def test_with_no_evidence_the_files_given_are_assumed_once_and_that_is_said(capsys):
    Path("files/labelled_files.json").unlink()
    assert len(counted("cohort.csv", "files")) == 3
    assert "did not record what was offered. Assumed: thin, fat, late" in capsys.readouterr().err
    Image.open("slide/s0.png").rotate(90).save("slide/s0.png")
    settings = StudySettings(mpp=0.25, workers=0, check_alignment=False)
    answers = history(Study.open("cohort.csv", "files", settings))
    assert [each.patch for each in answers if each.counts] == [("s1", 0, 0)]


def test_it_keeps_dice_until_given_another_metric():
    assert Study.open("cohort.csv", "files", SETTINGS).metric == "dice"
    assert Study.open("cohort.csv", "files", replace(SETTINGS, metric="pq")).metric == "pq"
    assert remembered(Path("files"))["metric"] == "pq" and not remembered(Path("new"))


def test_a_gain_added_after_the_upgrade_was_not_offered():
    study = Study.open("slide", "gains", StudySettings(gains=[0.7, 1.0, 1.2], workers=0))
    assert [(a.offered, a.counts) for a in history(study)] == [(("gain0.7", "gain1.0"), True)] * 2


def test_a_tissue_study_keeps_its_classes_and_will_not_go_on_without_its_samples():
    with pytest.raises(QcnetError, match=r"labels for slide s1.*--forget s1"):
        counted("slide/s0.png", "tissue")
    assert [label for label, _ in counted("slide", "tissue").values()] == ["dark", "pale"]
    assert len(counted("slide/s0.png", "tissue")) == 2


def test_the_old_table_is_still_read(capsys):
    study = Study.open("cohort.csv", "new", StudySettings(patch_px=64, mpp=0.25, workers=0))
    assert import_labels(study, read_labels(Path("labels.csv")), "test") == 3
    assert {each.patch for each in study.labels.history() if each.audit} == {("s1", 0, 0)}
    assert "Assumed: thin, fat, late" in capsys.readouterr().err


def test_an_interrupted_upgrade_leaves_format_1_whole(monkeypatch):
    before = files("files")
    with monkeypatch.context() as patched:
        patched.setattr(database, "say", lambda message: 1 / 0)  # its last step before writing
        with pytest.raises(ZeroDivisionError):
            counted("cohort.csv", "files")
    assert before.items() <= files("files").items()
    assert counted("cohort.csv", "files") == THEN


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_an_emptied_or_missing_store_is_noticed(upgraded, lose):
    if upgraded:
        counted("cohort.csv", "files")
    lose(Path("files/labels.sqlite"))
    with pytest.raises(QcnetError, match=r"labels\.sqlite is empty or missing"):
        counted("cohort.csv", "files")


@pytest.mark.parametrize("name", ["study.json", "resolutions.json"])
def test_a_damaged_side_file_is_named(name):
    Path("files", name).write_text("[1]")
    with pytest.raises(QcnetError, match=f"{name} is damaged"):
        counted("cohort.csv", "files")


def test_a_round_shows_that_a_gain_was_added_after_the_answers():
    Path("gains/study.json").write_text('{"patch_px": 64, "gains": [0.7, 1.0, 1.2]}')
    Path("gains/checkpoints").mkdir()
    shutil.copyfile(SAMPLES / "svm.skops", "gains/checkpoints/round_000.skops")
    assert {offered for _, offered in counted("slide", "gains").values()} == {
        ("gain0.7", "gain1.0")
    }


def test_a_slide_stays_on_the_mpp_it_was_labelled_at_when_its_own_is_now_read():
    resolution = {"resolution": (1e4 / 0.27,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite("a.tif", np.array(Image.open("slide/s0.png")), tile=(64, 64), **resolution)
    store = LabelStore(Path("new/labels.sqlite"))
    store.append([Said(View("a", None, Grid(128, 128, 64, 64), None), 64, 0, "dark")], "page")
    entry = SlideEntry(Path("a.tif").absolute(), default_mpp=0.25)
    for folder, mpp in (("new", 0.25), ("new", 0.25), ("unlabelled", 0.27)):
        study = Study([entry], folder, StudySettings(patch_px=64, classes=["dark", "pale"]))
        assert study.slides[0].mpp[0] == pytest.approx(mpp)


def test_the_keys_that_stored_answers_go_by_never_change():
    (slide,) = Study.open(
        "slide/s0.png", "new", StudySettings(patch_px=64, mpp=0.25, classes=["a", "b"])
    ).slides
    assert slide.identity == "4a274b49aa6a7fad0be8"
    assert candidate_identity(Path("fat/s0.png"), None, Path()) == "baf88339bc7cbcfe905c"
    assert places(slide, 0) == pytest.approx([0.164, 0.951, 0.987, 0.418], abs=1e-3)

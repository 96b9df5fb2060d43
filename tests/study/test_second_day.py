"""The same study, opened again with its slides, candidates, classes or settings changed."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from qcnet import QcnetError, Study, StudySettings
from qcnet.core.records import PatchId, SlideEntry
from qcnet.nuclei.nuclei import Nuclei
from qcnet.study.cache import Encoder
from qcnet.study.identity import candidate_identity, slide_identity
from qcnet.study.memory import (
    add_class,
    forget_slide,
    recalled,
    remember,
    remembered,
    rename_class,
    study_entries,
)
from qcnet.study.standing import history, standing

A, B, C = PatchId("s0", 0, 0), PatchId("s0", 64, 0), PatchId("s1", 0, 64)
BOTH, CLASSES = {"thin", "fat"}, ["dark", "pale"]


class Brightness(Encoder):
    name, reads_masks = "brightness", False

    def key(self, sources):
        return None

    def __call__(self, patches):
        return patches.rgb.mean(axis=(1, 2, 3))


def test_an_answer_compares_only_what_was_offered(lab):
    lab.open().record({A: "thin", B: "none", C: "artefact"}, "test", who="Zoë")
    lab.add_candidate("new")
    study = lab.open()
    study.record({PatchId("s2", 0, 0): "new"}, "test", offered=["new", "fat"])
    found = standing(study)
    assert found.offered[[0, 1, 3]].tolist() == [[1, 1, 0], [1, 1, 0], [0, 1, 1]]
    assert found.allowed.tolist() == [[1, 0, 1], [0, 0, 1], [0, 0, 0], [1, 0, 1]]
    assert history(study)[0].who == "Zoë"


def test_another_image_of_the_same_name_and_size_inherits_nothing(lab, capsys):
    lab.open().record({A: "artefact", C: "fat"}, "test")
    Image.open(lab.folder / "slide/s0.png").rotate(180).save(lab.folder / "slide/s0.png")
    assert lab.counted(lab.open()).keys() == {C}
    assert "given on another image than" in capsys.readouterr().err


def test_labels_follow_renamed_slides_and_columns(lab):
    lab.open().record({A: "thin", C: "fat"}, "test")
    for old, new in (("s0", "spare"), ("s1", "s0"), ("spare", "s1")):
        lab.rename(old, new)
    lab.candidates = {"fat": "thin", "wide": "fat"}
    names = {"fat", "wide"}
    assert lab.counted(lab.open()) == {("s1", 0, 0): ("fat", names), ("s0", 0, 64): ("wide", names)}


def test_a_copy_in_the_same_study_does_not_take_the_labels_of_the_original(lab):
    lab.open().record({A: "thin"}, "test")
    shutil.copy(lab.folder / "slide/s0.png", lab.folder / "slide/copy.png")
    lab.slides = {"copy": "s0"} | lab.slides
    assert lab.counted(lab.open()).keys() == {A}


@pytest.mark.parametrize("defer", [False, True])
def test_a_replaced_candidate_keeps_the_answers_where_its_nuclei_are_unchanged(lab, capsys, defer):
    artefact, study = PatchId("s0", 128, 0), lab.open()
    study.record({A: "thin", B: "fat", artefact: "artefact"}, "test", defer=defer)
    if defer:
        lab.open()
    for x in (64, 128):
        lab.toggle("fat/s0.png", x, 0)
    study = lab.open()
    assert lab.counted(study) == {A: ("thin", BOTH), artefact: ("artefact", {"thin"})}
    assert "1 labels" in (said := capsys.readouterr().err) and "fat/s0.png has changed" in said
    assert [each.counts for each in history(study)] == [True, False, True]
    lab.toggle("fat/s0.png", 64, 0)
    assert lab.counted(lab.open())[B] == ("fat", BOTH)


def test_an_old_file_brings_its_answers_back_though_its_replacement_was_judged_too(lab):
    lab.open().record({A: "thin", B: "artefact"}, "test")
    lab.open().record({B: "fat"}, "test")
    lab.toggle("fat/s0.png", 0, 0)
    lab.open().record({A: "fat"}, "test")
    for x in (0, 64):
        lab.toggle("fat/s0.png", x, 0)
    assert lab.counted(lab.open()) == {A: ("thin", BOTH)}  # what was corrected stays so


@dataclass(frozen=True)
class Release:
    """Twenty computed nuclei in the first patch."""

    shift: float
    dropped: int = 0

    @property
    def identity(self):
        return repr(self)

    def open(self, slide, cache):
        return self

    def nuclei(self, box):
        x, y = np.mgrid[4:60:12, 4:50:12].reshape(2, -1)[:, self.dropped :] + self.shift
        return Nuclei.of(shapely.box(x, y, x + 6, y + 6))


@pytest.mark.parametrize(("release", "kept"), [(Release(1, 1), True), (Release(0, 5), False)])
def test_a_new_release_keeps_the_answers_where_it_computes_much_the_same(lab, release, kept):
    def opened(computed):
        sources = {"file": lab.folder / "fat/s0.png", "computed": computed}
        entry = SlideEntry(lab.folder / "slide/s0.png", mpp=0.25, candidates=sources)
        return Study([entry], lab.out, StudySettings(patch_px=64, check_alignment=False))

    opened(Release(0)).record({A: "computed"}, "test")
    assert len(standing(opened(release))) == kept


def test_identities_go_by_contents_and_cover_a_slide_s_other_files(tmp_path):
    def mirax(name, data):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Slidedat.ini").write_text("[DATAFILE]\nFILE_0=Data0000.dat\n")
        (tmp_path / name / "Data0000.dat").write_bytes(data)
        (tmp_path / f"{name}.mrxs").write_bytes(b"the same thumbnail")
        return slide_identity(tmp_path / f"{name}.mrxs")

    assert mirax("a", b"one") == mirax("b", b"one") != mirax("c", b"two")
    mask = tmp_path / "mask.tif"
    mask.write_bytes(bytes(5 << 20))
    before = candidate_identity(mask, None, tmp_path)
    os.utime(mask, (1e9, 1e9))
    assert candidate_identity(mask, None, tmp_path) == before
    with mask.open("r+b") as file:  # between the samples that a slide's identity reads
        file.seek(100_000)
        file.write(b"1")
    assert candidate_identity(mask, None, tmp_path) != before


@pytest.mark.parametrize("change", ["left", "deleted", "moved", "namesake"])
def test_a_tissue_study_learns_from_its_earlier_slides(lab, change):
    study = lab.open(classes=CLASSES)
    study.record({A: "dark", C: "pale"}, "test")
    learnt = study.table(Brightness())[standing(study).rows]
    today = lab.folder / "slide/s2.png"
    if change == "deleted":
        (lab.folder / "slide/s0.png").unlink()
    elif change == "moved":
        lab.folder = Path(
            shutil.copytree(lab.folder, lab.folder.with_name("new"), copy_function=shutil.copy)
        )
        shutil.rmtree(lab.out.parent)
        lab.out, today = lab.folder / "study", lab.folder / "slide/s2.png"
    elif change == "namesake":
        today = today.rename(lab.folder / "s0.png")
    study = Study.open(today, lab.out, StudySettings(mpp=0.25, workers=0))
    found = standing(study)
    assert found.labels.tolist() == [0, 1] and study.askable.tolist() == [True] * 12 + [False] * 24
    assert np.array_equal(study.table(Brightness())[found.rows], learnt)


def test_an_earlier_slide_that_is_lost_stops_the_study_until_it_is_forgotten(lab):
    lab.open(classes=CLASSES).record({A: "dark", C: "pale"}, "test")
    (lab.folder / "slide/s0.png").rename(lab.folder / "away.png")
    del lab.slides["s0"]
    shutil.rmtree(lab.out / "cache")
    with pytest.raises(QcnetError, match=r"Slide s0 was labelled earlier.*--forget s0"):
        lab.open()
    forget_slide(lab.out, "s0")
    assert lab.counted(lab.open()).keys() == {C}
    lab.slides["../away"] = "s0"
    assert lab.counted(lab.open()).keys() == {C, ("away", 0, 0)}


def test_classes_are_remembered_and_a_conflict_is_named(lab):
    lab.open(classes=CLASSES)
    add_class(lab.out, "fat")
    lab.open().record({A: "fat", C: "pale"}, "test")
    for settings in ({"classes": CLASSES}, {"gains": [0.7, 1.0]}):
        with pytest.raises(QcnetError, match=r"labels for .*fat.*--classes dark pale fat"):
            lab.open(**settings)
    remember(lab.out, background=["Fat"])
    rename_class(lab.out, "fat", "adipose")
    assert lab.counted(lab.open())[A][0] == "adipose"
    assert remembered(lab.out)["background"] == ["adipose"]


def test_other_patches_for_a_new_slide_leave_a_labelled_study_usable(lab):
    lab.open(metric="dice").record({A: "thin"}, "test")
    new = SlideEntry(lab.folder / "slide/s2.png", mpp=0.25, candidates={"gain0.9": 0.9})
    Study([new], lab.out, StudySettings(patch_px=128, workers=0)).remember()
    study = lab.open(patch_px=None)
    assert (study.patch_px, study.metric, len(standing(study))) == (64, "dice", 1)
    assert recalled(StudySettings(metric="pq"), lab.out).metric == "pq"
    with pytest.raises(QcnetError, match="64 px, not 128"):
        lab.open(patch_px=128)


def test_mpp_is_remembered_by_a_slide_s_contents(lab):
    Study.open(lab.folder / "slide/s0.png", lab.out, StudySettings(mpp=0.5, classes=CLASSES))
    lab.rename("s0", "new")
    lab.rename("s1", "s0")
    study = Study.open(lab.folder / "slide", lab.out)
    assert [(slide.id, slide.mpp) for slide in study.slides] == [("new", (0.5, 0.5))]


def test_only_a_manifest_given_for_learning_is_learnt_from_later(make_cohort, tmp_path):
    manifest, out = make_cohort(tmp_path, 3, label=["dark", "pale", "dark"]), tmp_path / "study"
    header, *rows = manifest.read_text().splitlines()
    settings = StudySettings(patch_px=64, classes=CLASSES, workers=0)
    Study(study_entries([manifest], out, settings), out, settings)  # as predict opens them
    for row, labelled in ((rows[0], 12), (rows[1], 24)):
        manifest.write_text(f"{header}\n{row}")
        assert len(standing(Study.open(manifest, out, settings))) == labelled
        bare = SlideEntry(tmp_path / "slide/s0.png", mpp=0.25)
        Study([bare], out, settings)

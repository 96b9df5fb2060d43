import shutil

import numpy as np
import pytest
from PIL import Image

from qcnet import QcnetError
from qcnet.core.records import PatchId
from qcnet.study.cache import Encoder
from qcnet.study.labels import Said
from qcnet.study.settings import StudySettings
from qcnet.study.splits import manifest_split, patient_split, patients
from qcnet.study.study import Study

SETTINGS = StudySettings(patch_px=64, workers=0)


class Coverage(Encoder):
    """Each candidate's share of the patch. It counts its patches, and can be made to break."""

    name = "coverage"

    def __init__(self, limit=None):
        self.seen, self.limit = 0, limit

    def key(self, sources):
        return None

    def __call__(self, patches):
        if self.seen == self.limit:
            raise KeyboardInterrupt
        self.seen += len(patches)
        return patches.masks.mean(axis=(2, 3))


def reopened(study):
    return Study.open(
        study.folder.parent / "data/cohort.csv", study.folder, StudySettings(workers=0)
    )


def test_a_table_holds_each_patchs_own_value(small_study, tmp_path):
    row = small_study.row(PatchId("s3", 192, 64))
    assert small_study.patch(row) == ("s3", 192, 64)
    masks = [np.array(Image.open(tmp_path / f"data/{name}/s3.png")) > 0 for name in ("thin", "fat")]
    expected = [mask[64:128, 192:256].mean() for mask in masks]
    assert np.allclose(small_study.table(Coverage())[np.array([row])], expected, atol=0.003)
    assert small_study.row(PatchId("s3", 190, 64)) is small_study.row(PatchId("s9", 0, 0)) is None


def test_interrupted_preparation_resumes_and_is_then_never_repeated(small_study):
    with pytest.raises(KeyboardInterrupt):
        small_study.table(Coverage(limit=24))
    for expected in (48, 0):
        reopened(small_study).table(encoder := Coverage())
        assert encoder.seen == expected


def test_only_a_replaced_mask_or_a_damaged_shard_is_prepared_again(small_study, tmp_path):
    before = small_study.table(Coverage())[np.arange(72)]
    for shard in (small_study.folder / "cache/coverage").rglob("*.npy"):
        if np.array_equal(np.load(shard)["value"], before[:12]):
            shard.write_bytes(shard.read_bytes()[:200])
    Image.new("L", (256, 192)).save(tmp_path / "data/thin/s2.png")
    after = reopened(small_study).table(encoder := Coverage())[np.arange(72)]
    before[24:36, 0] = 0
    assert encoder.seen == 24
    assert np.array_equal(after, before)


def test_a_moved_study_keeps_its_labels_cache_and_patch_size(small_study, tmp_path):
    small_study.table(Coverage())
    view = small_study.matcher.view(small_study.slide("s0"))
    small_study.labels.append([Said(view, 64, 0, "fat")], "page")
    for name in ("data", "study"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    moved = Study.open(tmp_path / "moved/data/cohort.csv", tmp_path / "moved/study")
    moved.table(encoder := Coverage())
    assert (moved.patch_px, encoder.seen, len(moved.labels.latest())) == (64, 0, 1)
    with pytest.raises(QcnetError, match="--patch_px"):
        Study.open(tmp_path / "moved/data/cohort.csv", moved.folder, StudySettings(patch_px=128))


def test_bad_slides_are_named_and_the_rest_go_on(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path)
    (tmp_path / "slide/s0.png").unlink()
    Image.new("L", (250, 192)).save(tmp_path / "fat/s1.png")
    (tmp_path / "slide/s2.png").write_bytes((tmp_path / "slide/s2.png").read_bytes()[:900])
    study = Study.open(manifest, tmp_path / "study", SETTINGS)
    assert [slide.id for slide in study.slides] == ["s3", "s4", "s5"]
    assert "s0.png does not exist" in study.failures["s0"]
    assert "fat/s1.png" in study.failures["s1"] and "250" in study.failures["s1"]
    assert "s2.png is damaged" in study.failures["s2"]


def test_folds_keep_patients_whole_and_score_each_once(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, patient=["a", "A", "b", "b", "", "c"])
    study = Study.open(manifest, tmp_path / "study", SETTINGS)
    folds = np.array([patient_split(study, np.ones(72, bool), seed, 3) for seed in range(3)])
    assert (folds.sum(axis=0) == 1).all()
    assert len(set(patients(study))) == 4
    assert all(len(set(fold[:24])) == len(set(fold[24:48])) == 1 for fold in folds)


def test_a_split_column_holds_out_whole_patients(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 3, patient="aab", split=["Test", "", "train"])
    assert manifest_split(Study.open(manifest, tmp_path / "study", SETTINGS)).sum() == 24
    manifest = make_cohort(tmp_path, 3, patient="aab", split=["test", "train", "train"])
    with pytest.raises(QcnetError, match=r"Patient 'a'.*both"):
        manifest_split(Study.open(manifest, tmp_path / "study", SETTINGS))

import re

import numpy as np
import pytest
from PIL import Image

from qcnet import Study, StudySettings, load
from qcnet.active.audit import audit_of
from qcnet.active.loop import Loop
from qcnet.active.strategies import Random
from qcnet.cli.main import main
from qcnet.learn.learners import Forest


@pytest.mark.parametrize(
    ("split", "scored"), [(["", "", "test", "test"], "24 held-out"), ([""] * 4, "12 other")]
)
def test_true_scores_come_from_the_truth_and_from_no_patch_that_was_learnt(
    make_cohort, tmp_path, capsys, split, scored
):
    """The labels are all wrong, so only the truth can say that the model is."""
    manifest = make_cohort(tmp_path, 4, label=["fat", "thin", "fat", ""], split=split)
    call = f"train {manifest} --out {tmp_path}/out --patch_px 64 --workers 0 --metric dice"
    assert main([*call.split(), "--learner", "Forest", "--learner.trees", "9"]) == 0
    said = capsys.readouterr().err
    assert f"truth, on {scored} patches: right on 0.0%" in said
    dice = []
    for wrong in ("fat/s2", "thin/s3")[-int(scored[:2]) // 12 :]:
        found, true = (
            np.reshape(Image.open(tmp_path / f"{name}.png"), (3, 64, 4, 64)) > 0
            for name in (wrong, f"truth/{wrong[-2:]}")
        )
        dice.append(2 * (found & true).sum((1, 3)) / (found.sum((1, 3)) + true.sum((1, 3))))
    assert float(re.search(r"mean Dice (\S+)", said)[1]) == pytest.approx(np.mean(dice), abs=1e-3)


def test_audit_answers_are_not_mixed_into_the_test_split_s_accuracy(make_cohort, tmp_path, capsys):
    manifest = make_cohort(
        tmp_path, 4, label=["thin", "fat", "thin", ""], split=["", "", "test", ""]
    )
    study = Study.open(manifest, tmp_path / "out", StudySettings(patch_px=64, workers=0))
    loop = Loop(Forest().data(study, None), Random(), audit_share=1)
    asked = loop.questions(5)
    loop.submit({each.patch: "thin" for each in asked}, audit=asked)
    assert main(f"train {manifest} --out {study.folder} --workers 0 --learner SVM".split()) == 0
    said = capsys.readouterr().err
    assert "Accuracy on 12 held-out patches: 100.0%" in said
    assert (audit := audit_of(study.folder)).count == 5 and audit.sentences()[0] in said


@pytest.mark.parametrize(
    ("label", "classes"), [("", ("gain1.0", "qcnet")), ("gain0.7", ("gain0.7", "gain1.0"))]
)
def test_bare_slides_get_the_page_s_candidates_unless_labels_name_gains(
    make_cohort, tmp_path, label, classes
):
    make_cohort(tmp_path, 1)
    (manifest := tmp_path / "bare.csv").write_text(f"slide,mpp,label\nslide/s0.png,0.25,{label}\n")
    assert main(f"train {manifest} --out {tmp_path}/out --patch_px 128 --workers 0".split()) == 0
    assert load(tmp_path / "out").card.classes == classes

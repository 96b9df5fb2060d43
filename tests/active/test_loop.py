import numpy as np
import pytest
from PIL import Image

from qcnet import ActiveLearningDataModule, QcnetError
from qcnet.active.audit import audit_of
from qcnet.active.loop import Loop
from qcnet.active.oracles import truth_oracle
from qcnet.active.strategies import Uncertainty
from qcnet.core.errors import EmptyPoolError
from qcnet.core.records import PatchId
from qcnet.learn.learners import Forest, Scorer
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study


def right(patch):
    return ["thin", "fat"][int(patch.slide[1]) % 2]


def loop_of(study, learner=None, audit_share=0):
    data = ActiveLearningDataModule(study, learner or Forest(trees=10))
    return Loop(data, Uncertainty(), audit_share)


def test_rounds_ask_about_each_patch_once_until_the_pool_is_empty(small_study):
    asked = []
    for expected in (23, 23, 23, 3):
        loop = loop_of(small_study)  # a new loop knows all that the last one did
        patches = loop.propose(23)
        assert len(patches) == expected
        loop.submit({patch: right(patch) for patch in patches})
        assert loop.train().card.labels == len(asked := asked + patches)
    assert len(set(asked)) == 72
    rows, targets = loop.data.training_set()
    assert np.array_equal(targets, small_study.slide_of[rows] % 2)
    with pytest.raises(EmptyPoolError, match="Nothing is left"):
        loop.propose(1)


def test_a_correction_is_trained_on_once_and_beats_the_manifest(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 2, label=["thin", "fat"])
    loop = loop_of(Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64)))
    for label in ("tie", "fat"):
        loop.submit({PatchId("s0", 0, 0): label})
    rows, targets = loop.data.training_set()
    assert (rows.tolist(), targets.tolist()) == ([*range(24)], [1] + [0] * 11 + [1] * 12)


def test_a_bad_answer_stores_nothing(small_study):
    loop, good = loop_of(small_study), {PatchId("s0", 0, 0): "thin"}
    for bad in ({PatchId("s0", 64, 0): "best"}, {PatchId("s0", 1, 1): "thin"}):
        with pytest.raises(QcnetError):
            loop.submit(good | bad)
    assert small_study.labels.history() == []


def test_audit_answers_measure_the_model_and_never_train_it(small_study):
    loop = loop_of(small_study, audit_share=0.4)
    questions = loop.questions(60, exclude=[PatchId("s0", 0, 0)])
    audit = [question.patch for question in questions if question.audit]
    assert 12 < len(audit) < 36
    assert len({question.patch for question in questions} - {("s0", 0, 0)}) == 60
    labels = {question.patch: right(question.patch) for question in questions}
    labels |= {patch: "fat" if right(patch) == "thin" else "thin" for patch in audit[:5]}
    loop.submit(labels, audit=audit)
    assert loop.train().card.labels == 60 - len(audit)
    found = audit_of(small_study.folder)
    assert (found.count, found.accuracy) == (len(audit), pytest.approx(1 - 5 / len(audit)))


def test_a_quick_learner_keeps_few_checkpoints(small_study):
    loop = loop_of(small_study, Scorer())
    for _ in range(7):
        loop.submit({patch: right(patch) for patch in loop.propose(2)})
        loop.train()
    assert [path.stem[-1] for path in loop.data.checkpoints] == [*"01246"]


def test_the_truth_oracle_prefers_the_higher_dice_and_calls_near_ones_a_tie(small_study, tmp_path):
    truth, fat = (
        np.array(Image.open(tmp_path / f"data/{n}/s0.png"))[:64, :64] > 0 for n in ("truth", "fat")
    )
    small_study.metric = "dice"
    oracle = truth_oracle(small_study)
    assert oracle.scores["dice"][0] == pytest.approx(
        [1, 2 * truth.sum() / (truth.sum() + fat.sum())]
    )
    assert np.array_equal(oracle.answers, small_study.slide_of % 2)
    assert set(truth_oracle(small_study, tie_margin=0.9).answers) == {
        small_study.answers.index("tie")
    }

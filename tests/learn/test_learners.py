"""One contract for every learner, and what is particular to each."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import qcnet
from qcnet import ActiveLearningDataModule, QCNet, QcnetError
from qcnet.active.loop import Loop
from qcnet.active.strategies import Uncertainty
from qcnet.cnn.teaching import taught_batches
from qcnet.core.files import write_text
from qcnet.learn.learners import CNN, SVM, Forest, Learner, Scorer
from qcnet.learn.model import Model
from qcnet.learn.scoring import probabilities
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

NARROW = {"width": 0.03, "optimiser": "muon", "learning_rate": 0.01, "batch_size": 8}
LEARNERS = [CNN(**NARROW), SVM(), Forest(trees=20), Scorer()]


@pytest.fixture(autouse=True)
def brief_settling(monkeypatch):
    monkeypatch.setattr("qcnet.cnn.network._SETTLING_BATCHES", 6)


def loop_of(study, learner, epochs=4):
    data = ActiveLearningDataModule(study, learner, TrainerSettings(max_epochs=epochs))
    return Loop(data, Uncertainty())


def answer(loop, rows):
    """`thin` is right on even slides."""
    study = loop.study
    loop.submit({study.patch(row): study.classes[study.slide_of[row] % 2] for row in rows})


class Darkness(Learner):
    """A user's own, with a model of its own."""

    name = "darkness"

    class Threshold(Model):
        suffix = ".txt"

        def probabilities(self, values):
            distances = np.abs(values[:, :1] - self.means)
            return (distances == distances.min(axis=1, keepdims=True)).astype(np.float32)

        def save(self, path):
            write_text(path, str(self.means))

    def encoder(self, study):
        return Forest().encoder(study)

    def fit(self, data):
        rows, targets = data.training_set()
        model = self.Threshold()
        model.means = np.array([data.table[rows[targets == k]][:, 0].mean() for k in (0, 1)])
        model.card, model.encoder = data.card(len(rows)), self.encoder(data.study)
        return model


def test_a_learner_of_your_own_runs_rounds(small_study):
    loop = loop_of(small_study, Darkness())
    answer(loop, range(24))
    assert [loop.train().card.round for _ in range(2)] == [0, 1]
    assert np.array_equal(loop.probabilities(np.arange(48, 72)).argmax(axis=1), [0] * 12 + [1] * 12)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.name)
def test_a_learner_learns_and_its_checkpoint_predicts_the_same_on_arrays(
    small_study, tmp_path, learner
):
    """The answers prefer the worse candidate, so a model that has not learnt them fails."""
    loop, rows = loop_of(small_study, learner), np.arange(72)
    wanted, asked = 1 - small_study.slide_of % 2, rows % 3 > 0
    assert np.mean(loop.probabilities(rows).argmax(axis=1) == wanted) <= 0.5
    for row in rows[asked]:
        loop.submit({small_study.patch(row): small_study.classes[wanted[row]]})
    loop.train()
    chances = loop.probabilities(rows)
    assert np.allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert np.mean((chances.argmax(axis=1) == wanted)[~asked]) >= 0.9

    def first_patches(folder):
        return np.array([Image.open(tmp_path / f"data/{folder}/s{n}.png") for n in (4, 5)])[
            :, :64, :64
        ]

    model = qcnet.load(small_study.folder)
    masks = np.stack([first_patches("thin"), first_patches("fat")], axis=1)
    assert np.allclose(probabilities(model.fitted_to(small_study), small_study, rows), chances)
    on_arrays = model.predict(first_patches("slide"), masks)
    if model.any_candidates:  # arrays come from no slide, and show it less of the surroundings
        assert np.allclose(on_arrays.sum(axis=1), 1, atol=1e-5)
    else:
        assert np.allclose(on_arrays, chances[[48, 60]], atol=1e-3)
    card = model.card
    assert (card.classes, card.patch_px, card.round, card.labels) == (("thin", "fat"), 64, 0, 48)
    with pytest.raises(QcnetError, match="Masks must have shape"):
        model.predict(first_patches("slide"), masks[:, :, :60])
    checkpoint = loop.data.checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:-700])
    with pytest.raises(QcnetError, match=f"{checkpoint.name} is damaged"):
        qcnet.load(checkpoint)


@pytest.mark.parametrize("learner", LEARNERS[:3], ids=lambda learner: learner.name)
def test_one_class_is_refused_and_one_patch_of_a_second_is_enough(make_cohort, tmp_path, learner):
    manifest = make_cohort(tmp_path, 2, **{"candidate:third": ["truth/s0.png", "truth/s1.png"]})
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
    loop = loop_of(study, learner, epochs=1)
    loop.submit({study.patch(0): "thin", study.patch(1): "thin", study.patch(2): "tie"})
    with pytest.raises(QcnetError, match="name only 'thin'"):
        loop.train()
    loop.submit({study.patch(12): "third"})
    assert loop.train().card.labels == 3
    probabilities = loop.probabilities(np.arange(24))
    assert probabilities.shape == (24, 3)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_the_paper_s_learners_learn_only_from_choices_among_all_of_today_s_candidates(
    make_cohort, tmp_path
):
    def opened(**more):
        manifest = make_cohort(tmp_path, 2, **more)
        study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
        return loop_of(study, Forest(trees=3))

    answer(opened(), range(8, 16))
    loop = opened(**{"candidate:third": ["truth/s0.png", "truth/s1.png"]})
    assert loop.data.labelled().answers.offered.tolist() == [[True, True, False]] * 8
    with pytest.raises(QcnetError, match="apart from 8 given without all"):
        loop.train()
    answer(loop, [0, 23])
    assert loop.train().card.labels == 2


def test_a_round_keeps_to_the_answers_it_began_with_and_falls_with_them(small_study, monkeypatch):
    loop, fit = loop_of(small_study, Forest(trees=3)), Forest.fit
    data = loop.data
    answer(loop, [0])
    answer(loop, [12])
    began = data.answers_key
    with monkeypatch.context() as patched:
        patched.setattr(Forest, "fit", lambda *both: data.store.undo("person") and fit(*both))
        assert loop.train().card.answers == began != data.answers_key
    with pytest.raises(QcnetError, match="name only 'thin'"):
        loop.train()
    assert data.latest_model() is None
    answer(loop, [13])
    assert loop.train().card.round == 1


def test_other_weights_are_used_at_once_and_a_round_on_them_is_kept(small_study):
    def latest(learner):
        return loop_of(small_study, learner).model

    other = Scorer(weights=str(Path(__file__).parents[1] / "samples/0.1.0/scorer.ckpt"))
    loop_of(small_study, Scorer()).train()
    assert type(latest(other).encoder) is type(other.encoder(small_study))
    assert (latest(other).card.round, latest(Scorer()).card.round) == (None, 0)
    loop_of(small_study, other).train()
    assert latest(other).card.round == latest(Scorer()).card.round == 1


def test_later_rounds_start_warm_at_a_tenth_of_the_first_rate(small_study):
    answer(loop_of(small_study, None), range(8, 16))
    weights, rates = [], []
    for _ in range(3):
        data = loop_of(small_study, CNN(width=0.03), epochs=1).data
        data.fit_round()
        module = QCNet.load_from_checkpoint(data.checkpoint)
        weights.append(module.trunk[0].weight.detach())
        rates.append(module.hparams["learning_rate"])
    assert rates == pytest.approx([1e-3, 1e-4, 1e-4])
    assert 0 < (weights[1] - weights[0]).norm() < 0.1 * weights[0].norm()
    assert (
        loop_of(small_study, CNN(width=0.05), epochs=1).train().module.hparams["learning_rate"]
        == 1e-3
    )


def test_head_only_rounds_change_the_dense_layers_alone(small_study):
    loop = loop_of(small_study, CNN(**NARROW, head_only=True), epochs=1)
    answer(loop, range(8, 16))
    first = loop.train().module.state_dict()
    answer(loop, range(16, 48))
    second = loop.train().module.state_dict()
    changed = {name.split(".")[0] for name in first if not torch.equal(first[name], second[name])}
    assert changed == {"head"}
    rows = np.arange(48, 72)
    assert np.mean(loop.probabilities(rows).argmax(axis=1) == [0] * 12 + [1] * 12) >= 0.9
    reloaded = loop.probabilities(rows, qcnet.load(small_study.folder))
    assert np.allclose(loop.probabilities(rows), reloaded, atol=1e-5)


def test_no_epoch_opens_a_slide_and_no_crop_repeats_in_a_worker(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 2, label=["thin", "FAT"])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=1))
    data = ActiveLearningDataModule(study, CNN(batch_size=4))
    loader = data.train_dataloader()
    for slide in (tmp_path / "slide").iterdir():
        slide.unlink()
    crops = [crop for _ in range(3) for batch, _ in loader for crop in batch]
    assert crops[0].shape == (4, 100, 100)
    assert len({crop.numpy().tobytes() for crop in crops}) == 3 * 24


def test_the_scorer_needs_no_label_and_ignores_candidate_order(tmp_path, make_cohort):
    make_cohort(tmp_path, 1)
    rgb, truth, fat = (
        np.array(Image.open(tmp_path / f"{n}/s0.png"))[:, :192] for n in ("slide", "truth", "fat")
    )
    masks = np.array([[truth, fat, np.roll(truth, 12, axis=0), 0 * truth]])
    scorer = qcnet.load()
    quality, order = scorer.score([rgb], masks), [2, 0, 3, 1]
    assert quality[0, 0] > quality[0, 1] > max(quality[0, 2:])
    assert np.allclose(
        scorer.predict([rgb], masks[:, order]), scorer.predict([rgb], masks)[:, order]
    )
    assert scorer.score([rgb], masks[:, :1]) == pytest.approx(quality[0, 0], abs=1e-3)


def test_a_cnn_that_saw_a_patient_now_held_out_is_not_started_from(make_cohort, tmp_path):
    rates = []
    for split in ("train", "test", "test"):
        manifest = make_cohort(tmp_path, 3, label=["thin", "fat", "thin"], split=["", "", split])
        study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
        model = loop_of(study, CNN(width=0.03), epochs=1).train()
        rates.append(model.module.hparams["learning_rate"])
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4])


def test_the_scorer_refuses_a_scan_too_coarse_to_show_nuclei(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 2, mpp=[0.25, 2])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=512, workers=0))
    assert set(study.slide_of[ActiveLearningDataModule(study, Scorer()).pool()]) == {0}
    assert "s1.png has 2 µm/px" in study.failures["s1"]


def test_balanced_draws_take_each_class_equally_often(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 4, label=["thin", "fat", "thin", "thin"])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))
    for balanced, expected in ((False, [54, 18]), (True, [36, 36])):
        cnn = CNN(balanced=balanced, crops_per_epoch=144)
        loader = ActiveLearningDataModule(study, cnn).train_dataloader()
        assert (torch.cat([targets for _, targets in loader]).bincount() // 2).tolist() == expected


def test_the_taught_cnn_needs_no_label_never_sees_the_test_split_and_is_started_from(
    make_cohort, tmp_path, monkeypatch
):
    manifest = make_cohort(tmp_path, 4, split=["", "", "test", "test"])
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=192, workers=0))
    read, real = set(), Study.read
    monkeypatch.setattr(Study, "read", lambda self, p: read.add(p.slide) or real(self, p))
    loop = loop_of(study, CNN(**NARROW, crops_per_epoch=160, teacher_epochs=2), epochs=1)
    taught = loop.train()
    assert (taught.card.round, taught.card.labels, read) == (0, 0, {"s0", "s1"})
    rows = np.flatnonzero(study.slide_of >= 2)
    assert np.array_equal(loop.probabilities(rows).argmax(axis=1), study.slide_of[rows] % 2)
    read.clear()
    answer(loop, [study.rows("s0")[0], study.rows("s1")[0]])
    assert loop.train().module.hparams["learning_rate"] == pytest.approx(0.001)
    assert read == {"s0", "s1"}


def test_a_label_overrules_the_teacher_on_its_own_patch_alone(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 2, label=["fat", ""])  # where the truth is thin, and then fat
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=256, workers=0))
    data = ActiveLearningDataModule(study, cnn := CNN(crops_per_epoch=40, teacher_epochs=1))
    (before,), (after,) = (taught_batches(cnn, data, labelled) for labelled in (False, True))
    changed = (before[1] != after[1]).any(1)
    assert changed.sum() == 20 and torch.equal(before[0], after[0])
    assert before[1][changed, 1].mean() < 0.5 < after[1][changed, 1].mean()
    truth = torch.nn.functional.avg_pool2d(before[0][~changed, 3].float(), 4)
    assert np.corrcoef(truth.flatten(), before[2][~changed].flatten())[0, 1] > 0.7


def test_training_goes_on_where_compiling_fails(small_study, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    settings = TrainerSettings(max_epochs=1, compile=True, accelerator="cpu")
    loop = Loop(ActiveLearningDataModule(small_study, CNN(width=0.03), settings), Uncertainty())
    answer(loop, range(8, 16))
    assert len(loop.train().history) == 1
    reloaded = loop.probabilities(np.arange(4), qcnet.load(small_study.folder))
    assert np.array_equal(loop.probabilities(np.arange(4)), reloaded)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("learner", [CNN(**NARROW), Scorer(fine_tune_epochs=1)], ids=repr)
def test_a_round_runs_on_cuda(small_study, learner):
    settings = TrainerSettings(max_epochs=4, accelerator="cuda")
    loop = Loop(ActiveLearningDataModule(small_study, learner, settings), Uncertainty())
    answer(loop, range(48))
    loop.train()
    choices = loop.probabilities(np.arange(48, 72)).argmax(axis=1)
    assert np.mean(choices == [0] * 12 + [1] * 12) >= 0.9

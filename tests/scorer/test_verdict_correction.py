"""Answers about nuclei and fields, from a laboratory that disagrees with the scorer."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import qcnet
from qcnet.active.loop import Loop
from qcnet.active.nucleus_oracle import NucleusOracle, merged_pq
from qcnet.active.probes import Prober
from qcnet.active.strategies import Random
from qcnet.core.geometry import Box
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.learners import Scorer
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nuclei import instance_faults as faults
from qcnet.nuclei.verdicts import Verdict
from qcnet.study.marks import Mark, Nucleus, Probe

SETTINGS = qcnet.StudySettings(patch_px=128, workers=0, own=False, check_alignment=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In `keen.csv` the truth has shapes where the scorer sees nothing; in `tight.csv` it is drawn
    tightly. The candidate of that name follows it, and `plain` follows the scorer."""
    folder, rng = tmp_path_factory.mktemp("laboratory"), np.random.default_rng(0)
    rgb, seen = draw_tissue((768, 256), 0.5, seed=905, glass=False)
    Image.fromarray(rgb).save(folder / "slide.png")
    masks = {"plain": (seen := seen.astype(np.int32))}
    tight = seen * (ndimage.distance_transform_edt(seen) > 2)
    for name, truth in {"keen": faults.with_spurious(seen, 0.5, 0.6, rng), "tight": tight}.items():
        masks |= {f"{name}_truth": truth, name: faults.with_missed(truth, 0.5, 0.1, rng)}
        (folder / f"{name}.csv").write_text(
            f"slide,mpp,truth,candidate:{name},candidate:plain\n"
            f"slide.png,0.5,{name}_truth.png,{name}.png,plain.png"
        )
    for name, labels in masks.items():
        Image.fromarray(np.uint16(labels + (labels > 0) * 300)).save(folder / f"{name}.png")
    study = qcnet.Study.open(folder / "keen.csv", folder / "study", SETTINGS)
    study.table(Scorer().encoder(study))
    return folder


@pytest.fixture
def loop(folder, tmp_path, request):
    shutil.copytree(folder / "study/cache", tmp_path / "cache")
    study = qcnet.Study.open(folder / getattr(request, "param", "keen.csv"), tmp_path, SETTINGS)
    return Loop(Scorer().data(study, TrainerSettings()), Random())


def judged(loop, model=None):
    (slide,) = loop.study.slides
    return (model or loop.model).for_slide(slide).judged(slide)


def pq_of(loop):
    return merged_pq(loop.study, loop.model, np.ones(len(loop.study), bool))


def answer(loop, count, **options):
    prober, rng = Prober(loop), np.random.default_rng(0)
    marks = [NucleusOracle(loop.study).mark(each, rng) for each in prober.ask(count, **options)]
    prober.submit(marks)
    return marks


@pytest.mark.parametrize("loop", ["tight.csv"], indirect=True)
def test_answers_about_nuclei_raise_the_merged_pq_and_survive_a_checkpoint(loop, tmp_path):
    before = pq_of(loop)
    for _ in range(3):
        answer(loop, 15, kinds=["nucleus"])
        loop.train()
    assert pq_of(loop) > before + 0.1
    loop.model.save(tmp_path / "taught.ckpt")
    taught, loaded = judged(loop), judged(loop, qcnet.load(tmp_path / "taught.ckpt"))
    np.testing.assert_allclose(taught.verdicts.chances.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(loaded.verdicts.chances, taught.verdicts.chances)
    np.testing.assert_array_equal(loaded.contrasts(np.arange(9)), taught.contrasts(np.arange(9)))


def test_clicks_bring_dropped_nuclei_back_and_raise_the_expected_count(loop):
    before, pq = judged(loop).verdicts, pq_of(loop)
    answer(loop, 25, kinds=["field"])
    loop.train()
    after = judged(loop).verdicts
    assert pq_of(loop) > pq + 0.03
    assert after.expected.counts.sum() > 1.1 * before.expected.counts.sum()


def test_fields_without_clicks_say_that_what_was_dropped_there_is_not_real(loop):
    before, prober = judged(loop).verdicts, Prober(loop)
    prober.submit([Mark(each) for each in prober.ask(25, kinds=["field"])])
    loop.train()
    after, unseen = judged(loop).verdicts, before.chances[:, Verdict.SPURIOUS] > 0.5
    assert after.confidence[unseen].mean() < before.confidence[unseen].mean()
    assert after.expected.counts.sum() < before.expected.counts.sum()


def test_the_audit_teaches_nothing(loop):
    before = judged(loop).verdicts
    assert {each.probe.kind for each in answer(loop, 20, aim="result")} == {"nucleus", "field"}
    after = judged(loop, loop.data.learner.fit(loop.data)).verdicts
    np.testing.assert_array_equal(after.chances, before.chances)
    np.testing.assert_array_equal(after.expected.counts, before.expected.counts)


def test_an_answer_leaves_less_to_learn_from_its_like_and_none_from_a_changed_nucleus(loop):
    before = judged(loop)
    row = np.abs(before.verdicts.confidence - 0.5).argmin(keepdims=True)
    nucleus = Nucleus.at(before.verdicts, row[0], loop.study.classes)
    for each, used in ((replace(nucleus, area_um2=999), 0), (nucleus, 1)):
        probe = Probe("nucleus", "slide", Box(0, 0, 64, 64), (each,))
        Prober(loop).submit([Mark(probe, Verdict.RIGHT)])
        model = loop.data.learner.fit(loop.data)
        left, whole = (np.linalg.norm(of.contrasts(row)) for of in (judged(loop, model), before))
        assert model.nuclei.answers == used and (left < 0.99 * whole) == used

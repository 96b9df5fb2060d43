"""Questions about nuclei and fields, put to a model whose errors are known."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from qcnet import QcnetError, Study
from qcnet.active.accuracy import RESULT, Accuracy, Evidence
from qcnet.active.loop import Loop
from qcnet.active.probes import Prober
from qcnet.active.strategies import Random
from qcnet.learn.learners import Forest
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.nuclei.verdicts import Expected, Overlaps, Verdict, Verdicts
from qcnet.study.label_table import export_labels, import_labels, read_labels
from qcnet.study.marks import Fields, Mark, marks
from qcnet.study.standing import standing

COUNT = 400


class World:
    """Each slide has 400 true nuclei and two versions of each, and a model that flatters them."""

    judges_nuclei = True

    def __init__(self, study, informed=True):
        self.encoder, rng = Forest().encoder(study), np.random.default_rng(1)
        self.slides, self.study, self.truth = {}, study, {}
        for slide in study.slides:
            centres = rng.random((COUNT, 2)) * (254, 190)
            chance = rng.beta(1.2, 0.5, 2 * COUNT)
            told = np.float32(chance**0.5 if informed else rng.permutation(chance))
            pairs = np.arange(COUNT, dtype=np.int32), np.arange(COUNT, 2 * COUNT, dtype=np.int32)
            ones = np.ones(COUNT, np.float32)
            self.truth[slide.id] = rng.random(2 * COUNT) < chance
            self.slides[slide.id] = Verdicts(
                np.repeat(np.uint8([0, 1]), COUNT),
                np.concatenate([centres, centres + 1]),
                np.full(2 * COUNT, 30, np.float32),
                np.column_stack([told, *[(1 - told) / 4] * 4]),
                np.full(2 * COUNT, 0.8, np.float32),
                Overlaps(*pairs, 0.6 * ones, ones),
                Expected(centres, 0.9 * ones, np.zeros((COUNT, 2), bool)),
            )
        self.loop = loop = Loop(Forest().data(study, TrainerSettings()), Random(), 0.2)
        loop.model = self
        self.prober = Prober(loop)

    def for_slide(self, slide):
        return self

    def judged(self, slide):
        return SimpleNamespace(
            verdicts=self.slides[slide.id], contrasts=lambda rows: np.ones((len(rows), 1))
        )

    def answer(self, probe):
        verdicts, right = self.slides[probe.slide], self.truth[probe.slide]
        rows = np.array([each.row(verdicts, self.study.classes) for each in probe.nuclei], int)
        if probe.kind == "nucleus":
            return Mark(probe, Verdict.RIGHT if right[rows[0]] else Verdict.OUTLINE)
        centres = np.delete(verdicts.expected.centres, rows[right[rows]] % COUNT, axis=0)
        inside = ((centres >= probe.box[:2]) & (centres < probe.box.corners[2:])).all(axis=1)
        return Mark(probe, clicks=tuple(map(tuple, centres[inside].tolist())))

    def figures(self, name):
        found = right = 0
        for slide in self.study.slides:
            verdicts, kept = self.prober.result(slide)
            among = verdicts.candidate == self.study.classes.index(name) if name else kept
            found, right = found + among.sum(), right + self.truth[slide.id][among].sum()
        true = COUNT * len(self.slides)
        return right / found, right / true, 2 * right / (found + true)

    def audit(self, seed, **counts):
        """So many questions of each aim."""
        rng = np.random.default_rng(seed)
        return [p for aim, n in counts.items() for p in self.prober.ask(n, (), aim, rng=rng)]

    def measured(self, answers):
        probes = [each.probe for each in answers]
        return Accuracy.weighed(self.prober.evidence(answers), self.study.classes, probes)


def covers(intervals, truths):
    return [each.low <= truth <= each.high for each, truth in zip(intervals, truths, strict=True)]


@pytest.mark.parametrize("informed", [True, False])
def test_the_intervals_hold_whatever_the_model_s_errors(small_study, informed):
    world, covered = World(small_study, informed), []
    for seed in range(12):
        found = world.measured([*map(world.answer, world.audit(seed, result=40, candidates=80))])
        for name in (RESULT, "fat"):
            covered += covers(found.sets[name], world.figures(name))
        assert found.sets[RESULT].f1.half_width < 0.2
    assert np.mean(covered) > 0.9


def test_an_audit_of_the_result_is_the_narrower_and_says_nothing_of_candidates(small_study):
    world = World(small_study)
    alone, shared = (
        world.measured([*map(world.answer, world.audit(0, **{aim: 200}))])
        for aim in ("result", "candidates")
    )
    assert alone.sets[RESULT].f1.half_width < 0.85 * shared.sets[RESULT].f1.half_width
    assert not any(alone.sets["fat"]) and all(shared.sets["fat"])
    assert "candidates are not measured" in " ".join(alone.sentences())
    assert "candidates are not measured" not in " ".join(shared.sentences())


def test_a_result_that_has_changed_since_its_audit_is_not_vouched_for(small_study):
    """The model comes to prefer, for a third of the nuclei, a version that is never right."""
    world = World(small_study)
    answers = [*map(world.answer, world.audit(0, result=300))]
    before = world.measured(answers).sets[RESULT].precision
    for slide in small_study.slides:
        verdicts, kept = world.prober.result(slide)
        swapped = ~kept & np.roll(kept, COUNT) & (np.arange(2 * COUNT) % COUNT < COUNT / 3)
        verdicts.chances[swapped, 0], verdicts.chances[np.roll(swapped, COUNT), 0] = 0.6, 0.01
        world.truth[slide.id][swapped] = False
    world.prober = Prober(world.loop)
    after = world.measured(answers).sets[RESULT].precision
    assert after.low < world.figures(RESULT)[0] < before.low


def test_one_answer_serves_every_candidate_with_that_very_outline(small_study):
    world = World(small_study)
    for name, verdicts in world.slides.items():
        verdicts.overlaps.iou[:], world.truth[name][COUNT:] = 1, world.truth[name][:COUNT]
    probes = world.audit(0, candidates=100)
    evidence = world.prober.evidence([*map(world.answer, probes)])
    assert all(min(row[-2:]) >= 0 for each in evidence for row in each.nuclei)
    found = world.measured([*map(world.answer, probes)])
    assert all(covers(found.sets["thin"] + found.sets["fat"], 2 * world.figures("fat")))


def test_questions_asked_a_few_at_a_time_are_spread_evenly_over_the_slides(small_study):
    world = World(small_study)
    for _ in range(15):
        world.prober.submit([*map(world.answer, world.prober.ask(6, (), "result", ["nucleus"]))])
    counts = np.unique([each.probe.slide for each in marks(small_study)], return_counts=True)[1]
    assert np.abs(counts - 90 / len(small_study.slides)).max() <= 2


def test_marks_are_stored_undone_exported_and_never_asked_twice(small_study, tmp_path):
    world = World(small_study)
    prober, answers = world.prober, []
    for aim, count in (("teach", 10), ("candidates", 30), ("result", 40)):
        answers += (new := [world.answer(probe) for probe in prober.ask(count, (), aim)])
        action = prober.submit(new)
    latest = list({each.probe.key: each for each in answers}.values())
    assert len({(each.probe.key, each.probe.audit) for each in answers}) == 80
    assert marks(small_study) == latest and not len(standing(small_study))
    measured = prober.accuracy()
    audited = [each for each in answers if each.probe.audit]
    assert len(audited) == 70 and measured.answers == sum(each.cost for each in audited)
    assert "judgement of the person" in " ".join(measured.sentences())
    assert measured.more_answers(0.02) > 3 * measured.more_answers(0.04) > 0
    evidence = [Evidence.restored(each.stored()) for each in prober.evidence(answers)]
    assert Accuracy.of(evidence, small_study.classes, small_study.labels) == measured

    export_labels(small_study.folder, tmp_path / "labels.csv")
    other = Study(small_study.entries, tmp_path / "other", small_study.settings)
    assert import_labels(other, read_labels(tmp_path / "labels.csv"), "test") == len(latest)
    np.testing.assert_allclose(World(other).prober.accuracy().sets[""], measured.sets[""], 1e-4)

    small_study.labels.undo("test", action)
    assert marks(small_study) == list({each.probe.key: each for each in answers[:40]}.values())
    small_study.labels.redo("test", action)
    assert prober.accuracy() == measured


def test_the_strategy_asks_about_the_doubtful_and_a_changed_nucleus_is_not_found(small_study):
    world = World(small_study)
    doubts = [
        np.mean([p.expected * (1 - p.expected) for p in world.prober.ask(60, (), aim, ["nucleus"])])
        for aim in ("teach", "candidates")
    ]
    assert doubts[0] > 1.3 * doubts[1]
    (probe,) = world.prober.ask(1, kinds=["nucleus"])
    verdicts = world.slides[probe.slide]
    assert probe.nuclei[0].row(verdicts, ("renamed", "too")) is not None
    assert (
        probe.nuclei[0].row(replace(verdicts, areas_um2=verdicts.areas_um2 * 2), ("a", "b")) is None
    )


def test_nuclei_are_asked_about_once_the_fields_have_run_out(small_study):
    prober = World(small_study).prober
    fields = prober.ask(100, (), "result", ["field"])
    assert len(fields) == len(small_study)
    probes = prober.ask(40, {each.key for each in fields}, "result")
    assert [each.kind for each in probes] == 40 * ["nucleus"]


def test_a_bad_mark_stores_nothing(small_study):
    prober = World(small_study).prober
    (field,) = prober.ask(1, kinds=["field"])
    for bad in (Mark(field, Verdict.RIGHT), Mark(field, clicks=((-1.0, np.nan),))):
        with pytest.raises(QcnetError):
            prober.submit([Mark(field), bad])
    assert not small_study.labels.revision()


def test_fields_of_at_most_32_microns_cover_each_pixel_once(small_study):
    settings = replace(small_study.settings, patch_px=300, classes=["a", "b"])
    entry = replace(small_study.entries[0], mpp=0.46)
    (slide,) = Study([entry], small_study.folder / "coarse", settings).slides
    fields, owner = Fields(slide), np.zeros((192, 256))
    for number in np.flatnonzero(fields.real):
        box = fields.box(number)
        owner[box.y : box.bottom, box.x : box.right] += 1
        assert max(box.size) * 0.46 <= 32
        assert fields.sums(np.array([[box.right - 0.5, box.y]]), np.ones(1))[number] == 1
    assert (owner == 1).all()


def test_nuclei_that_had_no_chance_of_being_drawn_are_not_measured(small_study, tmp_path):
    def audit(study, count):
        world = World(study)
        if count:
            world.prober.submit([world.answer(p) for p in world.prober.ask(count, (), "result")])
        return world.prober.accuracy()

    assert audit(small_study, 60).unreached == 0
    shutil.copy(tmp_path / "data/fat/s2.png", tmp_path / "data/fat/s0.png")
    changed = Study(small_study.entries, small_study.folder, small_study.settings)
    assert [audit(changed, count).unreached for count in (0, 5, 40)] == [1, 1, 0]

"""The audit of patches: a fixed sample of the cohort, shown only beside what it measured."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from qcnet import Study, StudySettings
from qcnet.active.advice import Advice
from qcnet.active.audit import Audit, accuracy_interval, audit_of
from qcnet.active.loop import Loop
from qcnet.active.strategies import Random, Uncertainty
from qcnet.core.geometry import Grid
from qcnet.learn.learners import Forest
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.label_table import export_labels, import_labels, read_labels
from qcnet.study.labels import Said, View
from qcnet.study.sampling import chances, places


def right(patch):
    return ["thin", "fat"][int(patch.slide[1]) % 2]


def loop_of(study, strategy=Uncertainty()):  # noqa: B008
    return Loop(Forest(trees=10).data(study, TrainerSettings()), strategy, 0.4)


def answer(loop, count, label=right):
    questions = loop.questions(count)
    loop.submit(
        {q.patch: label(q.patch) if q.audit else right(q.patch) for q in questions}, audit=questions
    )
    return [question.patch for question in questions if question.audit]


def test_with_equal_weights_the_interval_is_clopper_and_pearsons():
    exact = stats.binomtest(34, 40).proportion_ci()
    assert accuracy_interval(np.arange(40) < 34, np.full(40, 7.0)) == pytest.approx(exact)


def test_the_findings_follow_the_answers():
    hits, half = np.arange(100) % 10 > 0, np.arange(100) % 2 > 0
    said = " ".join(Audit.of(3, hits, np.ones(100), 10, ("low", half)).sentences())
    assert "90% of 100 audit answers from 10 slides" in said and "Mixing beats using low" in said
    assert "does not show" in Audit.of(3, half, np.ones(100), 10, ("low", half)).sentences()[1]


def test_the_sample_is_the_same_whatever_the_strategy_asked_and_however_slides_arrived(small_study):
    late = Study(small_study.entries, small_study.folder / "late", small_study.settings)
    first = Study(small_study.entries[:2], late.folder, small_study.settings)
    staggered = answer(loop_of(first, Random()), 20) + answer(loop_of(late, Random()), 72)
    loop = loop_of(small_study)
    loop.submit({patch: right(patch) for patch in loop.propose(72)})  # the pool is now spent
    assert sorted(answer(loop, 72)) == sorted(staggered) and 18 < len(staggered) < 40


def test_early_slides_are_weighted_down_even_through_a_table_and_none_is_a_miss(
    small_study, tmp_path
):
    folder, settings = small_study.folder, small_study.settings
    early = loop_of(Study(small_study.entries[:2], folder, settings))
    held = next(question for question in reversed(early.questions(24)) if question.audit)
    questions = early.questions(24, exclude=[held.patch])
    early.submit(
        {q.patch: "none" if q.audit else right(q.patch) for q in questions}, audit=questions
    )
    loop = loop_of(small_study)
    loop.submit({held.patch: "none"}, audit=[held])  # on screen while the others arrived
    loop.train()
    assert audit_of(folder).accuracy == 0 and "nothing of 4 slides" in audit_of(folder).caveats[0]

    later = answer(loop, 10)
    loop.train()
    place = np.concatenate([places(slide, 0) for slide in small_study.slides])
    first, rest = place[:24], place[[small_study.row(patch) for patch in later]]
    misses, hits = (first <= 0.4).sum() / first[first <= 0.4].max(), len(rest) / rest.max()
    assert audit_of(folder).accuracy == pytest.approx(hits / (hits + misses))

    export_labels(folder, tmp_path / "labels.csv")
    other = Study(small_study.entries, tmp_path / "other", settings)
    import_labels(other, read_labels(tmp_path / "labels.csv"), "test")
    loop_of(other).train()
    assert audit_of(other.folder).accuracy == pytest.approx(audit_of(folder).accuracy)


def test_an_audit_is_given_only_for_what_it_measured(small_study, tmp_path):
    loop, folder, entries = loop_of(small_study), small_study.folder, small_study.entries
    audited = answer(loop, 40)
    loop.train()
    model = loop.data.checkpoint
    assert audit_of(folder, model, entries[::-1]).count == len(audited)
    assert audit_of(folder, None, entries) is audit_of(folder, model, entries[1:]) is None
    assert audit_of(folder, model, entries, "pq") and not audit_of(folder, model, entries, "dice")
    correction = loop.submit({audited[0]: "tie"})
    assert audit_of(folder) is None
    small_study.labels.undo("test", correction)
    assert audit_of(folder, model, entries)
    Image.new("L", (256, 192)).save(tmp_path / "data/thin/s2.png")
    assert audit_of(folder, model, entries) is None


def test_an_audit_answer_judges_only_the_choice_among_those_offered(small_study, tmp_path):
    answer(loop_of(small_study), 72)
    manifest = tmp_path / "data/cohort.csv"
    manifest.write_text(manifest.read_text().replace(",truth,", ",candidate:best,"))
    loop = loop_of(Study.open(manifest, small_study.folder, StudySettings(workers=0)))
    slides = loop.study.slide_of
    odds = np.column_stack([np.full(72, 0.7), 0.3 * (slides % 2 == 0), 0.3 * (slides % 2)])
    loop.model = SimpleNamespace(card=SimpleNamespace(round=None))
    loop.probabilities = lambda rows, model: odds[rows]
    audit = loop.audit()
    assert audit.accuracy == pytest.approx(1) and "only some of the candidates" in audit.caveats[-1]


def test_the_interval_covers_the_truth_when_slides_arrive_late_and_differ():
    """Only the weights: benchmarks/audit.py runs the whole loop."""
    rng, covered, widths = np.random.default_rng(0), [], []
    slide_of, grid = np.repeat(np.arange(10), 100), Grid(10, 10, 1, 1)
    hits = rng.random(1000) < np.linspace(0.99, 0.55, 10)[slide_of]
    for _ in range(200):
        place, said, rows = rng.random(1000), [], []
        for ready, count in ((1, 10), (2, 10), (5, 15), (10, 45)):
            frame, order = frozenset(map(str, range(ready))), np.argsort(place)
            for row in order[(slide_of[order] < ready) & ~np.isin(order, rows)][:count]:
                view = View("", str(slide_of[row]), grid, ())
                said.append(Said(view, 0, 0, "", True, place[row], frame))
                rows.append(row)
        low, high = accuracy_interval(hits[rows], 1 / np.array(chances(said)))
        wilson = stats.binomtest(int(hits[rows].sum()), 80).proportion_ci(method="wilson")
        covered.append(low <= hits.mean() <= high)
        widths.append((high - low) / (wilson.high - wilson.low))
    assert np.mean(covered) >= 0.92 and np.mean(widths) <= 1.5


def test_the_advice_follows_the_expected_gain_and_does_not_flip():
    def advice(changed, labels, stopped=False):
        now = np.tile(np.float32([0.95, 0.05]), (1000, 1))
        before = np.where(np.arange(1000)[:, None] < changed, now[:, ::-1], now)
        return Advice.of(now, before, (labels // 2, labels), 1, 10**6, stopped)

    assert advice(0, 100).stop and not advice(0, 10).stop and not advice(100, 100).stop
    assert advice(30, 400).gain < advice(30, 100).gain < advice(60, 100).gain
    assert not advice(30, 100).stop and advice(30, 100, stopped=True).stop


def test_a_model_that_has_stopped_changing_advises_stopping(small_study):
    loop = Loop(Forest(trees=10).data(small_study, TrainerSettings()), Random())
    for count, expected in ((24, None), (30, True)):
        loop.submit({patch: right(patch) for patch in loop.propose(count)})
        loop.train()
        assert (loop.advice() and loop.advice().stop) is expected

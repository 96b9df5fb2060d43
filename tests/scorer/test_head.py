from dataclasses import replace

import numpy as np
import pytest

import qcnet
from qcnet.learn.learners import Scorer
from qcnet.learn.scoring import probabilities
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.scorer.head import Head, Offsets
from qcnet.scorer.head_fit import fit_head, group_columns, worth
from qcnet.study.settings import StudySettings
from qcnet.study.standing import Standing
from qcnet.study.study import Study

ROWS = np.arange(8 * 48)
SLIDE = ROWS // 48


@pytest.fixture(scope="module")
def study(make_cohort, tmp_path_factory):
    """Eight slides of 6 × 8 patches and three candidates, from two sites."""
    folder, truths = tmp_path_factory.mktemp("head"), [f"truth/s{n}.png" for n in range(8)]
    columns = {"candidate:third": truths, "site": "aaaabbbb", "block": "12345678"}
    settings = StudySettings(patch_px=32, workers=0, check_alignment=False)
    study = Study.open(make_cohort(folder, 8, **columns), folder / "study", settings)
    assert np.array_equal(study.slide_of, SLIDE)
    return study


def embeddings(seed=0, spread=0.2):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(ROWS), 3, 6))
    values[..., 0] = 0.6 + spread * rng.random((len(ROWS), 3))
    return values


def answers(study, labels, rows=ROWS, **columns):
    """Each given by an action of its own, unless `columns` says otherwise."""
    codes = np.full(len(study), -1, np.int16)
    codes[rows] = np.broadcast_to(labels, len(study))[rows]
    given = Standing.of(study, codes)
    return replace(given, **{"actions": given.rows} | columns)


def fit(study, values, *given, **columns):
    return fit_head(Head.untrained(6), study, values.__getitem__, answers(study, *given, **columns))


def chances(study, head, values):
    parts = zip(study.slides, np.split(values, 8), strict=True)
    return np.concatenate([head.for_slide(slide).probabilities(own) for slide, own in parts])


def test_without_labels_it_follows_the_pretrained_estimate(study):
    values = embeddings()
    head = fit(study, values, 0, ROWS[:0])
    assert np.array_equal(chances(study, head, values).argmax(1), values[..., 0].argmax(1))
    assert np.allclose(head.quality(values), values[..., 0], atol=1e-5)
    assert head.rejection(values).max() < 0.5 < head.rejection(values / 2).min()


def test_it_recovers_a_simulated_taste_with_calibrated_probabilities(study):
    taste, train, test = np.array([20, 1, -0.7, 0, 0, 0]), embeddings(), embeddings(2)
    noise = np.random.default_rng(1).gumbel(size=train.shape[:2])
    head, odds = fit(study, train, (train @ taste + noise).argmax(1)), np.exp(test @ taste)
    assert np.abs(head.probabilities(test) - odds / odds.sum(1, keepdims=True)).mean() < 0.04
    assert np.array_equal(head.quality(test).argmax(1), head.probabilities(test).argmax(1))


def test_an_answer_compares_only_what_was_offered(study):
    values = embeddings()
    values[:, 2, 0] = 0.9  # far better, and added after the answers were given
    offered = np.tile([True, True, False], (len(ROWS), 1))
    for labels in (values[:, :2, 0].argmax(1), study.answers.index("tie")):
        head = fit(study, values, labels, offered=offered)
        assert np.mean(chances(study, head, values).argmax(1) == 2) > 0.9
    head = fit(study, values, study.answers.index("none"), offered=offered)
    assert head.rejection(values[:, :2]).min() > head.rejection(values).min()


def test_ties_make_it_less_sure(study):
    values = embeddings()
    sure = Head.untrained(6).probabilities(values).max(1).mean()
    tied = fit(study, values, study.answers.index("tie"))
    assert tied.probabilities(values).max(1).mean() < sure - 0.15


def test_none_answers_move_the_bar_for_what_is_acceptable(study):
    values = embeddings()
    poor = values[..., 0].max(1) < 0.75
    labels = np.where(poor, study.answers.index("none"), values[..., 0].argmax(1))
    assert np.mean((fit(study, values, labels).rejection(values) > 0.5) == poor) > 0.8


def test_a_slides_quirk_is_learnt_there_and_not_carried_to_new_slides(study):
    values, quirks = embeddings(), 4 * np.eye(3)[SLIDE % 3]
    values[..., 1:4] = 3 * np.eye(3)[SLIDE % 3, :, None] * np.eye(3)[SLIDE // 3, None]  # its look
    labels, before = (35 * values[..., 0] + quirks).argmax(1), values[..., 0].argmax(1)
    head = fit(study, values, labels, ROWS[(ROWS % 2 == 0) & (SLIDE < 6)])
    unasked = (ROWS % 2 == 1) & (SLIDE < 6)
    right = chances(study, head, values).argmax(1) == labels
    assert right[unasked].mean() > 0.9 > 0.6 > (before == labels)[unasked].mean()
    fresh = embeddings(1)
    agrees = chances(study, head, fresh).argmax(1) == fresh[..., 0].argmax(1)
    assert agrees[SLIDE >= 6].mean() > 0.85


def test_a_slide_without_answers_follows_its_group(study):
    values = embeddings()
    labels = (35 * values[..., 0] + 4 * np.eye(3)[SLIDE // 4]).argmax(1)
    head = fit(study, values, labels, ROWS[SLIDE % 4 != 3])
    assert group_columns(study.slides) == ["site"]
    for slide, favourite in ((3, 0), (7, 1)):
        offsets = head.for_slide(study.slides[slide]).offset.mean
        assert offsets[favourite] - offsets[1 - favourite] > 1


def test_offsets_follow_candidates_by_name_through_a_checkpoints_arrays(study):
    values, slide = embeddings(), study.slides[0]
    head = fit(study, values, 1, ROWS[:9])
    again = Head.of(head.arrays(), 6)
    assert np.array_equal(chances(study, again, values), chances(study, head, values))
    renamed = Offsets(["fat", "gone", "thin"], head.offsets.columns, head.offsets.known)
    first, _, third = head.offsets.on(slide).mean
    assert renamed.on(slide).mean.tolist() == [third, first, 0]
    for name in ("names", "offsets"):
        with pytest.raises(ValueError, match=r"offsets|Expecting"):
            Head.of(head.arrays() | {name: head.arrays()[name][:-1]}, 6)


def test_a_stroke_is_one_action_on_neighbours_with_one_label(study):
    at = {(x // 32, y // 32): row for row, (x, y) in enumerate(study.slides[0].corners.tolist())}
    cells = [(0, 0), (1, 0), (1, 1), (2, 1), (3, 1), (7, 5)]
    rows, labels, actions = [at[cell] for cell in cells], 0 * ROWS, 0 * ROWS
    labels[at[2, 1]], actions[at[3, 1]] = 1, 1
    given = answers(study, labels, [*rows, *range(48, 96)])
    counts = dict(
        zip(given.rows, worth(study, replace(given, actions=actions[given.rows])), strict=False)
    )
    assert [counts.pop(row) for row in rows] == pytest.approx([1 / 6] * 3 + [1] * 3)
    assert sum(counts.values()) == pytest.approx(0.5)


@pytest.mark.parametrize("patches", [4, 16])
@pytest.mark.parametrize("lead", [0.04, 0.1])
def test_one_wrong_stroke_changes_few_confident_patches(study, patches, lead):
    values = embeddings(spread=0.04)
    values[:, 0, 0] += lead
    values[..., 1:] = values[:1, :, 1:]  # every patch looks like those of the stroke
    before = Head.untrained(6).probabilities(values)
    head = fit(study, values, 1, ROWS[:patches], actions=np.zeros(patches, int))
    changed = chances(study, head, values).argmax(1) != before.argmax(1)
    assert changed[(before.max(1) > 0.75) & (SLIDE == 0) & (patches <= ROWS)].mean() < 0.1


def test_a_round_keeps_each_slides_offsets(small_study):
    study, rows = small_study, np.arange(len(small_study))
    for row in (0, 2, 5, 12, 14, 17):
        study.record({study.patch(row): "fat" if row < 12 else "thin"}, "person")
    model = Scorer().data(study, TrainerSettings()).fit_round()
    loaded = qcnet.load(study.folder).fitted_to(study)
    assert np.array_equal(probabilities(loaded, study, rows), probabilities(model, study, rows))
    offsets = [loaded.for_slide(slide).head.offset.mean for slide in study.slides[:2]]
    assert np.diff(offsets[0]) > np.diff(offsets[1])

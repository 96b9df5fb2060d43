"""Verdicts and own nuclei over a slide of several tiles and blocks."""

import shutil

import numpy as np
import pytest
import shapely
from PIL import Image

import qcnet
from qcnet.core.geometry import Box
from qcnet.core.parallel import torch_threads_divided
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.checkpoints import shipped_scorer
from qcnet.learn.scoring import score_slides
from qcnet.nuclei import instance_faults as faults
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Verdict
from qcnet.scorer.belief import instances
from qcnet.scorer.weights import Weights

RGB, TRUTH = draw_tissue((1200, 300), 0.5, seed=905, glass=False)
WHOLE = Box(0, 0, 1200, 300)


def opened(folder, workers=0, **settings):
    study = qcnet.Study.open(
        folder / "cohort.csv",
        folder / "study",
        qcnet.StudySettings(patch_px=128, workers=workers, **settings),
    )
    model = qcnet.load().fitted_to(study)
    (scored,) = score_slides(model, study)
    return study.slides[0].sources.open(), model.judged(scored.slide), scored.scores


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("judged"), np.random.default_rng(0)
    Image.fromarray(RGB).save(folder / "slide.png")
    masks = {
        "truth": TRUTH,
        "misses": faults.with_missed(TRUTH, 0.5, 0.3, rng),
        "splits": faults.with_split(TRUTH, 0.5, 0.3, rng),
    }
    for name, labels in masks.items():
        Image.fromarray((labels + (labels > 0) * 300).astype(np.uint16)).save(
            folder / f"{name}.png"
        )
    (folder / "cohort.csv").write_text(
        "slide,mpp,truth,candidate:misses,candidate:splits\nslide.png,0.5,truth.png,misses.png,splits.png"
    )
    return folder


@pytest.fixture(scope="module")
def judged(folder):
    sources, judged, scores = opened(folder)
    assert len(judged.blocks) > 2
    return (
        sources,
        judged.verdicts,
        Nuclei.joined([each.nuclei() for each in judged.blocks]),
        scores,
    )


def test_every_nucleus_has_one_verdict_and_keeps_its_id(judged):
    sources, verdicts, nuclei, _ = judged
    np.testing.assert_allclose(verdicts.centres, nuclei.centres, atol=0.02)
    for k, candidate in enumerate(sources.candidates):
        own, source = nuclei[verdicts.candidate == k], candidate.nuclei(WHOLE)
        assert sorted(zip(own.ids, own.areas, strict=True)) == sorted(
            zip(source.ids, source.areas, strict=True)
        )


def test_overlaps_are_found_once_each_across_blocks(judged):
    _, verdicts, nuclei, _ = judged
    first, second = shapely.STRtree(nuclei.outlines).query(nuclei.outlines)
    shared = shapely.area(shapely.intersection(nuclei.outlines[first], nuclei.outlines[second]))
    expected = np.column_stack([first, second])[(shared > 0) & (first < second)]
    assert sorted(np.column_stack(verdicts.overlaps[:2]).tolist()) == sorted(expected.tolist())


def test_the_merged_set_has_no_overlaps_and_beats_each_candidate(judged):
    sources, verdicts, nuclei, _ = judged
    kept, truth = nuclei[fuse(verdicts)], sources.truth.nuclei(WHOLE)
    assert shapely.union_all(kept.outlines).area == pytest.approx(kept.areas.sum())
    merged, *singles = (
        Matching.within(each, truth, WHOLE).tally().pq
        for each in (kept, *(candidate.nuclei(WHOLE) for candidate in sources.candidates))
    )
    assert merged > max(singles) + 0.02


def test_each_candidate_is_charged_with_its_own_fault(judged):
    sources, verdicts, nuclei, scores = judged
    truth, splits = sources.truth.nuclei(WHOLE), verdicts.candidate == 1
    halves = Matching.within(nuclei[splits], truth, WHOLE).verdicts == Verdict.SPLIT
    assert np.mean(verdicts.fault[splits][halves] == Verdict.SPLIT) > 0.8
    assert (
        verdicts.confidence[splits][halves].mean()
        < verdicts.confidence[splits][~halves].mean() - 0.3
    )
    missed = Matching.within(nuclei[~splits], truth, WHOLE).missed.sum()
    assert verdicts.missed(0)[0] == pytest.approx(missed, rel=0.3)
    assert verdicts.missed(1)[0] < missed / 4
    assert np.mean(scores["pq:splits"]) == pytest.approx(verdicts.estimates(splits).pq[0], abs=0.1)


def test_own_nuclei_show_no_seam_and_need_no_second_look(folder, judged, monkeypatch):
    whole = instances(qcnet.load().encoder.weights.believe(RGB).maps)
    monkeypatch.setattr(Weights, "believe", None)
    sources, with_own, _ = opened(folder, own=str(shipped_scorer()))
    own = sources.candidates[-1].nuclei(WHOLE)
    assert np.count_nonzero(with_own.verdicts.candidate == 2) == len(own)
    assert len(own) == pytest.approx(len(np.unique(whole)) - 1, abs=2)
    astride = sources.candidates[-1].nuclei(Box(1010, 0, 28, 300))
    assert (
        len(astride)
        and np.isin(shapely.to_wkb(astride.outlines), shapely.to_wkb(own.outlines)).all()
    )
    assert Matching.within(own, sources.truth.nuclei(WHOLE), WHOLE).tally().pq > 0.6


def test_a_cache_cut_short_is_made_again(folder, judged):
    cache = folder / "study/cache"
    for path in (*cache.glob("verdicts/*/*.msgpack"), *cache.glob("belief/*/*.zst")):
        path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(opened(folder, own=False)[1].verdicts.chances, judged[1].chances)


def test_judging_in_processes_behind_the_network_changes_no_verdict(folder, tmp_path, monkeypatch):
    def chances(workers):
        copy = shutil.copytree(folder, tmp_path / str(workers), ignore=lambda *_: ["study"])
        with torch_threads_divided(1000):  # on one thread, sums round alike
            return opened(copy, workers)[1].verdicts.chances

    expected = chances(0)
    monkeypatch.setattr("qcnet.scorer.instance_encoder._BLOCKS_PER_CORE", 1)
    monkeypatch.setattr("qcnet.scorer.instance_encoder._BLOCKS_WORTH_PROCESSES", 1)
    np.testing.assert_allclose(chances(2), expected, atol=1e-4)

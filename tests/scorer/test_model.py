"""The shipped scorer on arrays."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import qcnet
from qcnet.imaging.noise import blurred
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.checkpoints import shipped_scorer
from qcnet.nuclei.faults import FAULTS
from qcnet.nuclei.instance_faults import with_merged, with_split
from qcnet.nuclei.metrics import Matching, dice

MPP = 0.5
DRAWN = [draw_tissue((256, 256), MPP, seed, glass=False) for seed in (901, 902, 903)]
IMAGES = np.stack([rgb for rgb, _ in DRAWN])


@pytest.fixture(scope="module")
def scorer():
    return qcnet.load()


@pytest.fixture(scope="module")
def masks():
    """The first candidate is the truth, and the last is empty."""
    rng = np.random.default_rng(0)
    return np.array(
        [[own > 0, *(fault(own, MPP, 0.6, rng) for fault in FAULTS.values())] for _, own in DRAWN]
    )


def test_the_reference_beats_every_fault_and_estimates_are_near_the_true_dice(scorer, masks):
    found = scorer.score(IMAGES, masks, MPP)
    assert (found[:, :1] > found[:, 1:]).all()
    assert np.abs(found - [[dice(mask, own[0]) for mask in own] for own in masks]).mean() < 0.08


def test_halved_and_merged_copies_of_equal_area_lose_by_pq(scorer):
    rng, rgb, truth = np.random.default_rng(0), IMAGES[:1], DRAWN[0][1]
    copies = truth, with_split(truth, MPP, 1, rng), with_merged(truth, MPP, 1, rng, gap_um=0)
    good, halved, merged = (
        scorer.score(rgb, each[None, None], MPP, "pq").item() for each in copies
    )
    assert good > merged and good > halved + 0.3
    assert halved < Matching.of_labels(copies[1], truth).tally().pq + 0.15
    assert np.ptp(scorer.score(rgb, np.array([copies]), MPP)) < 0.002
    assert scorer.predict(rgb, np.array([copies]), MPP).argmax() == 0


def test_copies_of_a_weak_candidate_do_not_outvote_a_good_one(scorer):
    truth = DRAWN[0][1]
    weak = with_split(truth, MPP, 0.6, np.random.default_rng(0))
    once, often = (
        scorer.score(IMAGES[:1], np.array([[truth, *[weak] * count]]), MPP, "pq")[0, :2]
        for count in (1, 5)
    )
    np.testing.assert_allclose(often, once, atol=0.002)
    assert often[0] > often[1] + 0.15


def test_the_order_of_candidates_changes_nothing(scorer, masks):
    forwards, backwards = (
        scorer.score(IMAGES, masks[:, :4][:, ::way], MPP, "pq") for way in (1, -1)
    )
    np.testing.assert_allclose(backwards[:, ::-1], forwards, atol=0.005)


@pytest.mark.parametrize("metric", ["pq", "dice"])
@pytest.mark.parametrize("colour", [(255, 255, 255), (235, 150, 200)])
def test_where_there_are_no_nuclei_the_empty_mask_is_right(scorer, masks, colour, metric):
    blank = np.full((1, 256, 256, 3), colour, np.uint8)
    nuclei, nothing = scorer.score(blank, masks[:1, [0, -1]], MPP, metric)[0]
    assert nothing > 0.9 and nuclei < 0.3


@pytest.mark.parametrize("side", [1, 33, 250])
def test_any_patch_size_is_accepted(scorer, masks, side):
    found = scorer.predict(IMAGES[:, :side, :side], masks[:, :2, :side, :side], MPP)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)


def test_a_map_of_probabilities_is_refused(scorer):
    with pytest.raises(qcnet.QcnetError, match="probabilit"):
        scorer.score(IMAGES[:1], 0.9 * blurred(DRAWN[0][1] > 0, 3)[None, None], MPP)


def test_a_saved_scorer_is_the_same_and_the_shipped_one_is_small(scorer, masks, tmp_path):
    scorer.save(path := tmp_path / "copy.ckpt")
    found = (
        each.score(IMAGES[:1], masks[:1, :3], MPP, "pq") for each in (scorer, qcnet.load(path))
    )
    np.testing.assert_array_equal(*found)
    assert shipped_scorer().stat().st_size < 8e6
    stored = torch.load(path, weights_only=True)
    stored["verdicts"]["weight1"] = stored["verdicts"]["weight1"][:3]
    torch.save(stored, path)
    with pytest.raises(qcnet.QcnetError, match="damaged"):
        qcnet.load(path)


def test_predicting_with_the_scorer_does_not_import_lightning(make_cohort, tmp_path):
    code = "import sys; from qcnet.cli.main import main; print(main(sys.argv[1:]), *sys.modules)"
    call = ["predict", make_cohort(tmp_path, 1), "--patch_px", "64", "--out", tmp_path / "out"]
    status, *modules = subprocess.check_output([sys.executable, "-c", code, *call]).split()
    assert status == b"0" and b"torch" in modules
    assert not {b"pytorch_lightning", b"matplotlib", b"sklearn"} & set(modules)


def test_estimates_follow_the_truth_in_patients_never_trained_on(scorer, real_data):
    folder, estimated, true = real_data / "monuseg", [], []
    for path in sorted((folder / "images").iterdir())[::3]:
        rgb, truth, *own = (
            np.asarray(Image.open(folder / kind / path.name))[:512, :512]
            for kind in ("images", "truth", "gain0.6", "gain0.9", "gain1.2")
        )
        estimated += list(scorer.score(rgb[None], np.array([own]))[0])
        true += [dice(mask > 0, truth > 0) for mask in own]
    assert np.corrcoef(estimated, true)[0, 1] > 0.85

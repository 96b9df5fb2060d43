from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from qcnet.core.errors import QcnetError
from qcnet.core.files import shipped
from qcnet.core.records import Patches
from qcnet.imaging.resize import resize, resize_mask
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.faults import FAULTS
from qcnet.nuclei.metrics import dice
from qcnet.scorer.area_network import working_views
from qcnet.scorer.module import Scorer

SHIPPED = shipped("checkpoints") / "scorer.ckpt"


@pytest.fixture(scope="module")
def scorer():
    return Scorer.load_from_checkpoint(SHIPPED)


@pytest.fixture(scope="module")
def patches():
    """Three 512 px patches. The first candidate is the truth, and the last is empty."""
    rng = np.random.default_rng(0)
    drawn = [draw_tissue((256, 256), 0.5, seed, glass=False) for seed in (901, 902, 903)]
    masks = [
        [labels > 0, *(fault(labels, 0.5, 0.6, rng) for fault in FAULTS.values())]
        for _, labels in drawn
    ]
    return Patches(np.stack([rgb for rgb, _ in drawn]), np.array(masks))


@pytest.fixture(scope="module")
def embedded(scorer, patches):
    return scorer.embed(patches, 512)


def test_the_reference_beats_every_fault(embedded):
    assert (embedded[:, :1, 0] > embedded[:, 1:, 0]).all()


def test_estimates_are_near_the_true_dice(patches, embedded):
    true = np.array([[dice(mask, masks[0]) for mask in masks] for masks in patches.masks])
    assert np.abs(embedded[..., 0] - true).mean() < 0.08


def test_the_embedding_is_compact_and_scaled(scorer, patches, embedded):
    assert embedded.shape == (*patches.masks.shape[:2], scorer.embedding_size)
    assert embedded.dtype == np.float32 and 0.4 < embedded[..., 1:].std() < 2


def test_order_and_company_change_nothing(scorer, patches, embedded):
    turned = Patches(patches.rgb[::-1], patches.masks[::-1, 2::-1])
    assert np.array_equal(scorer.embed(turned, 512)[::-1, ::-1, 0], embedded[:, :3, 0])
    alone = scorer.embed(Patches(patches.rgb[1:2], patches.masks[1:2, 4:5]), 512)
    np.testing.assert_allclose(alone[0, 0], embedded[1, 4], atol=1e-4)


def test_threads_share_a_scorer(scorer, patches, embedded):
    parts = [
        Patches(rgb[None], masks[None, :2])
        for rgb, masks in zip(patches.rgb, patches.masks, strict=True)
    ]
    with ThreadPoolExecutor(3) as pool:
        found = np.concatenate(list(pool.map(partial(scorer.embed, patch_px=512), parts)))
    np.testing.assert_allclose(found, embedded[:, :2], atol=0.05)


def test_the_tuned_path_agrees_with_the_plain_one(scorer, patches, embedded):
    with torch.no_grad():
        plain = scorer(working_views(patches, 512)[0])
    np.testing.assert_allclose(embedded[0, :, 0], plain, atol=0.01)


@pytest.mark.parametrize("colour", [(255, 255, 255), (235, 150, 200)])
def test_where_there_are_no_nuclei_the_empty_mask_is_right(scorer, patches, colour):
    blank = np.full((1, 256, 256, 3), colour, np.uint8)
    nuclei, nothing = scorer.embed(Patches(blank, patches.masks[:1, [0, -1]]), 512)[0, :, 0]
    assert nothing > 0.9 and nuclei < 0.3


@pytest.mark.parametrize("patch_px", [128, 250, 1024])
def test_any_patch_size_is_judged_at_the_same_scale(scorer, patch_px):
    rgb, labels = draw_tissue((patch_px, patch_px), 0.25, seed=904, glass=False)
    masks = [labels > 0, FAULTS["grown"](labels, 0.25, 0.7, None)]
    small = np.array([[resize_mask(mask, (256, 256)) for mask in masks]])
    found = scorer.embed(Patches(resize(rgb, (256, 256))[None], small), patch_px)[0, :, 0]
    np.testing.assert_allclose(found, [1, dice(*masks)], atol=0.2)


def test_patches_too_coarse_to_judge_are_refused(scorer, patches):
    with pytest.raises(QcnetError, match="patch_px is 4096"):
        scorer.embed(patches, 4096)


def test_no_patches_give_no_rows(scorer, patches):
    found = scorer.embed(Patches(patches.rgb[:0], patches.masks[:0, :2]), 512)
    assert found.shape == (0, 2, scorer.embedding_size)


def test_standardising_gives_zero_mean_and_unit_variance(patches):
    scorer = Scorer.load_from_checkpoint(SHIPPED)
    scorer.standardise(working_views(patches, 512))
    columns = scorer.embed(patches, 512).reshape(-1, scorer.embedding_size)[:, 1:]
    np.testing.assert_allclose(columns.mean(0), 0, atol=0.02)
    assert np.median(columns.std(0, ddof=1)) == pytest.approx(1, abs=0.02)


def test_the_shipped_file_is_small_and_holds_only_weights():
    assert SHIPPED.stat().st_size < 5e6
    assert "optimizer_states" not in torch.load(SHIPPED, weights_only=True)


@pytest.mark.parametrize("patch_px", [1, 32, 70])
def test_the_smallest_patches_are_accepted(scorer, patches, patch_px):
    assert np.isfinite(scorer.embed(patches, patch_px)).all()


def test_estimates_follow_the_true_dice_in_organs_never_trained_on(scorer, real_data):
    folder = real_data / "monuseg"
    estimated, true = [], []
    for path in sorted((folder / "images").iterdir())[::3]:
        rgb, truth, *masks = (
            np.asarray(Image.open(folder / kind / path.name))[:512, :512]
            for kind in ("images", "truth", "gain0.6", "gain0.9", "gain1.2")
        )
        small = np.array([[resize_mask(mask > 0, (256, 256)) for mask in masks]])
        estimated += list(scorer.embed(Patches(resize(rgb, (256, 256))[None], small), 512)[0, :, 0])
        true += [dice(mask > 0, truth > 0) for mask in masks]
    assert np.corrcoef(estimated, true)[0, 1] > 0.85

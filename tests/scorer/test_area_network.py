"""Scorers of checkpoint format 1, which judge areas."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import qcnet
from qcnet.core.records import Patches
from qcnet.scorer.area_network import working_views

SAMPLES = Path(__file__).parents[1] / "samples/0.1.0"


@pytest.fixture(scope="module")
def model():
    return qcnet.load(SAMPLES / "scorer.ckpt")


@pytest.fixture(scope="module")
def patches():
    with np.load(SAMPLES / "patches.npz") as stored:
        images, masks = stored["images"], stored["masks"]
    return Patches(images.repeat(2, 1).repeat(2, 2), masks.repeat(2, 2).repeat(2, 3))


def test_order_company_and_threads_change_nothing(model, patches):
    embedded = model.encoder(patches)
    turned = model.encoder(Patches(patches.rgb[::-1], patches.masks[::-1, ::-1]))
    np.testing.assert_allclose(turned[::-1, ::-1], embedded, atol=0.01)
    parts = [Patches(patches.rgb[n : n + 1], patches.masks[n : n + 1, :1]) for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        alone = np.concatenate(list(pool.map(model.encoder, parts)))
    np.testing.assert_allclose(alone, embedded[:, :1], atol=0.05)


def test_the_tuned_path_agrees_with_the_plain_one(model, patches):
    with torch.no_grad():
        plain = model.encoder.network(working_views(patches, model.encoder.patch_px))
    np.testing.assert_allclose(model.encoder(patches)[..., 0], plain, atol=0.01)


@pytest.mark.parametrize("patch_px", [1, 32, 70])
def test_the_smallest_patches_are_accepted(model, patches, patch_px):
    assert np.isfinite(replace(model.encoder, patch_px=patch_px)(patches)).all()


def test_patches_too_coarse_to_judge_are_refused(model):
    with pytest.raises(qcnet.QcnetError, match="patch_px is 4096"):
        replace(model.encoder, patch_px=4096)


def test_it_chooses_by_dice_whatever_the_metric_and_saves_unchanged(model, patches, tmp_path):
    model.save(tmp_path / "copy.ckpt")
    copy = qcnet.load(tmp_path / "copy.ckpt")
    assert not copy.judges_nuclei
    np.testing.assert_array_equal(
        copy.predict(patches.rgb, patches.masks, metric="pq"),
        model.predict(patches.rgb, patches.masks),
    )
    with pytest.raises(qcnet.QcnetError, match="only Dice"):
        copy.score(patches.rgb, patches.masks, metric="pq")

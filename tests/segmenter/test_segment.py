import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.draw import disk, ellipse
from skimage.measure import label

from qcnet.core.errors import QcnetError
from qcnet.core.geometry import Box
from qcnet.imaging.clumps import split_clumps, without_small
from qcnet.imaging.stains import restain
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.metrics import dice
from qcnet.segmenter.level_set import LevelSet
from qcnet.segmenter.runs import Runs
from qcnet.segmenter.segment import SegmenterSettings, segment


@pytest.fixture(scope="module")
def section():
    rgb, labels = draw_tissue((1024, 768), 0.25, seed=7, glass=False)
    return rgb, labels > 0


def discs(*circles):
    mask = np.zeros((100, 120), bool)
    for y, x, radius in circles:
        mask[disk((y, x), radius)] = True
    return mask


def count(labels):
    return len(np.unique(labels[labels > 0]))


def test_a_higher_gain_marks_more_and_some_gain_finds_the_nuclei(section):
    rgb, truth = section
    masks = [labels > 0 for labels in segment(rgb, 0.25, np.arange(0.6, 1.35, 0.1))]
    areas = np.sum(masks, axis=(1, 2))
    assert (areas[1:] > 1.03 * areas[:-1]).all()
    assert max(dice(mask, truth) for mask in masks) > 0.7


def test_a_gain_does_not_depend_on_the_others_asked_for(section):
    alone, among = segment(section[0], 0.25, [0.9]), segment(section[0], 0.25, [1.2, 0.9])
    assert np.array_equal(alone[0], among[1])


def test_magnification_and_strength_of_stain_change_little(section):
    rgb, _ = section
    (usual,) = segment(rgb, 0.25, [0.9])
    (halved,) = segment(cv2.resize(rgb, None, fx=0.5, fy=0.5), 0.5, [0.9])
    (faded,) = segment(restain(rgb, (0.7, 0.7), (0, 0)), 0.25, [0.9])
    assert dice(usual[::2, ::2] > 0, halved > 0) > 0.97
    assert dice(usual > 0, faded > 0) > 0.9


@pytest.mark.parametrize("colour", [(244, 244, 244), (232, 226, 230), (235, 170, 205), (0, 0, 0)])
def test_glass_and_bare_stroma_have_no_nuclei(colour):
    rng = np.random.default_rng(0)
    fibres = cv2.GaussianBlur(rng.normal(0, 1, (400, 400)), (0, 0), 8, sigmaY=1.5)
    density = -np.log((np.array(colour) + 1) / 256) * (1 + 0.15 * fibres / fibres.std())[..., None]
    rgb = np.clip(255 * np.exp(-density) + rng.normal(0, 2, density.shape), 0, 255).astype("u1")
    assert all((labels > 0).mean() < 0.002 for labels in segment(rgb, 0.5, [0.7, 1.0, 1.1]))


def test_a_pen_mark_is_not_a_nucleus(section):
    rgb = section[0].copy()
    rgb[300:500] = (30, 60, 170)
    (labels,) = segment(rgb, 0.25, [1.0])
    assert not labels[310:490].any() and labels[:250].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (101, 67)])
def test_labels_have_the_size_of_any_image(section, shape):
    assert segment(section[0][: shape[0], : shape[1]], 0.25, [1.0])[0].shape == shape


def test_impossible_gains_and_settings_are_refused(section):
    for gain in (0, -1, 70, float("nan")):
        with pytest.raises(QcnetError, match="gain"):
            segment(section[0], 0.25, [gain])
    with pytest.raises(QcnetError, match="neck"):
        SegmenterSettings(neck=-1)


@pytest.mark.parametrize("radius", [11, 18])
def test_the_level_set_moves_a_poor_outline_onto_the_edge(radius):
    truth = discs((50, 60, 15))
    image = np.where(truth, 70, 180) + np.random.default_rng(0).normal(0, 12, truth.shape)
    found = LevelSet(image.astype(np.uint8), 11, 0.8, 1.5).evolve(discs((50, 60, radius)), 12)
    assert dice(found, truth) > 0.98


def test_touching_nuclei_are_split_and_a_long_one_is_not():
    clump = discs((30, 30, 10), (33, 47, 9), (46, 24, 9))
    labels = split_clumps(clump, 1, 0.85)
    assert np.array_equal(labels > 0, clump)
    assert count(labels) == len({labels[30, 30], labels[33, 47], labels[46, 24]}) == 3
    spindle = np.zeros((100, 100), bool)
    spindle[ellipse(50, 50, 5, 25, rotation=0.5)] = True
    assert count(split_clumps(spindle, 1, 0.85)) == 1


@given(st.integers(0, 1000), st.integers(1, 12))
def test_small_objects_go_and_the_rest_survive_storage(seed, area):
    mask = np.random.default_rng(seed).random((40, 50)) < 0.5
    blobs = label(mask, connectivity=1)
    kept = without_small(mask, area)
    assert np.array_equal(kept, mask & (np.bincount(blobs.ravel()) >= area)[blobs])

    labels, window, tile = split_clumps(kept, 1, 0.85), Box(32, 64, 50, 40), Box(36, 70, 41, 30)
    runs = Runs.from_bytes(Runs.of(labels, window, tile).to_bytes(), tile)
    core = labels[tile.slices(window)]
    expected = np.searchsorted(np.union1d(core, [0]), core)
    assert np.array_equal(runs.numbered(tile, runs.anchors(tile)), expected)


def test_dice_on_real_tissue_matches_the_fixed_masks(real_data):
    ours, fixed = [], []
    for path in sorted((real_data / "tnbc/images").iterdir())[::5]:
        truth, rival = (
            cv2.imread(str(real_data / "tnbc" / name / path.name), cv2.IMREAD_UNCHANGED) > 0
            for name in ("truth", "gain0.9")
        )
        rgb = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        ours.append(dice(segment(rgb, 0.25, [1.0])[0] > 0, truth))
        fixed.append(dice(rival, truth))
    assert np.mean(ours) >= np.mean(fixed)

import cv2
import numpy as np
import pytest

from qcnet.imaging.synthetic import draw_tissue
from qcnet.imaging.tissue import tissue_mask


def glass(colour=(243, 243, 243), noise=1.0):
    grain = np.random.default_rng(0).normal(0, noise, (300, 400, 3))
    return np.clip(grain + colour, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("noise", [0, 1, 3])
@pytest.mark.parametrize(
    "colour", [(255, 255, 255), (215, 215, 215), (240, 229, 235), (238, 232, 205), (0, 0, 0)]
)
def test_glass_of_any_tint_and_black_borders_are_not_tissue(colour, noise):
    assert tissue_mask(glass(colour, noise)).mean() < 0.005


@pytest.mark.parametrize("width", [8, 60])
@pytest.mark.parametrize(
    "ink",
    [(30, 140, 70), (150, 210, 180), (30, 60, 170), (20, 20, 200), (25, 25, 30), (210, 30, 40)],
)
def test_pen_marks_are_not_tissue(ink, width):
    rgb = cv2.line(glass(), (30, 40), (370, 250), ink, width)
    assert not tissue_mask(cv2.GaussianBlur(rgb, (0, 0), 0.8)).any()


def test_the_edge_of_a_transparent_gap_is_not_tissue():
    rgb = glass((230, 228, 230))
    rgb[100:200, 100:] = 255
    assert not tissue_mask(rgb).any()


def test_pale_tissue_is_kept_beside_dark_tissue():
    rgb = glass()
    rgb[50:250, 20:150], rgb[50:250, 250:380] = (120, 60, 140), (242, 220, 234)
    found = tissue_mask(rgb)
    assert found[50:250, 20:150].all() and found[51:249, 251:379].all()
    assert not found[:, 155:245].any()


def test_fat_is_kept_between_its_walls():
    rgb = glass()
    rgb[100:201:20, 100:301] = rgb[100:201, 100:301:20] = (228, 218, 228)
    assert tissue_mask(rgb)[100:200, 100:300].all()


def test_a_field_that_is_all_tissue_stays_whole():
    rgb, _ = draw_tissue((512, 512), 0.5, glass=False)
    assert tissue_mask(cv2.resize(rgb, (64, 64), interpolation=cv2.INTER_AREA)).mean() > 0.95

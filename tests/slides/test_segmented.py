import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from skimage.draw import disk

from qcnet.core.geometry import Box, Grid
from qcnet.core.parallel import parallel_map
from qcnet.formats.pyramid import write_pyramid
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.metrics import dice
from qcnet.segmenter.segment import SegmenterSettings, segment
from qcnet.slides.reader import Slide
from qcnet.slides.segmented import segmented
from qcnet.slides.tissue import MIN_TISSUE, tissue_shares


def slide_of(path, rgb, mpp=0.5):
    write_pyramid(path, rgb, mpp)
    return Slide(path)


def outlines(nuclei):
    return sorted(shapely.to_wkb(shapely.normalize(nuclei)))


def damage(path, level, index):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[level]
        offset, length, side = page.dataoffsets[index], page.databytecounts[index], page.tilewidth
        row, column = divmod(index, -(-page.imagewidth // side))
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(b"\xff" * length)
    return Box(column * side, row * side, side, side)


@pytest.fixture(scope="module")
def rgb():
    return draw_tissue((1400, 1201), 0.5, seed=3, glass=False)[0]


@pytest.fixture(scope="module")
def slide(rgb, tmp_path_factory):
    return slide_of(tmp_path_factory.mktemp("slide") / "slide.tif", rgb)


@pytest.fixture(scope="module")
def candidate(slide, tmp_path_factory):
    return segmented(slide, [0.9], tmp_path_factory.mktemp("cache"))[0]


def test_tiles_agree_with_segmenting_the_image_whole(rgb, slide, candidate):
    assert dice(candidate.mask(slide.box), segment(rgb, 0.5, [0.9])[0] > 0) > 0.95


def test_nuclei_are_the_mask_and_are_the_same_through_any_box(slide, candidate):
    nuclei = candidate.nuclei(slide.box).outlines
    assert shapely.is_valid(nuclei).all()
    assert shapely.area(nuclei).sum() == candidate.mask(slide.box).sum()
    for box in Box(920, 920, 200, 210), Box(1024, 0, 9, 1201), Box(1200, 1000, 500, 500):
        reaching = shapely.area(shapely.intersection(nuclei, shapely.box(*box.corners))) > 0
        assert reaching.any()
        assert outlines(candidate.nuclei(box).outlines) == outlines(nuclei[reaching])


@pytest.mark.parametrize("mpp", [0.5, 0.25])
def test_no_nucleus_is_cut_doubled_or_lost_at_a_tile_border(tmp_path, mpp):
    scale = round(0.5 / mpp)
    rgb = np.full((1100 * scale + 1, 1100 * scale + 1, 3), (230, 170, 205), np.uint8)
    centres = np.array([(30 * i + j % 30, 30 * j + 10) for i in range(1, 35) for j in range(1, 36)])
    for x, y in centres * scale:
        rgb[disk((y, x), 8 * scale)] = (80, 50, 130)
    slide = slide_of(tmp_path / "dots.tif", rgb, mpp)
    nuclei = segmented(slide, [1.0], tmp_path)[0].nuclei(slide.box).outlines
    dot, nucleus = shapely.STRtree(nuclei).query(shapely.points(centres * scale), "intersects")
    assert len(nuclei) == len(set(dot)) == len(set(nucleus)) == len(centres)
    assert np.allclose(shapely.area(nuclei), np.pi * (8 * scale) ** 2, rtol=0.15)


def test_the_threshold_does_not_jump_between_differently_stained_tiles(tmp_path):
    # Blurred dots, whose marked area follows the threshold, lie along the border on both sides.
    y, x = np.mgrid[:256, :2048]
    dots = np.exp(-((x % 32 - 15.5) ** 2 + (y % 32 - 15.5) ** 2) / 60)
    density = np.where(x < 900, 0.6, np.where(x > 1150, 2.0, 1.2)) * dots
    light = np.array([232, 180, 210]) * np.exp(-density[..., None] * [0.64, 0.72, 0.27])
    slide = slide_of(tmp_path / "steps.tif", light.astype(np.uint8))
    (candidate,) = segmented(slide, [1.0], tmp_path)
    left, right = (candidate.mask(Box(x, 0, 32, 256)).sum() for x in (992, 1024))
    assert left > 0 and right == pytest.approx(left, rel=0.1)


def test_masks_at_40x_match_the_nuclei_at_any_offset_and_size(rgb, tmp_path):
    slide = slide_of(tmp_path / "fine.tif", rgb[:301, :403].repeat(2, 0).repeat(2, 1)[1:, 1:], 0.25)
    (candidate,) = segmented(slide, [1.1], tmp_path)
    box = Box(601, -7, 260, 200)
    y, x = np.mgrid[box.y : box.bottom, box.x : box.right] + 0.5
    expected = shapely.contains_xy(shapely.union_all(candidate.nuclei(box).outlines), x, y)
    assert expected.any() and np.array_equal(candidate.mask(box), expected)
    patch = Box(0, 0, 512, 512)
    assert np.array_equal(candidate.mask(patch, (256, 256)), candidate.mask(patch)[::2, ::2])
    assert not candidate.mask(Box(-50, -50, 20, 20)).any()
    assert len(candidate.nuclei(Box(5000, 0, 20, 20)).outlines) == 0


def test_a_tile_is_segmented_on_first_need_at_all_gains_and_then_kept(slide, tmp_path):
    low, _ = segmented(slide, [0.7, 1.0], tmp_path)
    assert not any(tmp_path.iterdir())
    low.mask(Box(1100, 1100, 50, 50))
    written = {path: path.stat().st_ino for path in tmp_path.rglob("*.runs")}
    assert len(written) == 2
    for each in segmented(slide, [0.8, 1.0, 0.7], tmp_path):
        each.mask(Box(1100, 1100, 50, 50))
    assert len(list(tmp_path.rglob("*.runs"))) == 3
    assert all(path.stat().st_ino == inode for path, inode in written.items())


def test_a_changed_slide_resolution_or_setting_is_segmented_afresh(rgb, tmp_path):
    path, box = tmp_path / "slide.tif", Box(0, 0, 300, 300)
    masks = [segmented(slide_of(path, rgb[:300, :300]), [1], tmp_path)[0].mask(box)]
    masks.append(segmented(Slide(path, 0.4), [1], tmp_path)[0].mask(box))
    strict = SegmenterSettings(min_area_um2=60)
    masks.append(segmented(Slide(path), [1], tmp_path, strict)[0].mask(box))
    masks.append(segmented(slide_of(path, rgb[300:600, :300]), [1], tmp_path)[0].mask(box))
    assert len({mask.tobytes() for mask in masks}) == 4


def test_a_damaged_cache_file_is_made_again(slide, candidate, tmp_path):
    box = Box(1100, 1100, 100, 100)
    low, high = segmented(slide, [0.7, 0.9], tmp_path)
    low.mask(box)
    next(tmp_path.rglob("gain0.9/*.runs")).write_bytes(b"cut short")
    assert np.array_equal(high.mask(box), candidate.mask(box))


def test_threads_and_processes_share_one_cache(slide, candidate, tmp_path):
    (fresh,) = pickle.loads(pickle.dumps(segmented(slide, [0.9], tmp_path)))
    upper, lower = [Box(1100, 100, 200, 200)] * 4, [Box(100, 1050, 200, 100)] * 2
    with ThreadPoolExecutor(4) as pool:
        masks = list(pool.map(fresh.mask, upper))
    masks += parallel_map(fresh.mask, lower, "Segmenting", workers=2)
    for mask, box in zip(masks, upper + lower, strict=True):
        assert np.array_equal(mask, candidate.mask(box))


@pytest.mark.parametrize("level", [0, 2])
def test_a_damaged_tile_costs_only_its_own_area(rgb, slide, candidate, tmp_path, level):
    write_pyramid(tmp_path / "damaged.tif", rgb, 0.5)
    lost = damage(tmp_path / "damaged.tif", level, 7 if level == 0 else 0)
    found = segmented(Slide(tmp_path / "damaged.tif"), [0.9], tmp_path)[0].mask(slide.box)
    expected = candidate.mask(slide.box)
    if level == 0:
        assert not found[lost.grown(-4).slices(slide.box)].any()
        expected[lost.slices(slide.box)] = False
    around = lost.grown(12).intersection(slide.box).slices(slide.box)
    assert dice(found, expected) > 0.97 and dice(found[around], expected[around]) > 0.85


def test_tissue_shares_follow_the_grid_and_count_damage_as_tissue(rgb, tmp_path):
    pixels = np.full((1504, 9001, 3), 242, np.uint8)
    pixels[256:768, 7936:8320], pixels[1280:, 8960:] = rgb[:512, :384], rgb[:224, :41]
    slide = slide_of(tmp_path / "wide.tif", pixels)
    grid = Grid.at_scale(slide.size, slide.mpp, 512)
    expected = np.zeros(grid.shape)
    expected[1:3, 31], expected[1:3, 32], expected[5, 35] = 1, 0.5, 1
    shares = tissue_shares(slide, grid)
    assert shares.dtype == np.float32 and np.allclose(shares, expected, atol=0.1)
    assert np.array_equal(shares > MIN_TISSUE, expected > 0)

    damage(slide.path, 3, 0)
    shares = tissue_shares(Slide(slide.path), grid)
    assert (shares[:, :8] == 1).all() and np.allclose(shares[:, 12:], expected[:, 12:], atol=0.1)


@pytest.mark.parametrize("name", ["tnbc", "monuseg"])
def test_every_real_patch_with_nuclei_is_tissue(real_data, name):
    for path in sorted((real_data / name / "images").iterdir()):
        slide = Slide(path, 0.25)
        kept = tissue_shares(slide, Grid(*slide.size, 250, 250)) > MIN_TISSUE
        rows, columns = np.nonzero(np.asarray(Image.open(path.parents[1] / "truth" / path.name)))
        assert kept[rows // 250, columns // 250].all()

import json
import zlib

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from qcnet.slides.alignment import check_alignment
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide

ORIGIN = np.array([512, 1024])


def centres(seed):
    return np.random.default_rng(seed).integers(20, (2028, 1516), (700, 2)) + ORIGIN


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """A sparse slide whose scanned area starts at ORIGIN."""
    rgb = np.full((2560, 2560, 3), (235, 180, 205), np.uint8)
    for centre in centres(0).tolist():
        cv2.circle(rgb, centre, 12, (90, 60, 150), -1)
    tiles = (
        zlib.compress(rgb[y : y + 256, x : x + 256].tobytes()) if min((x, y) - ORIGIN) >= 0 else b""
        for y in range(0, 2560, 256)
        for x in range(0, 2560, 256)
    )
    path = tmp_path_factory.mktemp("slide") / "slide.tif"
    tifffile.imwrite(path, tiles, shape=rgb.shape, dtype="u1", tile=(256, 256), compression="zlib")
    return Slide(path, mpp=0.25)


@pytest.fixture
def cropped(slide, monkeypatch):
    """The same as an MRXS, which QuPath crops to the scanned area and no library writes."""
    monkeypatch.setattr("openslide.OpenSlide.detect_format", lambda path: "mirax")
    return slide


def verdict(slide, folder, points, radius=12):
    discs = shapely.buffer(shapely.points(points), radius, quad_segs=3)
    path = folder / "nuclei.geojson"
    path.write_text(json.dumps([shapely.geometry.mapping(each) for each in discs]))
    return check_alignment(slide, open_import(path, slide, folder))


IN_QUPATH = centres(0) - ORIGIN


@pytest.mark.parametrize(
    ("points", "radius"),
    [
        (IN_QUPATH, 12),
        (IN_QUPATH + 5, 24),
        (IN_QUPATH[:9], 4),
        (np.r_[IN_QUPATH[:200], centres(1) - ORIGIN], 12),
        (np.array([[100, 100]]), 12),
        (np.empty((0, 2)), 12),
    ],
    ids=["exact", "swollen and shifted", "few and shrunken", "mostly spurious", "one", "none"],
)
def test_poor_segmentation_in_the_right_place_passes(cropped, tmp_path, points, radius):
    assert verdict(cropped, tmp_path, points, radius).ok


@pytest.mark.parametrize(
    ("points", "radius", "fault", "words"),
    [
        (IN_QUPATH / 4, 3, "scale", "multiplied by 4."),
        (IN_QUPATH * 2, 24, "scale", "multiplied by 0.5."),
        (centres(0), 12, "offset", "Subtract (512, 1024)"),
        (IN_QUPATH - ORIGIN, 12, "offset", "Add (512, 1024)"),
        (np.add(IN_QUPATH, (40, -60)), 12, "offset", "(-40, 60)"),
        (IN_QUPATH[:, ::-1], 12, "axes", "swapped"),
        (centres(1) - ORIGIN, 12, "unrelated", "another slide's file"),
        (IN_QUPATH[:3] + 50_000, 12, "unrelated", "outside the slide"),
    ],
)
def test_each_fault_is_caught_and_named(cropped, tmp_path, points, radius, fault, words):
    found = verdict(cropped, tmp_path, points, radius)
    assert (found.ok, found.fault) == (False, fault)
    assert words in found.message


@pytest.mark.parametrize(
    ("points", "fault"), [(centres(0), None), (IN_QUPATH, "offset"), (centres(0)[:, ::-1], "axes")]
)
def test_a_sparse_tiff_counts_from_its_own_corner(slide, tmp_path, points, fault):
    assert verdict(slide, tmp_path, points).fault == fault


@pytest.mark.parametrize(("transposed", "fault"), [(False, None), (True, "axes")])
def test_small_segmented_area_is_found_in_a_large_mask(slide, tmp_path, transposed, fault):
    mask = np.zeros((2560, 2560), np.uint8)
    for centre in centres(0)[(centres(0) > (1100, 2000)).all(axis=1)].tolist():
        cv2.circle(mask, centre, 12, 255, -1)
    Image.fromarray(mask.T if transposed else mask).save(tmp_path / "mask.png")
    found = check_alignment(slide, open_import(tmp_path / "mask.png", slide, tmp_path))
    assert found.fault == fault
    assert (found.score > 0.3) != transposed


def test_real_candidates_pass_on_their_own_image_only(real_data, tmp_path):
    folder = real_data / "tnbc"
    for name, other in [("01_1", "02_1"), ("04_5", "01_2"), ("09_6", "10_1")]:
        slide = Slide(next(folder.glob(f"images/{name}.*")), mpp=0.25)
        for path in [*folder.glob(f"gain*/{name}.png"), folder / "truth" / f"{name}.png"]:
            assert check_alignment(slide, open_import(path, slide, tmp_path)).ok, path
        stranger = open_import(folder / "truth" / f"{other}.png", slide, tmp_path)
        assert check_alignment(slide, stranger).fault == "unrelated"

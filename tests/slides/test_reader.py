import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import Box
from qcnet.formats.pyramid import write_pyramid
from qcnet.slides.reader import Slide

NOISE = np.random.default_rng(0).integers(0, 256, (701, 1003, 3), np.uint8)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "noise.tif"
    write_pyramid(path, NOISE, (0.5, 0.25))
    return Slide(path)


@given(st.builds(Box, *[st.integers(-100, 1000)] * 2, *[st.integers(1, 200)] * 2))
def test_any_box_gives_the_stored_pixels_and_white_beyond_the_edge(slide, box):
    framed = np.pad(NOISE, ((100, 600), (100, 600), (0, 0)), constant_values=255)
    expected = framed[box.slices(Box(-100, -100, 0, 0))]
    assert np.array_equal(slide.read(box), expected)


def test_each_axis_keeps_its_own_resolution(slide):
    assert slide.size == (1003, 701) and slide.mpp == pytest.approx((0.5, 0.25))


def test_a_reduced_read_uses_an_inexact_level_and_does_not_blur_it(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(np.zeros((2809, 4020, 3), np.uint8), tile=(256, 256), compression="zlib")
        tiff.write(NOISE, tile=(256, 256), subfiletype=1)
    slide = Slide(tmp_path / "a.tif", mpp=0.25)
    assert 4 < slide.downsamples[1] < 4.01
    # The origin lies half-way between two of the level's pixels, where interpolation halves noise.
    assert slide.read(Box(402, 402, 400, 400), (100, 100)).std() > 0.8 * NOISE.std()


def test_a_large_slide_without_levels_is_reduced_in_place(tmp_path):
    pixels = np.full((3600, 5000, 3), 200, np.uint8)
    pixels[1800:2700, 2000:4000] = 40
    tifffile.imwrite(tmp_path / "flat.tif", pixels, tile=(512, 512), compression="zlib")
    thumbnail = Slide(tmp_path / "flat.tif", mpp=0.5).read(Box(0, 0, 5000, 3600), (50, 36))
    assert np.array_equal(thumbnail, pixels[50::100, 50::100])


def test_gaps_are_white_and_give_the_bounds(tmp_path):
    black = bytes(256 * 256 * 3)
    tiles = (black if row >= 2 and column else b"" for row in range(3) for column in range(3))
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(768, 768, 3), dtype="u1", tile=(256, 256))
    slide = Slide(tmp_path / "a.tif", mpp=0.5)
    expected = np.full((768, 768, 3), 255)
    expected[512:, 256:] = 0
    assert slide.bounds == (256, 512, 512, 256) and np.array_equal(slide.read(slide.box), expected)


@pytest.mark.parametrize(
    ("pixel", "dtype", "expected"),
    [
        (90, np.uint8, (90, 90, 90)),
        (90 << 8, np.uint16, (90, 90, 90)),
        ((10, 20, 30, 255), np.uint8, (10, 20, 30)),
        ((0, 0, 0, 0), np.uint8, (255, 255, 255)),
        ((0, 100, 255, 51), np.uint8, (204, 224, 255)),
    ],
)
def test_grey_and_transparent_images_become_rgb_on_white(tmp_path, pixel, dtype, expected):
    Image.fromarray(np.array([[pixel] * 6] * 4, dtype)).save(tmp_path / "a.png")
    slide = Slide(tmp_path / "a.png", mpp=0.5)
    assert np.array_equal(slide.read(slide.box), np.full((4, 6, 3), expected))


def test_an_override_beats_the_file_and_the_file_beats_a_default(slide):
    assert Slide(slide.path, mpp=2.0, default_mpp=1.0).mpp == (2.0, 2.0)
    assert Slide(slide.path, default_mpp=1.0).mpp == slide.mpp


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_print_resolution_is_refused_by_name(tmp_path, name):
    Image.fromarray(NOISE[:20, :20]).save(tmp_path / name, dpi=(72, 72))
    with pytest.raises(SlideError, match=rf"{name} records an implausible 352\..*--mpp"):
        Slide(tmp_path / name)
    assert Slide(tmp_path / name, default_mpp=0.25).mpp == (0.25, 0.25)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("contents", [None, b"", b"not an image", b"II*\0\xff\xff\xff\x7f"])
def test_what_is_not_a_slide_is_refused_by_name(tmp_path, contents):
    if contents is not None:
        (tmp_path / "odd.svs").write_bytes(contents)
    with pytest.raises(SlideError, match=r"odd\.svs (does not exist|cannot be opened)"):
        Slide(tmp_path / "odd.svs", mpp=0.5)


def test_a_damaged_tile_spoils_no_other_read_in_any_thread(tmp_path):
    write_pyramid(tmp_path / "a.tif", NOISE, 0.5)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        offset = tiff.pages[0].dataoffsets[5]
    with (tmp_path / "a.tif").open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    slide = Slide(tmp_path / "a.tif")

    def intact(box):
        try:
            return np.array_equal(slide.read(box), NOISE[box.slices(slide.box)])
        except UnreadableRegionError:
            return None

    boxes = [Box(x, y, 256, 256) for y in (0, 256) for x in (0, 256, 512)] * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(intact, boxes)) == [True, True, True, True, None, True] * 5


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_an_open_slide_can_go_to_another_process(slide, method):
    box = Box(300, 200, 64, 32)
    expected = slide.read(box)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert np.array_equal(pool.apply(slide.read, [box]), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(slide)).read(box), expected)


@pytest.mark.parametrize(
    ("name", "mpp"), [("CMU-1-Small-Region.svs", 0.499), ("tcga-cr-7395-01a-01-ts1.svs", 0.75)]
)
def test_real_slides_read_as_openslide_reads_them(real_data, name, mpp):
    slide = Slide(real_data / "slides" / name, default_mpp=0.75)
    with openslide.OpenSlide(slide.path) as reference:
        assert slide.size == reference.dimensions and slide.mpp == (mpp, mpp)
        expected = reference.read_region((1000, 900), 0, (300, 200)).convert("RGB")
    assert np.array_equal(slide.read(Box(1000, 900, 300, 200)), expected)

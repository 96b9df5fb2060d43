"""TIFF as microscopes and converters write it reads as the plain 8-bit image does."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box
from qcnet.slides.reader import Slide

RGB = np.random.default_rng(0).integers(0, 256, (300, 420, 3), np.uint8)
PLANES = np.moveaxis(RGB, 2, 0)
TILED = {"tile": (128, 128), "compression": "zlib"}
CENTIMETRES = {"resolution": (40_000, 20_000), "resolutionunit": "CENTIMETER"}
OME = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
NANOMETRES = {
    "PhysicalSizeX": 250, "PhysicalSizeY": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"
}  # fmt: skip


def at_depth(bits, pixels=RGB):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def ome(axes, **more):
    photometric = "rgb" if "S" in axes else "minisblack"
    return {"ome": True, "photometric": photometric, "metadata": {"axes": axes} | OME | more}


def imagej(unit, per_unit=1):
    description = f"ImageJ=1.54f\nunit={unit}\n"
    resolution = {"resolution": (4 * per_unit, 2 * per_unit), "resolutionunit": "NONE"}
    return {"description": description, "metadata": None} | resolution


LAYOUTS = {
    "OME, interleaved": (RGB, ome("YXS") | TILED),
    "OME, planar": (PLANES, ome("SYX") | TILED),
    "OME, a page for each channel": (PLANES, ome("CYX") | TILED),
    "OME, uncompressed pages": (PLANES, ome("CYX")),
    "OME, blue first": (PLANES[::-1], ome("CYX", Channel={"Name": ["Blue", "Green", "Red"]})),
    "OME, in nanometres": (RGB, ome("YXS", **NANOMETRES)),
    "OME, with print tags": (RGB, ome("YXS") | TILED | {"resolution": (9600, 9600)}),
    "OME, a stack": (np.stack([RGB, RGB // 2]), ome("ZYXS") | TILED),
    "ImageJ, micron": (RGB, imagej("micron")),
    "ImageJ, escaped µm": (RGB, imagej("\\u00B5m")),
    "ImageJ, mm and tiled": (RGB, imagej("mm", 1000) | TILED),
    "ImageJ, cm": (RGB, imagej("cm", 10_000)),
    "ImageJ, three channels": (
        at_depth(12, PLANES),
        {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "CYX", "unit": "um"}},
    ),
    "10 bits in 16": (at_depth(10), CENTIMETRES),
    "12 bits in 16, in strips": (at_depth(12), CENTIMETRES | {"compression": "lzw"}),
    "12 bits in 16, tiled": (at_depth(12), CENTIMETRES | TILED),
    "14 bits in 16, big-endian": (at_depth(14), CENTIMETRES | {"byteorder": ">"}),
    "16 bits": (at_depth(16), CENTIMETRES | TILED),
    "floats": ((RGB / 255).astype(np.float32), CENTIMETRES | {"photometric": "rgb"}),
    "JPEG 2000": (RGB, CENTIMETRES | TILED | {"compression": "jpeg2000"}),
    "WebP": (RGB, CENTIMETRES | TILED | {"compression": "webp"}),
    "thin strips": (RGB, CENTIMETRES | {"compression": "zlib", "rowsperstrip": 7}),
    "planar strips": (PLANES, CENTIMETRES | {"photometric": "rgb", "compression": "zlib"}),
    "tiled, in microns": (RGB, TILED | {"resolution": (4, 2), "resolutionunit": "MICROMETER"}),
    "opaque alpha": (np.dstack([RGB, np.full((300, 420), 255, np.uint8)]), CENTIMETRES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_same_pixels_and_resolution(tmp_path, layout):
    pixels, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    slide = Slide(tmp_path / "a.tif")
    assert slide.size == (420, 300) and slide.mpp == pytest.approx((0.25, 0.5))
    framed = np.pad(RGB, ((5, 5), (5, 5), (0, 0)), constant_values=255)
    assert np.array_equal(slide.read(slide.box.grown(5)), framed)
    assert np.array_equal(slide.read(Box(120, 250, 150, 20)), RGB[250:270, 120:270])


def test_a_large_image_in_strips_is_read_a_band_at_a_time(tmp_path):
    pixels = np.full((4200, 4200), 200, np.uint8)
    pixels[3000:3300, 100:520] = RGB[..., 0]
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression="zstd", rowsperstrip=48)
    slide = Slide(tmp_path / "a.tif", mpp=1)
    assert slide.tile_sizes == ((4200, 240),)
    assert np.array_equal(slide.read(Box(100, 3000, 420, 300)), RGB[..., [0, 0, 0]])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("layout", ["OME, planar", "thin strips"])
def test_a_scrambled_header_is_read_or_refused_by_name(tmp_path, layout):
    pixels, options = LAYOUTS[layout]
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **options)
    rng, stored = np.random.default_rng(0), np.fromfile(path, np.uint8)
    for _ in range(50):
        changed = stored.copy()
        changed[rng.integers(4, 300, 3)] = rng.choice([0, 1, 2, 3, 16, 255], 3)
        changed.tofile(path)
        try:
            assert Slide(path, mpp=1).read(Box(0, 0, 140, 20)).shape == (20, 140, 3)
        except SlideError as error:
            assert "a.tif" in str(error)


def test_other_plain_images(tmp_path):
    (tmp_path / "12.png").write_bytes(imagecodecs.png_encode(at_depth(12)))
    Image.fromarray(RGB).save(tmp_path / "a.bmp")
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(RGB[::-1, ::-1]).save(tmp_path / "turned.tif", tiffinfo={274: 3})
    for path in tmp_path.iterdir():
        assert np.array_equal(Slide(path, mpp=1).read(Box(0, 0, 420, 300)), RGB), path.name


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """As Bio-Formats writes it: the label first, and levels below the image's own page."""
    path = tmp_path_factory.mktemp("ome") / "a.ome.tif"
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        tiff.write(RGB[:40, :40], metadata={"Name": "label"})
        tiff.write(RGB, subifds=1, metadata=OME, **TILED)
        tiff.write(255 - RGB[::2, ::2], subfiletype=1, **TILED)
    return Slide(path)


def test_a_reduced_read_comes_from_the_ome_pyramid(converted):
    assert converted.downsamples == (1, 2) and converted.mpp == (0.25, 0.5)
    assert np.array_equal(converted.read(converted.box, (210, 150)), 255 - RGB[::2, ::2])


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_threads_and_a_fork_share_an_open_slide(converted):
    boxes = [Box(x, y, 100, 100) for x in (0, 150, 300) for y in (0, 200)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(converted.read, boxes))
    assert np.array_equal(found, [RGB[box.slices(converted.box)] for box in boxes])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(converted.read, boxes[:1]).get(60), found[0])


def test_gaps_are_white_and_do_not_hide_the_bit_depth(tmp_path):
    tiles = iter([at_depth(12)[:128, :128], None])
    options = {"shape": (128, 256, 3), "dtype": "u2", "photometric": "rgb"} | TILED
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    expected = np.hstack([RGB[:128, :128], np.full((128, 128, 3), 255)])
    assert np.array_equal(Slide(tmp_path / "a.tif", mpp=1).read(Box(0, 0, 256, 128)), expected)


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_a_copy_cut_short_is_refused(tmp_path, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANES, **ome("SYX"), tile=(128, 128), compression=compression)
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        cut = page.dataoffsets[-2] + page.databytecounts[-2] // 2
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(SlideError, match=r"a\.tif is cut short"):
        Slide(path, mpp=1)


def test_fluorescence_is_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 32, 32), np.uint16), **ome("CYX"))
    with pytest.raises(SlideError, match=r"a\.tif has 5 channels"):
        Slide(tmp_path / "a.tif")

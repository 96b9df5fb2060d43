import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import Box
from qcnet.nuclei.polygonise import polygonise
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide


def blank_slide(folder, width, height):
    Image.new("1", (width, height), 1).save(folder / "slide.png")
    return Slide(folder / "slide.png", mpp=0.25)


def opened(folder, name, size):
    return open_import(folder / name, blank_slide(folder, *size), folder / "cache")


def instances(width=300, height=200):
    labels = np.zeros((height, width), np.uint16)
    labels[10:20, 30:40] = 3
    labels[10:20, 40:55] = 256
    labels[-30:, -70:] = 512
    return labels


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8), "P")
    image.putpalette(colours)
    return image


BINARY = {
    "1-bit": lambda on: Image.fromarray(on),
    "0 and 1": lambda on: Image.fromarray(on.astype(np.uint8)),
    "0 and 255": lambda on: Image.fromarray(on).convert("L"),
    "RGB": lambda on: Image.fromarray(on).convert("RGB"),
    "opaque RGBA": lambda on: Image.fromarray(on).convert("RGBA"),
    "grey and alpha": lambda on: Image.fromarray(on).convert("LA"),
    "green": lambda on: Image.fromarray(on[..., None] * np.uint8([0, 200, 0])),
    "alpha alone": lambda on: Image.fromarray(on[..., None] * np.uint8([0, 0, 0, 255])),
    "adaptive palette": lambda on: Image.fromarray(on).convert("RGB").quantize(2),
    "white ground palette": lambda on: palette(on, [255, 255, 255, 0, 0, 0]),
}


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
@pytest.mark.parametrize("saved", BINARY)
def test_binary_mask_is_the_same_however_saved(tmp_path, saved, name):
    expected = instances() > 0
    BINARY[saved](expected).save(tmp_path / name)
    candidate = opened(tmp_path, name, (300, 200))
    assert np.array_equal(candidate.mask(Box(0, 0, 300, 200)), expected)
    assert sorted(shapely.area(candidate.nuclei(Box(0, 0, 300, 200)).outlines)) == [250, 2100]


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("u2", {"tile": (256, 256), "compression": "zlib"}),
        ("u4", {"tile": (128, 512), "compression": "lzw", "predictor": True}),
        ("i4", {"rowsperstrip": 7, "compression": "zlib"}),
        ("u2", {"byteorder": ">"}),
        ("f4", {"rowsperstrip": 5000, "compression": "zstd"}),
        ("u2", None),
    ],
)
def test_large_instance_mask_keeps_touching_nuclei_apart(tmp_path, dtype, layout):
    labels = instances(2300, 1900).astype(dtype)
    if layout is None:
        Image.fromarray(labels).save(tmp_path / (name := "mask.png"))
    else:
        with tifffile.TiffWriter(
            tmp_path / (name := "mask.tif"), byteorder=layout.get("byteorder")
        ) as tiff:
            options = {key: value for key, value in layout.items() if key != "byteorder"}
            tiff.write(labels, metadata=None, **options)
            tiff.write(labels[::2, ::2], subfiletype=1, metadata=None, **options)
    candidate = opened(tmp_path, name, (2300, 1900))
    assert np.array_equal(candidate.mask(Box(-5, -5, 2400, 2000))[5:1905, 5:2305], labels > 0)
    assert shapely.bounds(candidate.nuclei(Box(39, 15, 2, 1)).outlines).tolist() == [
        [30, 10, 40, 20],
        [40, 10, 55, 20],
    ]
    assert shapely.area(candidate.nuclei(Box(2299, 1899, 50, 50)).outlines).tolist() == [2100]


def test_quarter_scale_mask_lands_at_four_times_its_coordinates(tmp_path):
    small = np.zeros((150, 251), np.uint8)
    small[100:110, 100:110] = 255
    Image.fromarray(small).save(tmp_path / "mask.png")
    candidate = opened(tmp_path, "mask.png", (1002, 603))
    expected = np.zeros((603, 1002), bool)
    expected[400:440, 400:440] = True
    assert np.array_equal(candidate.mask(Box(0, 0, 1002, 603)), expected)
    assert candidate.nuclei(Box(439, 439, 5, 5)).outlines[0].equals(shapely.box(400, 400, 440, 440))
    assert len(candidate.nuclei(Box(440, 400, 5, 5)).outlines) == 0


@pytest.mark.parametrize("size", [(250, 250), (600, 1000), (995, 597), (1000, 599), (250, 153)])
def test_mask_of_the_wrong_shape_is_refused_by_name(tmp_path, size):
    Image.new("L", size).save(tmp_path / "odd.png")
    with pytest.raises(SlideError, match=r"odd\.png is .* wrong shape"):
        opened(tmp_path, "odd.png", (1000, 600))


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.full((32, 48), 0.3, np.float32), {}, "probabilities"),
        (np.zeros((32, 48), np.uint8), {"compression": "jpeg"}, "JPEG"),
        (np.zeros((5, 32, 48), np.uint8), {}, "stack"),
        (np.random.default_rng(0).integers(1, 255, (32, 48, 3), np.uint8), {}, "not a mask"),
    ],
)
def test_what_is_not_a_mask_is_refused(tmp_path, pixels, options, cause):
    tifffile.imwrite(tmp_path / "mask.tif", pixels, **options)
    with pytest.raises(SlideError, match=cause):
        opened(tmp_path, "mask.tif", (48, 32)).mask(Box(0, 0, 8, 8))


def test_smoothed_edges_of_a_binary_mask_are_not_taken_for_nuclei(tmp_path):
    y, x = np.mgrid[:60, :80]
    coverage = np.clip(20.5 - np.hypot(x - 40.3, y - 29.1), 0, 1)
    Image.fromarray((coverage * 255).astype(np.uint8)).save(tmp_path / "mask.png")
    (disc,) = opened(tmp_path, "mask.png", (80, 60)).nuclei(Box(0, 0, 80, 60)).outlines
    assert disc.area == pytest.approx(np.pi * 400, rel=0.01)


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
def test_corrupted_mask_gives_a_result_or_a_clear_error(tmp_path, name):
    Image.fromarray(instances(80, 60)).save(tmp_path / name, compression="tiff_lzw")
    intact, slide = (tmp_path / name).read_bytes(), blank_slide(tmp_path, 80, 60)

    @settings(max_examples=200)
    @given(st.dictionaries(st.integers(0, len(intact) - 1), st.integers(0, 255), max_size=3))
    def corrupt(changes):
        (tmp_path / name).write_bytes(bytes(changes.get(i, old) for i, old in enumerate(intact)))
        try:
            assert open_import(tmp_path / name, slide, tmp_path).mask(slide.box).shape == (60, 80)
        except SlideError as error:
            assert name in str(error)

    corrupt()


def test_damaged_tile_costs_only_its_own_area(tmp_path):
    path = tmp_path / "mask.tif"
    tifffile.imwrite(path, instances(2300, 1900), tile=(256, 256), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[2])
        file.write(b"damaged")
    candidate = opened(tmp_path, "mask.tif", (2300, 1900))
    with pytest.raises(UnreadableRegionError, match=r"mask\.tif"):
        candidate.mask(Box(512, 0, 256, 256))
    assert candidate.mask(Box(0, 0, 256, 256)).sum() == 250


def test_sheet_of_foreground_is_cut_the_same_way_through_every_box(tmp_path):
    sheet = np.zeros((300, 3500), np.uint8)
    sheet[100:200, 50:3400] = 255
    Image.fromarray(sheet).save(tmp_path / "mask.png")
    candidate = opened(tmp_path, "mask.png", (3500, 300))
    everything = candidate.nuclei(Box(0, 0, 3500, 300)).outlines
    assert shapely.area(everything).sum() == 335_000
    for x in (60, 1024, 2047, 3399):
        (piece,) = candidate.nuclei(Box(x, 150, 1, 1)).outlines
        assert shapely.equals_exact(piece, everything).sum() == 1


def test_reduced_view_of_a_large_mask_is_drawn_in_place(tmp_path):
    mask = np.zeros((4096, 5120), np.uint8)
    mask[1024:3072, 2048:4608] = 1
    tifffile.imwrite(tmp_path / "mask.tif", mask, tile=(512, 512), compression="zstd")
    view = opened(tmp_path, "mask.tif", (5120, 4096)).mask(Box(0, 0, 5120, 4096), (80, 64))
    assert np.array_equal(view, mask[::64, ::64])


def test_replaced_mask_is_read_afresh_under_a_warm_cache(tmp_path):
    for value in (0, 1):
        Image.new("1", (2300, 1900), value).save(tmp_path / "mask.png")
        assert opened(tmp_path, "mask.png", (2300, 1900)).mask(Box(0, 0, 4, 4)).sum() == 16 * value


@given(arrays(np.int32, (9, 11), elements=st.integers(0, 2), fill=st.nothing()))
def test_polygons_cover_exactly_their_pixels(labels):
    numbers = np.unique(labels[labels > 0])
    for number, polygon in zip(numbers, polygonise(labels), strict=True):
        y, x = np.nonzero(labels == number)
        assert polygon.is_valid
        assert polygon.equals(shapely.union_all(shapely.box(x, y, x + 1, y + 1)))

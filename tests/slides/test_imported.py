import gzip
import json
import multiprocessing
import pickle
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Grid
from qcnet.formats.qupath_writer import write_features
from qcnet.nuclei.nuclei import Nuclei
from qcnet.slides.imported import open_import
from qcnet.slides.qupath_frame import qupath_frame
from qcnet.slides.reader import Slide
from qcnet.slides.regions import region_labels

EVERYWHERE = Box(0, 0, 100_000, 100_000)


def tiled_slide(path, first_tile=(0, 0), **options):
    """5,120×3,072 pixels, of which the tiles from `first_tile` on were scanned."""
    tile = zlib.compress(bytes(256 * 256 * 3))
    tiles = (
        tile if column >= first_tile[0] and row >= first_tile[1] else b""
        for row, column in np.ndindex(12, 20)
    )
    shape = (3072, 5120, 3)
    with tifffile.TiffWriter(path) as tiff:
        options |= {"tile": (256, 256), "compression": "zlib", "metadata": None}
        tiff.write(tiles, shape=shape, dtype="u1", **options)
        if "description" in options:
            tiff.write(np.zeros((768, 1280, 3), np.uint8), **options)
    return Slide(path, default_mpp=0.25)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return tiled_slide(tmp_path_factory.mktemp("slide") / "slide.tif")


@pytest.fixture
def load(slide, tmp_path):
    def load(content, name="nuclei.json", slide=slide):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return open_import(tmp_path / name, slide, tmp_path / "cache")

    return load


def square(x, y, side=10):
    return shapely.geometry.mapping(shapely.box(x, y, x + side, y + side))


def feature(geometry, kind="detection", **properties):
    properties["objectType"] = kind
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def bounds(candidate, box=EVERYWHERE):
    return sorted(shapely.bounds(candidate.nuclei(box).outlines).tolist())


CELL = {"type": "Feature", "geometry": square(10, 20, 40), "nucleusGeometry": square(20, 30)}
DIALECTS = {
    "0.2": [CELL | {"id": "PathCellObject", "properties": {"classification": None}}],
    "0.3": {"features": [CELL | {"properties": {"object_type": "cell"}}]},
    "0.4": CELL | {"properties": {"objectType": "cell", "classification": "Tumor"}},
    "bare geometry": square(20, 30),
    "no type": [{"type": "Feature", "geometry": square(20, 30), "properties": None}],
    "children": feature(square(0, 0, 90), "annotation", childObjects=[feature(square(20, 30))]),
    "parent last": [feature(square(20, 30)), feature(square(0, 0, 90), "annotation")],
    "drawn in a frame": [square(0, 0, 400), square(20, 30)],
    "open ring in 3D": {
        "type": "Polygon",
        "coordinates": [[[20, 30, 0], [30, 30, 0], [30, 40, 0], [20, 40, 0]]],
    },
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_qupath_dialect_gives_the_nucleus_alone(load, dialect):
    candidate = load(DIALECTS[dialect])
    assert bounds(candidate) == [[20, 30, 30, 40]]
    expected = np.zeros((64, 80), bool)
    expected[30:40, 20:30] = True
    assert np.array_equal(candidate.mask(Box(0, 0, 80, 64)), expected)


def test_compressed_files_and_byte_order_marks_are_read(slide, tmp_path):
    text = json.dumps([feature(square(20, 30))]).encode("utf-8-sig")
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", text)
        archive.writestr("__MACOSX/._a.geojson", "")
    for name in ("a.geojson.gz", "a.zip"):
        assert bounds(open_import(tmp_path / name, slide, tmp_path)) == [[20, 30, 30, 40]]


def test_bare_and_quoted_nan_measurements_import(load):
    measurements = {"bare": float("nan"), "quoted": "NaN", "endless": float("inf")}
    assert len(bounds(load([feature(square(5, 5), measurements=measurements)]))) == 1


def test_children_of_a_huge_annotation_are_streamed(load):
    children = [feature(square(i % 200 * 12.5, i // 200 * 12.5), name="é") for i in range(15_000)]
    parent = feature(square(0, 0, 2600), "annotation", childObjects=children)
    candidate = load(json.dumps({"features": [parent]}, ensure_ascii=False))
    assert shapely.area(candidate.nuclei(EVERYWHERE).outlines).tolist() == [100] * 15_000
    assert not candidate.processed(Box(2600, 0, 512, 512))


def test_bow_tie_is_repaired_reported_once_and_exported_valid(load, slide, tmp_path, capsys):
    tie = {"type": "Polygon", "coordinates": [[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]]}
    load([feature(tie)])
    candidate = open_import(tmp_path / "nuclei.json", slide, tmp_path / "cache")
    assert candidate.notes == "repaired invalid outlines (1)"
    assert capsys.readouterr().err.count(candidate.notes) == 1
    with write_features(tmp_path / "out.geojson", slide.bounds) as writer:
        writer.nuclei(candidate.nuclei(EVERYWHERE))
    (exported,) = shapely.from_geojson((tmp_path / "out.geojson").read_text()).geoms
    assert exported.is_valid
    assert exported.area == 50


def test_what_is_not_a_nucleus_is_counted(load):
    candidate = load(
        [
            feature(square(0, 0)),
            feature({"type": "Point", "coordinates": [1, 2]}),
            feature({"type": "LineString", "coordinates": [[1, 2], [3, 4]]}),
            feature(square(30, 0) | {"plane": {"c": -1, "z": 2, "t": 0}}),
            feature(square(60, 0), "cell"),
            feature(square(90, 0), "tile"),
        ]
    )
    assert bounds(candidate) == [[0, 0, 10, 10]]
    for note in ("lines (2)", "other planes (1)", "without a nucleus (1)", "tiles (1)"):
        assert note in candidate.notes


def test_file_of_regions_is_refused_as_a_candidate(load):
    with pytest.raises(SlideError, match=r"nuclei\.json holds no nuclei"):
        load([feature(square(0, 0, 2000), "annotation")])


def test_outside_parent_annotations_is_unprocessed_only_if_detections_keep_inside(load):
    objects = [feature(square(0, 0, 1024), "annotation"), feature(square(20, 30))]
    candidate = load(objects)
    assert candidate.processed(Box(512, 512, 512, 512))
    assert not candidate.processed(Box(1024, 0, 512, 512))
    strayed = load([*objects, feature(square(3000, 30))])
    assert strayed.processed(Box(1024, 0, 512, 512))
    assert load({"features": []}).processed(Box(1024, 0, 512, 512))


@pytest.mark.parametrize(("vendor", "written"), [("mirax", (512, 512)), (None, (768, 1024))])
def test_coordinates_count_from_where_qupath_crops(tmp_path, monkeypatch, vendor, written):
    slide, path = tiled_slide(tmp_path / "sparse.tif", (1, 2)), tmp_path / "out.geojson"
    assert slide.bounds[:2] == (256, 512)
    if vendor:  # no library writes MRXS
        monkeypatch.setattr("openslide.OpenSlide.detect_format", lambda path: vendor)
    with write_features(path, qupath_frame(slide)) as writer:
        writer.tile(Box(768, 1024, 256, 256), "low")
        writer.nuclei(Nuclei.of([shapely.box(768, 1024, 778, 1034)]))
    for each in json.loads(path.read_text())["features"]:
        assert shapely.geometry.shape(each["geometry"]).bounds[:2] == written
    assert bounds(open_import(path, slide, tmp_path)) == [[768, 1024, 778, 1034]]
    grid = Grid(*slide.size, 256, 256)
    assert region_labels(path, slide, grid, ["low"]).labels == {(768, 1024): "low"}


def test_hovernet_contours_are_scaled_from_their_magnification(load, tmp_path):
    aperio = tiled_slide(tmp_path / "a.svs", description="Aperio Image\n|AppMag = 20|MPP = 0.5")
    contour = [[3990, 990], [3990, 1009], [4009, 1009], [4009, 990]]
    nuclei = {"7": {"bbox": [[1, 2], [3, 4]], "contour": contour, "type": None}}
    candidate = load({"nuc": nuclei, "mag": 40}, slide=aperio)
    assert bounds(candidate, Box(2000, 500, 1, 1)) == [[1995, 495, 2005, 505]]
    assert not bounds(candidate, Box(500, 2000, 50, 50))
    with pytest.raises(SlideError, match="one tile"):
        load({"mag": None, "nuc": nuclei}, slide=aperio)


def test_hovernet_contours_give_back_the_pixels_they_were_traced_from(slide, tmp_path_factory):
    @given(arrays(bool, (7, 7), fill=st.nothing()), st.integers(1, 3))
    def trace(seed, zoom):
        mask = ndimage.binary_fill_holes(np.pad(seed.repeat(zoom, 0).repeat(zoom, 1), 2))
        found, _ = cv2.findContours(mask.astype("u1"), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        nuclei = {i: {"contour": each.reshape(-1, 2).tolist()} for i, each in enumerate(found)}
        path = tmp_path_factory.mktemp("traced") / "nuclei.json"
        path.write_text(json.dumps({"mag": None, "nuc": nuclei}))
        candidate = open_import(path, slide, path.parent)
        assert np.array_equal(candidate.mask(Box(0, 0, *mask.shape)), mask)

    trace()


def quip_tile(folder, x, rows, size=(5120, 3072)):
    folder.mkdir(exist_ok=True)
    lines = ["AreaInPixels,PhysicalSize,Polygon", *rows]
    (folder / f"{x}_0-features.csv").write_text("\n".join(lines))
    extent = {"tile_minx": x, "tile_miny": 0, "tile_width": 1024, "tile_height": 1024}
    metadata = extent | {"image_width": size[0], "image_height": size[1]}
    (folder / f"{x}_0-algmeta.json").write_text(json.dumps(metadata))


def test_quip_keeps_slide_coordinates_and_tile_extents(slide, tmp_path):
    folder = tmp_path / "quip"
    quip_tile(folder, 0, [])
    quip_tile(folder, 1024, ["100,400,[1100:20:1110:20:1110:30:1100:30]"])
    quip_tile(folder, 3072, ["100,400,[3100:20:3109:20:3109:29:3100:29:3100:20]"])
    candidate = open_import(folder, slide, tmp_path / "cache")
    assert bounds(candidate) == [[1100, 20, 1110, 30], [3100, 20, 3110, 30]]
    processed = [candidate.processed(Box(x, 0, 1024, 1024)) for x in range(0, 5120, 1024)]
    assert processed == [True, True, False, True, False]
    quip_tile(folder, 4096, [], size=(9000, 3072))
    with pytest.raises(SlideError, match="made for a slide of 9000×3072"):
        open_import(folder, slide, tmp_path / "cache")


def test_processes_and_threads_share_one_import(slide, tmp_path):
    path = tmp_path / "nuclei.json"
    path.write_text(json.dumps([feature(square(12 * i, 0)) for i in range(300)]))
    arguments = path, slide, tmp_path / "cache 100% #1? \udce9"
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=open_import, args=arguments) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert len(list(arguments[2].glob("*.nuclei"))) == 1
    candidate = pickle.loads(pickle.dumps(open_import(*arguments)))
    with ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(lambda box: len(candidate.nuclei(box).outlines), [EVERYWHERE] * 6))
            == [300] * 6
        )


def scribble(count):
    ring = np.random.default_rng(0).uniform(0, 50, (count, 2)).tolist()
    return json.dumps({"type": "Polygon", "coordinates": [ring]})


REFUSED = {
    "is empty": lambda: "",
    "no format": lambda: "<svg/>",
    "neither GeoJSON": lambda: '{"pictures": []}',
    "cut short or is not valid JSON": lambda: json.dumps([feature(square(0, 0))] * 3)[:-9],
    "cut short or is not valid XML": lambda: "<Annotations><Annotation>",
    "not a number": lambda: json.dumps(square(0, 0)).replace("10.0", "NaN", 1),
    "nested over 64": lambda: '{"properties":' * 100,
    "nested too deeply": lambda: '{"a":' * 200_000,
    "levels deep": lambda: "<Annotations>" * 10_000,
    "entities": lambda: '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>',
    "crosses itself": lambda: scribble(20_000),
    "vertices": lambda: json.dumps({"type": "Polygon", "coordinates": [[[1, 2]] * 1_000_002]}),
    "overlapping regions": lambda: json.dumps([square(0, 0, 500)] * 2500),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_file_is_refused_by_name_and_leaves_no_index(load, tmp_path, cause):
    with pytest.raises(SlideError, match=rf"bad\.txt .*{cause}"):
        load(REFUSED[cause](), "bad.txt")
    assert not list((tmp_path / "cache").glob("*.nuclei"))


def test_decompression_bomb_is_refused(slide, tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"[") + gzip.compress(b" " * 2**24) * 12)
    with pytest.raises(SlideError, match="MiB of text"):
        open_import(tmp_path / "bomb.gz", slide, tmp_path)


def test_real_aperio_nuclei_match_their_published_raster(real_data, tmp_path):
    name = "TCGA-B0-5698-01Z-00-DX1"
    slide = Slide(next(real_data.glob(f"monuseg/images/{name}.*")), mpp=0.25)
    candidate = open_import(real_data / "formats" / f"aperio_{name}.xml", slide, tmp_path)
    truth = np.asarray(Image.open(real_data / "monuseg" / "truth" / f"{name}.png")) > 0
    mask = candidate.mask(slide.box)
    assert len(candidate.nuclei(slide.box.grown(100)).outlines) == 357
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.95


@pytest.mark.parametrize("name", ["cell_detections", "object_classification"])
def test_real_qupath_cells_give_their_nuclei(real_data, slide, tmp_path, name):
    path = real_data / "formats" / f"luna_test_{name}.geojson"
    found = json.loads(path.read_text(encoding="utf-8"))
    cells = found["features"] if isinstance(found, dict) else found
    expected = [list(shapely.geometry.shape(cell["nucleusGeometry"]).bounds) for cell in cells]
    assert bounds(open_import(path, slide, tmp_path)) == sorted(expected)


@pytest.mark.parametrize("name", ["nuclei.png", "nuclei.geojson"])
def test_a_cache_file_cut_short_is_made_again(tmp_path, name):
    tifffile.imwrite(tmp_path / "slide.tif", shape=(4200, 4200, 3), dtype="u1", tile=(256, 256))
    slide, corner = Slide(tmp_path / "slide.tif", 0.25), Box(4100, 4100, 100, 100)
    mask = np.zeros((4200, 4200), np.uint8)
    mask[4150:4160, 4150:4160] = 255
    Image.fromarray(mask).save(tmp_path / "nuclei.png")
    with write_features(tmp_path / "nuclei.geojson", slide.bounds) as writer:
        writer.nuclei(Nuclei.of([shapely.box(4150, 4150, 4160, 4160)]), "nucleus", (0, 0, 0))
    for _ in range(2):
        assert open_import(tmp_path / name, slide, tmp_path / "cache").mask(corner).sum() == 100
        (kept,) = (path for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock")
        kept.write_bytes(kept.read_bytes()[: kept.stat().st_size * 3 // 4])

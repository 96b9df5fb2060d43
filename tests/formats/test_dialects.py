"""What the round trips leave out: other layouts of each format, and files that must be refused."""

import json
import pickle
from pathlib import PurePosixPath, PureWindowsPath

import joblib
import numpy as np
import pytest
import scipy
import shapely
import zarr

from qcnet.core.errors import SlideError
from qcnet.formats import json_cursor
from qcnet.formats.names import is_candidate
from qcnet.formats.tiatoolbox import read_only_address
from tests.formats import layouts


def feature(x, **properties):
    geometry = shapely.geometry.mapping(shapely.box(x, 0, x + 8, 8))
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def test_geojson_keeps_ids_classes_and_measurements_in_every_form(nuclei):
    listed = [{"name": "Area", "value": 3}, {"name": "Odd", "value": "NaN"}]
    found = nuclei(
        "a.geojson",
        [
            feature(0, classification={"names": ["Tumor", "Positive"]}) | {"id": "a-1"},
            {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 1]}},
            feature(10, classification="Stroma", measurements=listed)
            | {"id": "PathAnnotationObject"},
            feature(20, type=2, prob=0.5, note="text", measurements={"Area": np.nan}) | {"id": 7},
        ],
    )
    assert found.ids.tolist() == ["a-1", "2", "7"]
    assert found.types.tolist() == ["Tumor: Positive", "Stroma", "2"]
    expected = {"Area": [np.nan, 3, np.nan], "prob": [np.nan, np.nan, 0.5]}
    np.testing.assert_equal(dict(found.measurements), expected)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("write", [w for w, n in layouts.OUTLINES.items() if "json" in n.name[-4:]])
def test_json_is_the_same_however_it_is_spaced_ordered_and_cut(
    write, indent, cells, slide, nuclei, tmp_path, monkeypatch
):
    write(tmp_path / "a.json", cells[:30], slide.size)
    expected = nuclei("a.json")
    monkeypatch.setattr("qcnet.formats.streams.CHUNK_BYTES", 1500)
    monkeypatch.setattr(json_cursor, "CHUNK_BYTES", 1500)
    content = json.loads((tmp_path / "a.json").read_text("utf-8").replace(",\n]", "]"))
    found = nuclei("b.json", json.dumps(content, indent=indent, sort_keys=bool(indent)))
    for each in (expected, found):
        assert len(each) == 30
    found, expected = (each[np.argsort(each.ids)] for each in (found, expected))
    assert shapely.equals_exact(found.outlines, expected.outlines).all()
    assert found.types.tolist() == expected.types.tolist()


def test_brackets_in_names_and_empty_rings_do_not_mislead(nuclei):
    features = [
        feature(10 * n, classification=name) for n, name in enumerate(["{", "}, {", "NaN]"])
    ]
    features[1]["geometry"]["coordinates"] = [*features[1]["geometry"]["coordinates"], []]
    found = nuclei("a.json", {"features": features, "crs": {"name": {}}})
    assert found.types.tolist() == ["{", "}, {", "NaN]"]
    assert found.areas.tolist() == [64] * 3


def test_drawn_nucleus_of_two_lobes_stays_one_and_a_class_of_two_is_two(nuclei):
    lobes = shapely.geometry.mapping(shapely.multipolygons(shapely.box([0, 9], 0, [8, 17], 8)))
    drawn = {"type": "Feature", "id": "a", "geometry": lobes}
    assert nuclei("a.json", [drawn]).ids.tolist() == ["a"]
    classed = drawn | {"properties": {"classification": "Dead"}}
    assert nuclei("a.json", [classed]).ids.tolist() == ["a:0", "a:1"]


def test_contours_scaled_to_the_slide_grow_by_half_of_their_own_pixel(cells, nuclei):
    small = [cell for cell in cells if cell.x < 120 and cell.y < 70]
    rings = [(2 * np.array(cell.ring())).tolist() for cell in small]
    tiles = [layouts._feature(ring, objectType="tile", Name="Nuc 1") for ring in rings]
    found = nuclei("poly.geojson", tiles)
    assert found.areas == pytest.approx([4 * cell.mask.sum() for cell in small], rel=0.02)


def test_halo_rectangles_and_ellipses_are_filled(nuclei):
    corners = '<Vertices><V X="{}" Y="0"/><V X="{}" Y="10"/></Vertices>'
    regions = "".join(
        f'<Region Type="{kind}" HasEndcaps="0" NegativeROA="0">{corners.format(x, x + 20)}</Region>'
        for x, kind in ((0, "Rectangle"), (30, "Ellipse"), (60, "Ruler"))
    )
    text = f'<Annotations><Annotation Name="Tumour">{regions}</Annotation></Annotations>'
    found = nuclei("a.annotations", text)
    assert found.areas == pytest.approx([200, 50 * np.pi], rel=1e-3)
    assert (found.ids.tolist(), found.types.tolist()) == (["0", "1"], ["Tumour"] * 2)


def test_asap_spline_is_centripetal(nuclei):
    points = np.array([[20, 20], [90, 20], [92, 24], [88, 30], [30, 60]], float)
    vertices = "".join(
        f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points)
    )
    text = f'<ASAP_Annotations><Annotation Type="Spline">{vertices}</Annotation></ASAP_Annotations>'
    (outline,) = nuclei("a.xml", text).outlines
    for first in range(5):  # the middle of each stretch, by Barry and Goldman's pyramid
        level = np.roll(points, 1 - first, axis=0)[:4]
        knots = np.r_[0, np.cumsum(np.linalg.norm(np.diff(level, axis=0), axis=1) ** 0.5)]
        for lows, highs in ((knots[:3], knots[1:]), (knots[:2], knots[2:]), knots[1:3, None]):
            share = ((knots[1:3].mean() - lows) / (highs - lows))[:, None]
            level = (1 - share) * level[:-1] + share * level[1:]
        assert outline.exterior.distance(shapely.Point(level[0])) < 1e-6


def test_histomicstk_shapes_as_the_server_exports_them(nuclei):
    ring, hole = [[0, 0, 0], [20, 0, 0], [20, 20, 0], [0, 20, 0]], [[5, 5, 0], [9, 5, 0], [5, 9, 0]]
    elements = [
        {"type": "polyline", "closed": True, "points": ring, "holes": [hole], "id": "f0"},
        {"type": "polyline", "closed": False, "points": ring},
        {
            "type": "rectangle",
            "center": [50, 50, 0],
            "width": 20,
            "height": 4,
            "rotation": np.pi / 2,
        }
        | {"label": {"value": "Lymphocyte"}, "user": {"p": 0.5}},
    ]
    found = nuclei("a.json", [{"_id": "1", "annotation": {"elements": elements, "name": "drawn"}}])
    assert found.areas == pytest.approx([392, 80])
    assert found.outlines[1].bounds == pytest.approx((48, 40, 52, 60))
    assert (found.ids.tolist(), found.types.tolist()) == (["f0", "2"], ["", "Lymphocyte"])
    assert found.measured("p")[1] == 0.5


def result(image="slide", counts=(400, 0, 0, 201, 0, 2, 59397), size=(200, 300)):
    return {"image_id": image, "category_id": 1, "segmentation": {"size": size, "counts": counts}}


def test_coco_results_are_chosen_by_the_slides_name_and_runs_may_span_columns(nuclei):
    (outline,) = nuclei("a.json", [result("other"), result("slide.png")]).outlines
    assert outline.equals(shapely.box(2, 0, 3, 200) | shapely.box(3, 0, 4, 3))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([result(1), result(2)], "covers 2 images"),
        ([result(size=(300, 200))], "made for an image of 200×300"),
        ([result(size=("200", "300"))], "made for an image of '300'×'200'"),
        ([result(counts=[5, 5])], "do not add up"),
        ([{"image_id": 1, "bbox": [0, 0, 5, 5]}], "boxes, not outlines"),
        ({"name": "a-nuclei-bbox", "elements": []}, "boxes, not outlines"),
        ({"elements": [{"type": "Polyline"}]}, "type 'Polyline'"),
        ({"type_map": {}, "cells": [{"centroid": [1, 1]}]}, "cells.json"),
        ({"wsi_metadata": {}}, "'cells' is missing"),
        ([feature(0, measurements={str(n): 1 for n in range(2001)})], "2,000 names"),
    ],
)
def test_json_that_cannot_be_this_slides_nuclei_is_refused(nuclei, content, cause):
    with pytest.raises(SlideError, match=rf"a\.json .*{cause}"):
        nuclei("a.json", content)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_pickles_are_read_without_running_what_they_name(cells, slide, nuclei, tmp_path, protocol):
    trap, masks = Trap(tmp_path / "sprung"), layouts.painted(cells, slide.size)
    np.save(tmp_path / "a_seg.npy", {"masks": np.asfortranarray(masks.astype(">u2")), "x": trap})
    assert len(nuclei("a_seg.npy")) == len(cells)
    stored = pickle.dumps({7: {"contour": cells[0].contour(), "x": trap}}, protocol)
    (tmp_path / "a.dat").write_bytes(stored)
    assert nuclei("a.dat").ids.tolist() == ["7"]
    np.save(tmp_path / "b.npy", np.array([trap]))
    with pytest.raises(SlideError, match=r"b\.npy holds Python objects"):
        nuclei("b.npy")
    assert not trap.path.exists()


def test_small_pickle_cannot_stand_for_endless_vertices(nuclei, tmp_path):
    cell = {"contour": np.ones((100_000, 2), np.uint8)}
    (tmp_path / "a.dat").write_bytes(pickle.dumps(dict.fromkeys(range(10_000), cell)))
    with pytest.raises(SlideError, match="same values for many"):
        nuclei("a.dat")


def test_dat_that_states_its_resolution_is_scaled(nuclei, tmp_path):
    found = {"Nuclei": {"a": {"contour": np.array([[5, 5], [9, 5], [9, 9], [5, 9]])}}, "Gland": {}}
    found |= {"proc_resolution": {"resolution": 0.5}, "base_resolution": {"resolution": 0.25}}
    joblib.dump(found, tmp_path / "a.dat")
    assert nuclei("a.dat").outlines[0].bounds == (10, 10, 20, 20)


@pytest.mark.parametrize(
    ("path", "address"),
    [
        (PureWindowsPath(r"\\server\share\a b.db"), "file:////server/share/a%20b.db"),
        (PureWindowsPath(r"C:\data\a.db"), "file:///C:/data/a.db"),
        (PurePosixPath("/data/a?.db"), "file:///data/a%3F.db"),
    ],
)
def test_sqlite_address_has_no_host(path, address):
    assert read_only_address(path) == f"{address}?mode=ro"


def test_mat_types_are_by_position_where_no_ids_are_listed(nuclei, tmp_path):
    labels = np.zeros((200, 300))
    labels[:9, :9], labels[:9, 9:20] = 2, 1
    scipy.io.savemat(tmp_path / "a.mat", {"inst_map": labels, "inst_type": [[3.0], [4.0]]})
    found = nuclei("a.mat")
    assert (found.ids.tolist(), found.types.tolist()) == (["2", "1"], ["4", "3"])
    scipy.io.savemat(tmp_path / "b.mat", {"first": labels, "second": labels})
    with pytest.raises(SlideError, match="no array called inst_map"):
        nuclei("b.mat")


def test_zarr_of_several_label_images_must_be_given_one(nuclei, tmp_path):
    labels = zarr.create_group(tmp_path / "a.zarr").create_group("labels")
    for name in ("cells", "nuclei"):
        labels.create_array(name, data=np.ones((200, 300), "u1"))
    with pytest.raises(SlideError, match=r"\['cells', 'nuclei'\]"):
        nuclei("a.zarr")
    assert len(nuclei("a.zarr/labels/nuclei")) == 1


@pytest.mark.parametrize("name", ["a_cell_detection.json", "a_inst.zip", "a_flows.tif", "a.tsv"])
def test_what_tools_write_beside_their_nuclei_is_no_candidate(tmp_path, name):
    assert not is_candidate(tmp_path / name)

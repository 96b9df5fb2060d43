import json

import numpy as np
import pytest
import shapely

from qcnet.core.geometry import Box
from qcnet.formats.qupath_writer import join_features, write_features
from qcnet.nuclei.nuclei import Nuclei

BOUNDS = Box(0, 0, 5000, 3000)


def strict(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)["features"]


def test_tiles_are_strict_json_with_a_colour_for_every_class(tmp_path):
    with write_features(tmp_path / "out.geojson", BOUNDS) as writer:
        measurements = {"p": np.float32(0.5), "unscored": float("nan"), "absent": None}
        writer.tile(Box(4096, 2048, 512, 512), 'Sous-"segmenté"', np.uint8([1, 2, 3]), measurements)
        writer.tile(Box(0, 0, 512, 512))
    scored, unscored = strict(tmp_path / "out.geojson")
    assert shapely.geometry.shape(scored["geometry"]).bounds == (4096, 2048, 4608, 2560)
    assert scored["properties"] == {
        "objectType": "tile",
        "classification": {"name": 'Sous-"segmenté"', "color": [1, 2, 3]},
        "measurements": {"p": 0.5},
    }
    assert unscored["properties"] == {"objectType": "tile"}


def test_nuclei_keep_holes_and_parts_and_stay_valid_when_rounded(tmp_path):
    ring = shapely.box(0, 0, 10, 10) - shapely.box(2, 2, 4, 4)
    parts = shapely.multipolygons([ring, shapely.box(99_999.25, 0, 100_001, 1)])
    mixed = shapely.geometrycollections([ring, shapely.LineString([(20, 0), (30, 0)])])
    necked = shapely.Polygon([(0, 0), (10, 0), (10, 5), (5, 0.001), (0, 5)])
    speck = shapely.box(7, 7, 7.001, 7.001)
    with write_features(tmp_path / "out.geojson", BOUNDS) as writer:
        writer.nuclei(Nuclei.of([ring, parts, mixed, necked, speck]))
        writer.nuclei(Nuclei.of())
    found = [shapely.geometry.shape(each["geometry"]) for each in strict(tmp_path / "out.geojson")]
    assert writer.count == 5
    assert shapely.is_valid(found).all()
    assert shapely.equals(found[:3], [ring, parts, ring]).all()
    assert found[3].area == 25
    assert found[4] == speck


def test_interrupted_export_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_features(tmp_path / "out.json", BOUNDS) as writer:
        writer.tile(Box(0, 0, 512, 512))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_region_is_an_annotation_counted_from_the_scanned_corner(tmp_path):
    with write_features(tmp_path / "out.geojson", Box(100, 200, 900, 900)) as writer:
        writer.region(shapely.Polygon(), "nothing")
        writer.region(shapely.box(100, 200, 300, 300), "usable", (0, 9, 0))
    (found,) = strict(tmp_path / "out.geojson")
    assert shapely.geometry.shape(found["geometry"]).bounds == (0, 0, 200, 100)
    classification = {"name": "usable", "color": [0, 9, 0]}
    assert found["properties"] == {"objectType": "annotation", "classification": classification}


def test_joined_parts_keep_all_that_is_known_of_each_nucleus(tmp_path):
    boxes = shapely.box([0, 100.25], 0, [10, 110.25], 8)
    measured = {"confidence": [0.9, np.nan], "Area µm^2": [3, np.inf]}
    nuclei = Nuclei.of(boxes, ["7", 'a"\\'], ["tumeur é", ""], measured)
    parts = [tmp_path / f"{number}.geojson" for number in range(4)]
    for part, chosen in zip(parts, [slice(0), slice(1), slice(0), slice(1, 2)], strict=True):
        with write_features(part, BOUNDS) as writer:
            confidence = [0.25, np.nan][chosen]
            writer.nuclei(nuclei[chosen], "a", (1, 2, 3), {"candidate": "a"}, confidence)
    join_features(parts, path := tmp_path / "out.geojson")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes().isascii()
    full, bare = strict(path)
    assert shapely.geometry.shape(bare["geometry"]) == boxes[1]
    common = {"objectType": "detection", "classification": {"name": "a", "color": [1, 2, 3]}}
    texts = {"candidate": "a", "source_id": "7", "type": "tumeur é"}
    measurements = {"confidence": 0.25, "source_confidence": 0.9, "Area µm^2": 3}
    assert full["properties"] == common | texts | {"metadata": texts, "measurements": measurements}
    texts = {"candidate": "a", "source_id": 'a"\\'}
    assert bare["properties"] == common | texts | {"metadata": texts}

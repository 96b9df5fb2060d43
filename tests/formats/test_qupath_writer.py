import json

import numpy as np
import pytest
import shapely

from qcnet.core.geometry import Box
from qcnet.formats.qupath_writer import write_features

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
    with write_features(tmp_path / "out.geojson", BOUNDS) as writer:
        writer.nuclei([ring, parts, shapely.Polygon(), mixed, necked], "low")
        writer.nuclei([])
    found = [shapely.geometry.shape(each["geometry"]) for each in strict(tmp_path / "out.geojson")]
    assert writer.count == 4
    assert shapely.is_valid(found).all()
    assert shapely.equals(found[:3], [ring, parts, ring]).all()
    assert found[3].area == 25


def test_interrupted_export_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_features(tmp_path / "out.json", BOUNDS) as writer:
        writer.tile(Box(0, 0, 512, 512))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())

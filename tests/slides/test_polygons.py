import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Box
from qcnet.formats.batches import Batch
from qcnet.formats.ragged import Ragged, repair
from qcnet.formats.shapes import Role, Shape
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.raster import rasterise
from qcnet.slides import polygon_index
from qcnet.slides.polygon_index import PolygonIndex
from qcnet.slides.polygons import PolygonCandidate


def tangles(seed, count, spread):
    """Overlapping polygons, many with holes or several parts."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-10, spread, (count, 1, 2)) + rng.uniform(0, 30, (count, 9, 2))
    solid = repair(shapely.polygons(corners))
    return shapely.difference(solid, shapely.buffer(shapely.centroid(solid), 3))


def covered(polygons, box):
    y, x = np.mgrid[box.y : box.bottom, box.x : box.right] + 0.5
    return shapely.contains_xy(shapely.union_all(polygons), x, y)


@given(st.integers(0, 10_000), st.integers(0, 6))
def test_raster_marks_the_pixels_whose_centres_are_covered(seed, count):
    polygons, box = tangles(seed, count, 30), Box(-3, 5, 41, 29)
    drawn = rasterise(shapely.orient_polygons(polygons), box, box.size)
    assert np.array_equal(drawn, covered(polygons, box))


def batch(polygons, ids, name="value"):
    shapes = [Shape(Role.NUCLEUS, None, key, key % 3, {name: key}) for key in ids]
    return Batch(shapes, Ragged.of(np.array(polygons)))


def test_index_agrees_with_a_search_of_every_polygon(tmp_path, monkeypatch):
    monkeypatch.setattr(polygon_index, "_BATCH_BYTES", 100_000)
    polygons = np.r_[tangles(0, 1500, 900), [shapely.box(-300, 140, 95, 150)]]
    parts = zip(np.split(np.arange(1501), [100, 101, 900]), "aaba", strict=True)
    batches = [batch(polygons[rows], rows.tolist(), name) for rows, name in parts]
    candidate = PolygonCandidate(PolygonIndex.build(tmp_path / "index", batches))
    for box in (Box(90, 130, 200, 120), Box(-40, -40, 50, 999), Box(5000, 0, 9, 9)):
        rows = np.flatnonzero(shapely.intersects(polygons, shapely.box(*box.corners)))
        found = candidate.nuclei(box)
        assert shapely.equals(found.outlines, polygons[rows]).all()
        assert found.ids.tolist() == list(map(str, rows))
        assert found.types.tolist() == list(map(str, rows % 3))
        late = np.where((rows > 100) & (rows < 900), rows, np.nan)
        assert np.array_equal(found.measured("b"), late, equal_nan=True)
        assert np.array_equal(np.fmax(found.measured("a"), late), rows)
    box = Box(90, 130, 200, 120)
    expected = covered(polygons[shapely.intersects(polygons, shapely.box(*box.corners))], box)
    assert np.array_equal(candidate.mask(box, (100, 60)), resize_mask(expected, (100, 60)))


def test_nucleus_that_only_borders_a_box_does_not_reach_into_it(tmp_path):
    index = PolygonIndex.build(tmp_path / "index", [batch([shapely.box(0, 0, 10, 10)], [0])])
    assert [len(PolygonCandidate(index).nuclei(Box(x, 0, 5, 5))) for x in (9, 10, -5)] == [1, 0, 0]

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Box
from qcnet.formats.shapes import repair
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.raster import rasterise
from qcnet.slides.polygons import PolygonCandidate, PolygonIndex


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


def test_index_agrees_with_a_search_of_every_polygon(tmp_path):
    polygons = tangles(0, 300, 400)
    index = PolygonIndex.build(tmp_path / "index", np.split(polygons, [0, 100, 101]))
    candidate, box = PolygonCandidate(index), Box(90, 130, 200, 120)
    expected = polygons[shapely.intersects(polygons, shapely.box(*box.corners))]
    assert len(index) == 300
    assert sorted(shapely.bounds(candidate.nuclei(box).outlines).tolist()) == sorted(
        shapely.bounds(expected).tolist()
    )
    assert np.array_equal(
        candidate.mask(box, (100, 60)), resize_mask(covered(polygons, box), (100, 60))
    )


def test_nucleus_that_only_borders_a_box_does_not_reach_into_it(tmp_path):
    index = PolygonIndex.build(tmp_path / "index", [np.array([shapely.box(0, 0, 10, 10)])])
    assert [len(index.reaching(Box(x, 0, 5, 5))) for x in (9, 10, -5)] == [1, 0, 0]

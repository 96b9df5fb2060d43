import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from qcnet.formats.ragged import Ragged, repair


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.integers(3, 8))
def test_validity_is_that_of_geos(seed, vertices):
    polygons = shapely.polygons(np.random.default_rng(seed).integers(0, 7, (300, vertices, 2)))
    assert np.array_equal(Ragged.of(polygons).invalid(), ~shapely.is_valid(polygons))


def test_ring_that_goes_round_twice_is_invalid():
    angles = np.arange(5) * 4 * np.pi / 5
    assert Ragged.of(shapely.polygons([np.c_[np.cos(angles), np.sin(angles)]])).invalid().all()


def test_parts_and_holes_survive_selection_and_replacement():
    rng = np.random.default_rng(0)
    solid = repair(shapely.polygons(rng.uniform(0, 30, (60, 5, 2))))
    shapes = shapely.difference(solid, shapely.buffer(shapely.centroid(solid), 1))
    ragged, chosen = Ragged.of(shapes), rng.random(60) < 0.3
    assert shapely.equals(ragged[chosen].geometries(), shapes[chosen]).all()
    assert np.array_equal(ragged.bounds, shapely.bounds(shapes))
    swapped = ragged.replaced(chosen, solid[chosen]).geometries()
    assert shapely.equals(swapped, np.where(chosen, solid, shapes)).all()

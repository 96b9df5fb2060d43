from itertools import product

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qcnet.core.geometry import Grid
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.patchwise import merge_blocks, merge_by_patch

PAIR = Grid(400, 200, 200, 200)
LEFT_RIGHT = {(0, 0): 0, (200, 0): 1}


class Listed:
    """A candidate whose nuclei are given."""

    def __init__(self, shapes):
        self.tree = shapely.STRtree(shapes)

    def nuclei(self, box):
        found = self.tree.query(shapely.box(*box.corners), "intersects")
        return Nuclei.of(self.tree.geometries[found], found)


def bar(left, right):
    return shapely.box(left, 50, right, 70)


def merge(shapes, grid=PAIR, choices=LEFT_RIGHT, block=None):
    batches = merge_by_patch([Listed(each) for each in shapes], grid, choices, block)
    return sorted((index, shape.wkt) for index, batch in batches for shape in batch.outlines)


def named(*shapes):
    return sorted((index, shape.wkt) for index, each in enumerate(shapes) for shape in each)


def test_a_nucleus_claimed_by_both_sides_is_kept_once():
    assert merge([[bar(186, 208)], [bar(192, 212)]]) == named([bar(186, 208)])


def test_a_nucleus_claimed_by_neither_side_is_not_lost():
    assert merge([[bar(192, 212)], [bar(186, 208)]]) == named([], [bar(186, 208)])


def test_a_nucleus_that_its_patch_s_choice_does_not_see_is_left_out():
    assert merge([[bar(192, 212), bar(300, 320)], [bar(100, 120)]]) == []


def test_neighbours_that_barely_overlap_both_stay():
    assert merge([[bar(181, 201)], [bar(199, 219)]]) == named([bar(181, 201)], [bar(199, 219)])


@pytest.mark.parametrize("width", [20, 70])
@pytest.mark.parametrize("shift", [-5, 5])
def test_a_clump_or_its_three_nuclei_stay_but_never_a_mixture(shift, width):
    edges = 200 + shift + width * (np.arange(4) - 1.5)
    clump, three = [bar(edges[0], edges[3])], [bar(*edges[i : i + 2]) for i in range(3)]
    assert merge([clump, three]) == (named(clump) if shift < 0 else named([], three))


def test_what_only_a_displaced_clump_covered_is_replaced():
    left = [bar(160, 212), bar(214, 230)]
    assert merge([left, [bar(192, 230)]]) == named(left)


def test_unlisted_patches_contribute_nothing():
    shapes = [[bar(10, 30), bar(192, 212)], [bar(186, 208)]]
    assert merge(shapes, choices={(0, 0): 0}) == named([bar(10, 30)])
    assert merge(shapes, choices={}) == []


def test_one_choice_returns_even_awkward_nuclei_exactly():
    ring = shapely.Point(200, 100).buffer(60).difference(shapely.Point(200, 100).buffer(50))
    shapes = [ring, bar(190, 210), bar(190, 210), bar(195, 215), bar(-30, 4), bar(398, 440)]
    assert merge([shapes], choices={(0, 0): 0, (200, 0): 0}) == named(shapes)


@given(st.integers(0, 10_000), st.integers(1, 4), st.sampled_from([32, 64, 128]))
def test_every_nucleus_appears_once_and_whole_under_any_choices(seed, count, side):
    rng = np.random.default_rng(seed)
    # The nuclei lie around the corner where four blocks meet.
    grid, span = Grid(9000, 8500, side, side), range(7936, 8448, side)
    choices = {corner: int(rng.integers(count)) for corner in product(span, span)}
    lattice = np.array(list(product(range(7980, 8400, 37), repeat=2)))
    centres = lattice + rng.uniform(-3, 3, lattice.shape) + rng.uniform(-15, 15, 2)
    shapes = [
        shapely.buffer(
            shapely.points(centres + rng.uniform(-2.5, 2.5, centres.shape)),
            rng.uniform(8, 11, len(centres)),
            quad_segs=2,
        )
        for _ in range(count)
    ]
    origin = {(i, shape.wkt): n for i, each in enumerate(shapes) for n, shape in enumerate(each)}
    merged = merge(shapes, grid, choices)
    assert sorted(origin[each] for each in merged) == list(range(len(centres)))
    for each in merged:
        near = centres[origin[each]] + list(product((-3, 3), repeat=2))
        assert each[0] in {choices[grid.box(int(x), int(y))[:2]] for x, y in near}


@given(st.integers(0, 10_000))
def test_blocks_leave_no_doubles_and_do_not_change_the_result(seed):
    rng = np.random.default_rng(seed)
    picks = rng.integers(3, size=16).tolist()
    corners = rng.integers(0, 230, (3, 50, 2))
    bounds = np.concatenate([corners, corners + rng.integers(6, 26, corners.shape)], axis=2)

    def merged_at(start):
        grid, span = Grid(9000, 9000, 64, 64), range(start, start + 256, 64)
        choices = dict(zip(product(span, span), picks, strict=True))
        candidates = [Listed(shapely.box(*(each + start).T)) for each in bounds]
        return sorted(
            (index, *(shapely.bounds(shape) - start))
            for block in merge_blocks(grid, choices)
            for index, batch in merge_by_patch(candidates, grid, choices, block)
            for shape in batch.outlines
        )

    merged = merged_at(8064)
    assert merged == merged_at(640)
    source, *edges = np.transpose(merged)
    shapes = shapely.box(*edges)
    shared = shapely.area(shapely.intersection(shapes[:, None], shapes))
    smaller = np.minimum.outer(shapely.area(shapes), shapely.area(shapes))
    assert (shared <= 0.2 * smaller)[source[:, None] != source].all()

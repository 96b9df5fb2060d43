"""Nuclei that are held as pixels give the same as their outlines do in Shapely."""

import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from qcnet.core.geometry import Box
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.geometries import PixelSets
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.polygonise import PixelRuns

LABELS = arrays(np.uint8, st.tuples(*[st.integers(1, 9)] * 2), elements=st.integers(0, 4))
SCALES = st.sampled_from([(1, 1), (0.5, 0.5), (2, 2), (1.087, 0.93)])


def as_pixels(labels, scale=(1, 1), corner=(3, 2)):
    runs = PixelRuns.of(labels)
    return PixelSets.of(runs, runs.values, corner, scale, (1, 4))


def pixels_of(drawn):
    runs = zip(drawn.owners, drawn.starts, drawn.lengths, strict=True)
    return {(owner, start + n) for owner, start, length in runs for n in range(length)}


@settings(max_examples=60)
@given(LABELS, SCALES, st.sampled_from([(8, 7), (4, 3), (21, 16)]))
def test_pixels_are_measured_and_drawn_as_their_outlines_are(labels, scale, size):
    pixels, box = as_pixels(labels, scale), Box(4, 7, 8, 7)
    nuclei, polygons = Nuclei.of(pixels), Nuclei.of(pixels.outlines)
    np.testing.assert_allclose(nuclei.areas, polygons.areas)
    assert shapely.intersects_xy(shapely.buffer(pixels.outlines, 1e-9), nuclei.centres).all()
    if scale[0] == scale[1]:  # or rounding decides whether a centroid on an edge is inside
        np.testing.assert_allclose(nuclei.centres, polygons.centres)
    assert pixels_of(nuclei.footprints(box, size)) == pixels_of(polygons.footprints(box, size))
    reach = shapely.area(shapely.clip_by_rect(pixels.outlines, *box.corners)) > 1e-6
    assert pixels.reaching(box).outlines.tolist() == pixels.outlines[reach].tolist()


@settings(max_examples=30)
@given(LABELS, st.randoms(use_true_random=False))
def test_mixed_forms_are_joined_chosen_from_and_stored(labels, random):
    discs = shapely.buffer(shapely.points([[1.5, 2], [30, 4]]), 2)
    parts = [
        Nuclei.of(as_pixels(labels), "a"),
        Nuclei.of(discs, ["7", "é"], "tumour", {"size": [1, 2]}),
        Nuclei.of(as_pixels(labels, (2, 2), (70_000, 0))),
    ]
    joined = Nuclei.joined(parts)
    kept = np.array([random.random() < 0.5 for _ in range(len(joined))])
    found = Nuclei.from_bytes(joined[kept].to_bytes())
    assert found.outlines.tolist() == np.concatenate([p.outlines for p in parts])[kept].tolist()
    assert [*found.ids, *found.types] == [*joined.ids[kept], *joined.types[kept]]
    np.testing.assert_array_equal(found.measured("size"), joined.measured("size")[kept])


@settings(max_examples=30)
@given(arrays(np.uint8, (3, 6, 8), elements=st.integers(0, 3)), st.integers(1, 6))
def test_overlaps_means_and_the_mask_agree_with_counting_pixels(layers, channels):
    drawn = Footprints.joined([Footprints.of_labels(each) for each in layers])
    masks = [layer == value for layer in layers for value in np.unique(layer[layer > 0])]
    masks = np.array(masks, int).reshape(-1, 48)
    counts = np.triu(masks @ masks.T, 1)
    np.testing.assert_array_equal(drawn.shared(), [*counts.nonzero(), counts[counts > 0]])
    np.testing.assert_array_equal(drawn.mask(), layers.any(axis=0))
    maps = np.random.default_rng(0).integers(0, 256, (channels, 6, 8), np.uint8)
    expected = masks @ maps.reshape(channels, -1).T / masks.sum(axis=1)[:, None]
    np.testing.assert_allclose(drawn.means(list(maps)), expected, rtol=1e-5)

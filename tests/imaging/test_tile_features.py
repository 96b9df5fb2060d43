from itertools import pairwise, product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.imaging.tile_features import TILE_FEATURE_NAMES, tile_features

AROUND = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]


def by_hand(tile, low):
    features = []
    for channel in np.moveaxis(low, 2, 0):
        features += [*np.percentile(channel, [0, 25, 50, 75, 100]), channel.mean(), channel.std()]
    counts, red = np.zeros(10), tile[..., 0]
    for y, x in product(range(1, len(tile) - 1), repeat=2):
        ring = [bool(red[y + down, x + across] >= red[y, x]) for down, across in AROUND]
        changes = sum(a != b for a, b in pairwise(ring + ring[:1]))
        counts[sum(ring) if changes <= 2 else 9] += 1
    return [*features, *counts / counts.sum()]


@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from([2, 256]), st.integers(0, 99))
def test_features_match_their_definitions(count, side, levels, seed):
    shape = count, 3 * side, 3 * side, 3
    tiles = np.random.default_rng(seed).integers(levels, size=shape, dtype=np.uint8)
    lows = tiles.reshape(count, side, 3, side, 3, 3).mean(axis=(2, 4)).round()
    expected = [by_hand(*pair) for pair in zip(tiles, lows, strict=True)]
    np.testing.assert_allclose(tile_features(tiles, side), expected, rtol=1e-5, atol=1e-6)


def test_a_tile_does_not_depend_on_its_neighbours_or_its_rotation():
    tiles = np.random.default_rng(0).integers(256, size=(5, 25, 25, 3), dtype=np.uint8)
    together = tile_features(tiles, 6)
    assert together.shape == (5, len(TILE_FEATURE_NAMES))
    np.testing.assert_allclose(tile_features(tiles[3:4], 6), together[3:4], atol=0.05)
    turned = tile_features(np.rot90(tiles, axes=(1, 2)), 6)
    np.testing.assert_array_equal(turned[:, -10:], together[:, -10:])

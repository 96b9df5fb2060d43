"""Growing many decision trees at once, a level at a time.

A forest is refitted after every click, on a few hundred samples. Grown one by one, such small trees
cost far less than the calls that make them. Here one sort finds the best split of every node at a
depth, in all the trees.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAF = -1
"""The feature of a node that does not split."""

# From its top, a sort key holds a draw's node, rank, class and weight.
_NODE, _RANK, _CLASS = 42, 16, 8
_RANKS = (1 << _NODE - _RANK) - 1

type Indices = NDArray[np.intp]


class Level(NamedTuple):
    """The nodes at one depth. The next level holds a pair of children for each that splits.

    Attributes:
        feature: What each node tests, or `LEAF`.
        threshold: Values above it go to the second child.
        votes: The (leaves, classes) shares of each leaf's samples.
    """

    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    votes: NDArray[np.float32]


class _Draws(NamedTuple):
    """The samples in the trees' bootstraps: how often each was drawn, and the node it reached."""

    sample: Indices
    weight: Indices
    node: Indices

    def within(self, nodes: NDArray[np.bool_]) -> _Draws:
        """Those in these nodes, which are numbered afresh."""
        kept = nodes[self.node].nonzero()[0]
        return _Draws(self.sample[kept], self.weight[kept], (nodes.cumsum() - 1)[self.node[kept]])


class Samples:
    """Finite (N, F) features and their classes, counted from 0, ranked once for all the trees.

    They are put in an order of their own, so the order they came in changes nothing.
    """

    def __init__(self, features: NDArray[np.float32], classes: Indices):
        self.values = np.sort(features.T, axis=1)
        ranks = np.array([*map(np.searchsorted, self.values, features.T, strict=True)])
        rows = np.ascontiguousarray(ranks.T, ">u4").view(f"V{4 * len(ranks)}").ravel()
        looks = np.unique(rows, return_inverse=True)[1]
        order = np.lexsort((classes, looks))
        self.looks, self.classes, self.class_count = looks[order], classes[order], classes.max() + 1
        self.keys = (ranks[:, order] << _RANK | self.classes << _CLASS).ravel()

    def grow(self, weights: Indices, tried: int, rng: np.random.Generator) -> Iterator[Level]:
        """An unpruned tree for each row of (trees, N) weights, by Gini impurity.

        Args:
            tried: How many features, drawn afresh for each node, compete for its split.
        """
        tree, sample = weights.nonzero()
        draws, nodes = _Draws(sample, weights[tree, sample], tree), len(weights)
        while nodes:
            cells = self.classes[draws.sample] * nodes + draws.node
            counts = np.bincount(cells, draws.weight, self.class_count * nodes).reshape(-1, nodes)
            # Samples that look the same but are labelled differently cannot be parted.
            looks, one = self.looks[draws.sample], np.empty(nodes, np.intp)
            one[draws.node] = looks
            totals, varied = counts.sum(axis=0), np.bincount(draws.node, looks != one[draws.node])
            inner = (counts.max(axis=0) < totals) & (varied > 0)
            votes = (counts / totals).T[~inner].astype(np.float32)
            level = Level(np.full(nodes, LEAF, np.int32), np.zeros(nodes, np.float32), votes)
            if nodes := 2 * int(np.count_nonzero(inner)):
                draws = draws.within(inner)
                feature, low, high = self._splits(draws, counts[:, inner], tried, rng)
                level.feature[inner] = feature
                level.threshold[inner] = _between(*self.values[feature, [low, high]])
                keys = self.keys[(feature * len(self.looks))[draws.node] + draws.sample]
                draws = draws._replace(node=2 * draws.node + (keys >> _RANK > low[draws.node]))
            yield level

    def _splits(
        self, draws: _Draws, counts: NDArray[np.floating], tried: int, rng: np.random.Generator
    ) -> Indices:
        """For nodes with (classes, M) counts, the (3, M) best feature and the ranks it parts."""
        sizes = np.bincount(draws.node)
        starts = sizes.cumsum() - sizes
        features = rng.random((len(sizes), len(self.values))).argsort()[:, :tried].T
        places = (features * len(self.looks)).take(draws.node, axis=1)
        places += draws.sample
        keys = self.keys.take(places)
        keys += draws.node << _NODE | draws.weight
        keys.sort()
        purity = _purity(keys, counts.astype(np.float32), sizes)
        keys >>= _RANK
        purity[:, :-1] *= keys[:, :-1] != keys[:, 1:]  # equal values stay together
        purity[:, starts + sizes - 1] = 0
        peaks = np.maximum.reduceat(purity, starts, axis=1)
        best, peak = peaks.argmax(axis=0), peaks.max(axis=0)
        along = purity.take((best * len(draws.node)).repeat(sizes) + np.arange(len(draws.node)))
        tops = (along == peak.repeat(sizes)).nonzero()[0]
        cut = tops[tops.searchsorted(starts)]
        ranks = keys[best, [cut, cut + 1]] & _RANKS
        splits = np.array([features[best, np.arange(len(best))], *ranks])
        if (stuck := peak == 0).any():  # all that was tried is constant there
            splits[:, stuck] = self._splits(draws.within(stuck), counts[:, stuck], tried, rng)
        return splits


def _purity(keys: Indices, counts: NDArray[np.float32], sizes: Indices) -> NDArray[np.float32]:
    """For a cut after each sorted key, both sides' squared class counts over their sizes, summed.

    The greatest leaves the least Gini impurity.
    """
    weights, classes = keys.astype(np.uint8), (keys >> _CLASS).astype(np.uint8)
    ends = counts.cumsum(axis=1)
    left_size, right_size, left_squares, right_squares = np.zeros((4, *keys.shape), np.float32)
    for code, (count, end) in enumerate(zip(counts, ends, strict=True)):
        left = (weights * (classes == code)).astype(np.int32).cumsum(axis=1, dtype=np.int32)
        right = end.repeat(sizes) - left.astype(np.float32)
        left = count.repeat(sizes) - right
        left_size += left
        right_size += right
        left_squares += np.square(left, out=left)
        right_squares += np.square(right, out=right)
    return left_squares / left_size + right_squares / np.maximum(right_size, 1)


def _between(low: NDArray[np.float32], high: NDArray[np.float32]) -> NDArray[np.float32]:
    return rounded_down((low.astype(np.float64) + high) / 2)


def rounded_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """In the features' precision, thresholds that still part them in the same places."""
    single = thresholds.astype(np.float32)
    return np.nextafter(single, -math.inf, out=single, where=single > thresholds)

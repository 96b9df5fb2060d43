"""Breiman's random forest, as plain arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, zip_longest

import numpy as np
from numpy.typing import NDArray

from qcnet.classical.trees import LEAF, Indices, Level, Samples
from qcnet.core.parallel import parallel_map

# At a time, to stay in the processor's cache.
_GROWN_SAMPLES, _WALKED_PATHS, _SIEVED_NODES, _SIEVED_ROWS = 1 << 15, 1 << 15, 1 << 13, 4096
_WALK_FROM_NODES = 1500  # in a tree: walking costs by the level, and sieving by the node


@dataclass(frozen=True)
class RandomForest:
    """A fitted forest.

    Nodes are in order of depth, the roots first. The children of the k-th node that splits are
    `trees + 2k` and the one after, so a file holds no index that could lead astray.

    Attributes:
        classes: The target that each column of its probabilities stands for.
        feature: What each node tests, or `LEAF`.
        threshold: Values above it go to the second child.
        votes: The (leaves, classes) shares of each leaf's samples.
    """

    classes: NDArray[np.integer]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    votes: NDArray[np.float32]

    @classmethod
    def grow(
        cls,
        features: NDArray[np.float32],
        targets: NDArray[np.integer],
        trees: int,
        seed: int,
        workers: int = 1,
    ) -> RandomForest:
        """Unpruned trees on bootstrap samples of finite (N, F) features, trying √F at each split.

        The result depends neither on `workers` nor on the order of the samples.
        """
        classes, codes = np.unique(targets, return_inverse=True)
        samples, (count, width) = Samples(np.asarray(features, np.float32), codes), features.shape
        step = max(1, _GROWN_SAMPLES // count)

        def batch(first: int) -> list[Level]:
            rng, size = np.random.default_rng([seed, first]), min(step, trees - first)
            drawn = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
            weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
            return list(samples.grow(weights, math.isqrt(width), rng))

        firsts = range(0, trees, step)
        if workers == 1 or len(firsts) == 1:
            batches = list(map(batch, firsts))
        else:
            batches = list(parallel_map(batch, firsts, "Growing trees", workers, threads=True))
        levels = [level for depth in zip_longest(*batches) for level in depth if level]
        return cls(classes, *map(np.concatenate, zip(*levels, strict=True)))

    @property
    def trees(self) -> int:
        return 2 * len(self.votes) - len(self.feature)

    def is_sound(self, features: int) -> bool:
        """Whether arrays from a file make a forest over that many features."""
        inner = np.flatnonzero(self.feature != LEAF)
        return bool(
            (self.feature.dtype.kind, self.threshold.dtype.kind) == ("i", "f")
            and self.feature.shape == self.threshold.shape == (len(inner) + len(self.votes),)
            and LEAF <= self.feature.min() <= self.feature.max() < features
            and (inner < self.trees + 2 * np.arange(len(inner))).all()
            and self.votes.shape[1:] == self.classes.shape
            and (self.votes >= 0).all()
            and np.allclose(self.votes.sum(axis=1), 1)
        )

    def probabilities(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """The (N, len(classes)) mean of the trees' votes."""
        votes = np.zeros((len(features), len(self.classes)), np.float32)
        if len(self.feature) > _WALK_FROM_NODES * self.trees:
            step, voters = max(1, _WALKED_PATHS // self.trees), [self._walk]
        else:
            step, voters = _SIEVED_ROWS, [sieve.votes for sieve in self._sieves]
        for start in range(0, len(features), step):
            columns = np.ascontiguousarray(features[start : start + step].T, np.float32)
            votes[start : start + step] = sum(vote(columns) for vote in voters)
        return votes / self.trees

    @cached_property
    def _places(self) -> Indices:
        """For a node that splits, its first child. For a leaf, its row of `votes`."""
        inner = self.feature != LEAF
        return np.where(inner, self.trees + 2 * inner.cumsum() - 2, (~inner).cumsum() - 1)

    def _walk(self, columns: NDArray[np.float32]) -> NDArray[np.float32]:
        """The summed votes for (F, N) features, from taking each row down each tree."""
        count = columns.shape[1]
        nodes, paths = np.arange(self.trees).repeat(count), np.arange(self.trees * count)
        while len(paths := paths[self.feature[nodes[paths]] != LEAF]):
            here = nodes[paths]
            above = columns[self.feature[here], paths % count] > self.threshold[here]
            nodes[paths] = self._places[here] + above
        return self.votes[self._places[nodes]].reshape(self.trees, count, -1).sum(axis=0)

    @cached_property
    def _sieves(self) -> list[_Sieve]:
        parts = min(self.trees, len(self.feature) // _SIEVED_NODES + 1)
        return [_Sieve(self, roots) for roots in np.array_split(np.arange(self.trees), parts)]

    def levels(self, roots: Indices) -> Iterator[tuple[Indices, Indices]]:
        """For each depth of these trees, its nodes and each one's root."""
        nodes = roots
        while len(nodes):
            yield nodes, roots
            inner = self.feature[nodes] != LEAF
            nodes = (self._places[nodes[inner], None] + [0, 1]).ravel()
            roots = roots[inner].repeat(2)


class _Sieve:
    """Some of a forest's trees, laid out to put each node's question to all rows at once.

    The rows that reach a node are a set of bits, so small trees go several times faster than by
    walking.
    """

    def __init__(self, forest: RandomForest, roots: Indices):
        levels = list(forest.levels(roots))
        nodes, trees = map(np.concatenate, zip(*levels, strict=True))
        feature, self.roots = forest.feature[nodes], len(roots)
        self.inner, leaves = (feature != LEAF).nonzero()[0], (feature == LEAF).nonzero()[0]
        self.depths = self.inner.searchsorted(np.cumsum([0, *(len(each) for each, _ in levels)]))
        # Questions are asked feature by feature.
        order = feature[self.inner].argsort(kind="stable")
        self.thresholds = forest.threshold[nodes[self.inner[order]], None]
        self.features = np.cumsum([0, *np.bincount(feature[self.inner])]).tolist()
        self.question = order.argsort()
        # A tree's pure leaves of one class are counted together.
        votes = forest.votes[forest._places[nodes[leaves]]]
        kinds = np.where(votes.max(axis=1) == 1, votes.argmax(axis=1), -1 - leaves)
        groups = kinds * forest.trees + trees[leaves]
        order = groups.argsort()
        self.leaves, self.groups = leaves[order], np.unique(groups[order], return_index=True)[1]
        self.group_votes = votes[order[self.groups]].T.copy()

    def votes(self, columns: NDArray[np.float32]) -> NDArray[np.float32]:
        """The summed votes for (F, N) features."""
        count = columns.shape[1]
        above = np.zeros((len(self.inner), -(-count // 64)), np.uint64)
        for column, (start, end) in zip(columns, pairwise(self.features), strict=False):
            answers = np.packbits(column > self.thresholds[start:end], axis=1)
            above.view(np.uint8)[start:end, : answers.shape[1]] = answers
        reaching = np.empty((self.roots + 2 * len(above), above.shape[1]), np.uint64)
        reaching[: self.roots], children = ~np.uint64(0), reaching[self.roots :]
        for start, end in pairwise(self.depths):
            rows, pairs = reaching[self.inner[start:end]], children[2 * start : 2 * end]
            np.bitwise_and(rows, above[self.question[start:end]], out=pairs[1::2])
            np.bitwise_xor(rows, pairs[1::2], out=pairs[::2])
        grouped = np.bitwise_or.reduceat(reaching[self.leaves], self.groups).view(np.uint8)
        return (self.group_votes @ np.unpackbits(grouped, axis=1, count=count).astype("f4")).T

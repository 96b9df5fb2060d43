"""A random forest that is quick enough to refit after every click.

It grows the very trees that `RandomForestClassifier(trees, random_state=seed)` does, with the same
compiled code. On a few hundred samples that class spends nine tenths of its time cloning and
validating an estimator for each tree, so this calls the tree builder directly.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree._criterion import Gini
from sklearn.tree._splitter import BestSplitter
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, DepthFirstTreeBuilder, Tree

from qcnet.core.parallel import parallel_map

_INT32_MAX = 2**31 - 1
_SAMPLES_WORTH_THREADS = 400
_WALK_ROWS, _SIEVE_ROWS = 4096, 65536  # at a time, to stay in the processor's cache
_NODE_FIELDS = ("left_child", "right_child", "feature", "threshold")


@dataclass(frozen=True)
class RandomForest:
    """A fitted forest, with as much of scikit-learn's interface as `ClassicalModel` uses.

    Attributes:
        classes_: The target that each column of its probabilities stands for.
    """

    trees: Sequence[Tree]
    classes_: NDArray[np.integer]

    @classmethod
    def grow(
        cls,
        features: NDArray[np.float32],
        targets: NDArray[np.integer],
        trees: int,
        seed: int,
        workers: int = 1,
    ) -> RandomForest:
        """Fit to finite (N, F) features. The result does not depend on `workers`."""
        classes, codes = np.unique(targets, return_inverse=True)
        grow = partial(_grow, np.ascontiguousarray(features, np.float32), codes)
        seeds = np.random.RandomState(seed).randint(_INT32_MAX, size=trees)
        if workers == 1 or len(targets) <= _SAMPLES_WORTH_THREADS:
            return cls(grow(seeds), classes)
        shares = np.array_split(seeds, workers)
        parts = parallel_map(grow, shares, "Growing trees", workers, threads=True)
        return cls([tree for part in parts for tree in part], classes)

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """The (N, len(classes_)) mean of the trees' votes."""
        features = np.ascontiguousarray(features, np.float32)
        if features.shape[1:] != (self.trees[0].n_features,):  # the trees do not check
            raise ValueError(f"Expected {self.trees[0].n_features} features, not {features.shape}.")
        count, nodes = len(features), sum(tree.node_count for tree in self.trees) / len(self.trees)
        # Walking costs by the row and sieving by the node. They break even about here.
        sieve = nodes * (count + 23_000) < 500 * (count - 600)
        vote, most = (self._sieve, _SIEVE_ROWS) if sieve else (self._walk, _WALK_ROWS)
        chunks = np.array_split(features, count // most + 1)
        return np.concatenate([vote(chunk) for chunk in chunks]) / len(self.trees)

    def _walk(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """The votes, from taking each row down each tree."""
        votes = np.zeros((len(features), len(self.classes_)))
        for tree in self.trees:
            votes += tree.predict(features)
        return votes

    def _sieve(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """The same votes, from putting each node's question to all rows at once.

        That has no branch for the processor to guess wrong, so small trees go several times faster.
        """
        columns, every = list(features.T.copy()), np.ones(len(features), bool)
        votes = np.zeros((len(self.classes_), len(features)))
        for start in range(0, len(self.trees), 255):
            counts = np.zeros(votes.shape, np.uint8)
            tallies = list(counts)
            for tree in self.trees[start : start + 255]:
                reaching = {0: every}
                for node, (left, right, feature, limit, top, pure) in enumerate(_steps(tree)):
                    rows = reaching.pop(node)
                    if left != TREE_LEAF:
                        reaching[left] = lower = columns[feature] <= limit
                        lower &= rows
                        reaching[right] = rows ^ lower
                    elif pure:
                        tallies[top] += rows.view(np.uint8)
                    else:  # samples that look the same but are labelled differently
                        votes[:, rows] += tree.value[node].T
            votes += counts
        return votes.T

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The forest as plain arrays, with one tree's nodes after another's."""
        nodes = np.concatenate([tree.__getstate__()["nodes"].view(np.uint8) for tree in self.trees])
        return {
            "classes": self.classes_,
            "sizes": np.array([tree.node_count for tree in self.trees]),
            "votes": np.concatenate([tree.value for tree in self.trees]),
            **{name: nodes.view(NODE_DTYPE)[name].copy() for name in _NODE_FIELDS},
        }

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]], features: int, classes: int) -> RandomForest:
        """The forest in `arrays`, which may come from anywhere.

        Raises:
            ValueError: It is not a forest for that many features and classes. Trees follow their
                indices unchecked, so a wrong one would read stray memory or never finish.
        """
        sizes, known, votes = arrays["sizes"], arrays["classes"], arrays["votes"]
        nodes = np.zeros(len(votes), NODE_DTYPE)
        for name in _NODE_FIELDS:
            nodes[name] = arrays[name]
        if not (
            len(sizes)
            and _within(sizes, 1, len(nodes) + 1).all()
            and sizes.sum() == len(nodes)
            and known.dtype.kind == "i"
            and np.array_equal(known, np.intersect1d(known, np.arange(classes)))
            and votes.shape[1:] == (1, len(known))
            and (votes >= 0).all()
            and np.allclose(votes.sum(axis=2), 1)
        ):
            raise ValueError("The forest's arrays do not agree.")
        starts = np.cumsum(sizes) - sizes
        later, end = np.arange(len(nodes)) - np.repeat(starts, sizes) + 1, np.repeat(sizes, sizes)
        inner = nodes["left_child"] != TREE_LEAF
        children = np.stack([nodes["left_child"], nodes["right_child"]])
        sound = _within(children, later, end) & _within(nodes["feature"], 0, features)
        reached = np.append(starts, (children + np.repeat(starts, sizes))[:, inner])
        if not (sound[:, inner].all() and np.array_equal(np.sort(reached), np.arange(len(nodes)))):
            raise ValueError("The nodes do not make trees over these features.")
        trees = [Tree(features, np.array([len(known)], np.intp), 1) for _ in sizes]
        for tree, start, size in zip(trees, starts, sizes, strict=True):
            own = {"nodes": nodes[start : start + size], "values": votes[start : start + size]}
            tree.__setstate__({"max_depth": size, "node_count": size, **own})
        return cls(trees, known)


def _steps(tree: Tree) -> Iterator[tuple[int, int, int, float, int, bool]]:
    """Each node's children, feature, threshold and top class, and whether it has no other."""
    state = tree.__getstate__()
    nodes, votes = state["nodes"], state["values"][:, 0]
    # Rounded down to the features' precision, a threshold still parts them in the same place.
    limits = nodes["threshold"].astype(np.float32)
    np.nextafter(limits, -np.inf, out=limits, where=limits > nodes["threshold"])
    links = (nodes[name] for name in _NODE_FIELDS[:3])
    fields = *links, limits, votes.argmax(axis=1), votes.max(axis=1) == 1
    return zip(*(field.tolist() for field in fields), strict=True)


def _within(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.bool_]:
    return (low <= values) & (values < high)


def _grow(
    features: NDArray[np.float32], codes: NDArray[np.intp], seeds: NDArray[np.integer]
) -> list[Tree]:
    """One unpruned tree for each seed, on a bootstrap sample, trying √F features at each split."""
    (count, width), classes = features.shape, np.array([codes.max() + 1], np.intp)
    targets, random = codes.astype(np.float64)[:, np.newaxis], np.random.RandomState(0)
    splitter = BestSplitter(Gini(1, classes), math.isqrt(width), 1, 0.0, random, None)
    builder = DepthFirstTreeBuilder(splitter, 2, 1, 0.0, _INT32_MAX, 0.0)
    trees = [Tree(width, classes, 1) for _ in seeds]
    for tree, seed in zip(trees, seeds.tolist(), strict=True):
        random.seed(seed)
        drawn = np.bincount(random.randint(0, count, count), minlength=count)
        random.seed(seed)  # scikit-learn starts the splitter from the tree's seed too
        builder.build(tree, features, targets, drawn.astype(np.float64))
    return trees

"""A choice model whose weights vary down a tree: from the cohort to its groups, and on to slides.

Each node's weights are its parent's plus normal noise, so a slide with few answers stays near its
group, and what is peculiar to one slide is not laid on the others. Newton's steps are solved by
passing sums up the tree and down again, in time that grows with the number of nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Indices = NDArray[np.intp]


class Tier(NamedTuple):
    """The M nodes at one depth.

    Attributes:
        parents: (M,), positions in the tier above. The top tier's one parent is the prior mean.
        spreads: (M, V), the prior deviation from the parent's of the last V weights. The others
            are the parent's.
    """

    parents: Indices
    spreads: Floats

    @property
    def varied(self) -> slice:
        return slice(-self.spreads.shape[1], None)


class Observed(NamedTuple):
    """N choices, each among K options that are described by L numbers.

    Attributes:
        shares: (N, K), how much of each answer went to each option.
        counts: (N,), how many independent answers each is worth.
        nodes: (N,), positions in the lowest tier.
        slips: (N,), the chance that each was given at random.
    """

    options: Floats
    offered: NDArray[np.bool_]
    shares: Floats
    counts: Floats
    nodes: Indices
    slips: Floats


class Posterior(NamedTuple):
    """Laplace's approximation.

    Attributes:
        means, covariances: (M, L) and (M, L, L) for each tier.
        evidence: The log of the chance of the answers under this prior.
    """

    means: list[Floats]
    covariances: list[Floats]
    evidence: float


def posterior(observed: Observed, mean: Floats, tiers: Sequence[Tier]) -> Posterior:
    """The weights' mode, by Newton's method, halving any step that overshoots."""

    def means(noise: Sequence[Floats]) -> list[Floats]:
        found = [mean[None]]
        for tier, own in zip(tiers, noise, strict=True):
            found.append(found[-1][tier.parents])
            found[-1][:, tier.varied] += tier.spreads * own
        return found[1:]

    def cost(noise: Sequence[Floats]) -> float:
        fit = observed.counts @ np.log(_chances(observed, means(noise)[-1])[2])
        return float(sum(np.vdot(each, each) for each in noise) / 2 - fit)

    noise: list[Floats] = [np.zeros(tier.spreads.shape) for tier in tiers]
    least = cost(noise)
    for _ in range(50):
        messages = _upwards(*_quadratic(observed, means(noise)[-1]), tiers)
        tried, above = [], mean[None]
        for tier, (curvature, pull, inverse) in zip(tiers, messages, strict=True):
            above = above[tier.parents]
            tried.append(np.matvec(inverse, tier.spreads * (pull - np.matvec(curvature, above))))
            above[:, tier.varied] += tier.spreads * tried[-1]
        while (reached := cost(tried)) > least + 1e-9:
            tried = [(old + new) / 2 for old, new in zip(noise, tried, strict=True)]
        noise, least, gain = tried, reached, least - reached
        if gain < 1e-3:
            break
    covariances: list[Floats] = [np.zeros((1, len(mean), len(mean)))]
    for tier, (curvature, _, inverse) in zip(tiers, messages, strict=True):
        own, follows = (
            _scaled(inverse, tier.spreads),
            np.tile(np.eye(len(mean)), (len(inverse), 1, 1)),
        )
        follows[:, tier.varied] -= own @ curvature
        covariances.append(follows @ covariances[-1][tier.parents] @ follows.mT)
        covariances[-1][:, tier.varied, tier.varied] += own
        least -= np.linalg.slogdet(inverse)[1].sum() / 2
    return Posterior(means(noise), covariances[1:], -least)


def softmax(logits: Floats) -> Floats:
    """Of each row."""
    columns = np.ascontiguousarray(logits.T)  # NumPy is slow along millions of short rows
    odds = np.exp(columns - columns.max(axis=0))
    return np.transpose(odds / odds.sum(axis=0))


def _chances(observed: Observed, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Of each option, of the answer given in earnest, and of the answer given at all."""
    logits = np.matvec(observed.options, weights[observed.nodes])
    chances = softmax(np.where(observed.offered, logits, -np.inf))
    earnest = (1 - observed.slips) * np.prod(chances**observed.shares, axis=1)
    return chances, earnest, earnest + observed.slips / observed.offered.sum(axis=1)


def _quadratic(observed: Observed, weights: Floats) -> tuple[Floats, Floats]:
    """H and b for each lowest node, whose log likelihood is about b·w - w·Hw/2 near its weights."""
    chances, earnest, overall = _chances(observed, weights)
    counts = (observed.counts * earnest / overall)[:, None]
    centred = observed.options - np.vecmat(chances, observed.options)[:, None]
    scaled = centred * np.sqrt(counts * chances)[..., None]
    order, size = observed.nodes.argsort(), weights.shape[1]
    parts = np.split(scaled[order], np.bincount(observed.nodes).cumsum()[:-1])
    curvature = np.array([(rows := part.reshape(-1, size)).T @ rows for part in parts])
    slope = _summed(np.vecmat(counts * observed.shares, centred), observed.nodes)
    return curvature, slope + np.matvec(curvature, weights)


def _upwards(
    curvature: Floats, pull: Floats, tiers: Sequence[Tier]
) -> list[tuple[Floats, Floats, Floats]]:
    """For each tier: its rows of H and b from all that is below, and its noise's covariance."""
    messages: list[tuple[Floats, Floats, Floats]] = []
    for tier in reversed(tiers):
        rows, own = curvature[:, tier.varied], pull[:, tier.varied]
        scaled = _scaled(rows[..., tier.varied], tier.spreads)
        messages.append((rows, own, inverse := np.linalg.inv(np.eye(own.shape[1]) + scaled)))
        absorbed = rows.mT @ _scaled(inverse, tier.spreads)
        curvature = _summed(curvature - absorbed @ rows, tier.parents)
        pull = _summed(pull - np.matvec(absorbed, own), tier.parents)
    return messages[::-1]


def _scaled(matrices: Floats, spreads: Floats) -> Floats:
    return matrices * spreads[:, None] * spreads[..., None]


def _summed(values: Floats, groups: Indices) -> Floats:
    sizes = np.bincount(groups)
    return np.add.reduceat(values[groups.argsort(kind="stable")], sizes.cumsum() - sizes)

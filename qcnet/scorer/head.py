"""The scorer's head: all that a round refits.

It is two small Bayesian logistic models on cached embeddings, whose first column is the pretrained
estimate of Dice. One ranks candidates; the other says whether even the best is unacceptable. Each
starts at what that estimate alone implies and moves only as far as the labels warrant.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

SHARPNESS = 35.0
"""Log odds for each unit of estimated Dice by which a candidate leads, before any label."""

ACCEPTABLE_DICE = 0.5
"""Before any label, a patch whose best estimate is under this has no acceptable candidate."""

_REJECTION_SHARPNESS = 15.0
_SPREAD = 0.25
"""The prior deviation of the other weights, chosen on TNBC with shrunk and grown references."""

_NARROWER_SPREADS = 0.06, 0.01
_FOLDS = 5
_MOST_VALIDATED = 2000


@dataclass(frozen=True)
class Head:
    """Weights for embeddings of size D.

    Attributes:
        ranking: (D,), giving each candidate's logit.
        covariance: (D, D), how unsure the ranking weights still are.
        rejecting: (D + 1,), giving the log odds that the best candidate is unacceptable.
    """

    ranking: Floats
    covariance: Floats
    rejecting: Floats

    @classmethod
    def untrained(cls, size: int) -> Head:
        """The head that follows the pretrained estimate."""
        ranking, rejecting = np.zeros(size), np.zeros(size + 1)
        ranking[0] = SHARPNESS
        rejecting[[0, -1]] = -_REJECTION_SHARPNESS, _REJECTION_SHARPNESS * ACCEPTABLE_DICE
        return cls(ranking, np.diag(_ranking_spread(size) ** 2), rejecting)

    @classmethod
    def of(cls, arrays: dict[str, Floats], size: int) -> Head:
        """The head in a checkpoint's arrays. Raises `ValueError` if they make none of this size."""
        for name, like in vars(cls.untrained(size)).items():
            if np.shape(arrays.get(name, ())) != like.shape or not np.isfinite(arrays[name]).all():
                raise ValueError(f"The head's {name} is not {like.shape} finite numbers.")
        np.linalg.cholesky(arrays["covariance"])
        return cls(**arrays)

    @classmethod
    def fit(
        cls, embeddings: Floats, best: Integers, patients: Integers, tie: int, none: int
    ) -> Head:
        """Fit to (N, K, D) embeddings and their labels: a candidate's position, `tie` or `none`."""
        embeddings = embeddings.astype(np.float64)
        _, candidates, size = embeddings.shape
        prior = cls.untrained(size)
        ranking, covariance = prior.ranking, prior.covariance
        compared = best != none
        if candidates > 1 and compared.any():
            shown, said = embeddings[compared], best[compared]
            shares = (said[:, None] == np.arange(candidates)).astype(np.float64)
            # Among many candidates, a tie is between the leaders, not with the plainly bad.
            estimates = shown[said == tie, :, 0]
            leaders = estimates >= np.sort(estimates)[:, -2:-1]
            shares[said == tie] = leaders / leaders.sum(axis=1, keepdims=True)
            ranking, covariance = _posterior(shown, shares, ranking, _ranking_spread(size))
            # The covariance stays the wide prior's, so that strategies keep looking for a taste.
            spread = _validated_spread(shown, shares, patients[compared], prior.ranking)
            ranking, _ = _posterior(shown, shares, prior.ranking, spread)
        rejecting = prior.rejecting
        if len(best):
            leader = _leader(embeddings, embeddings @ ranking)
            options = np.stack([leader, np.zeros_like(leader)], axis=1)
            shares = np.stack([~compared, compared], axis=1).astype(np.float64)
            spread = np.array([3.0, *[_SPREAD] * (size - 1), 2.0])
            rejecting, _ = _posterior(options, shares, rejecting, spread)
        return cls(ranking, covariance, rejecting)

    def logits(self, embeddings: Floats) -> NDArray[np.float32]:
        """(N, K), for (N, K, D) embeddings."""
        flat = embeddings.reshape(-1, embeddings.shape[-1]).astype(np.float32)
        # Not a matrix product, whose rounding depends on a row's place and so on candidate order.
        logits = np.einsum("nd,d->n", flat, self.ranking.astype(np.float32))
        return logits.reshape(embeddings.shape[:2])

    def probabilities(self, embeddings: Floats) -> NDArray[np.float32]:
        """The (N, K) chance that each candidate is the best."""
        return _softmax(self.logits(embeddings))

    def quality(self, embeddings: Floats) -> NDArray[np.float32]:
        """(N, K) estimates of Dice: the pretrained mean for each patch, in the head's order."""
        logits, estimates = self.logits(embeddings), embeddings[..., 0].astype(np.float32)
        lead = (logits - logits.mean(axis=1, keepdims=True)) / max(self.ranking[0], SHARPNESS / 2)
        return np.clip(estimates.mean(axis=1, keepdims=True) + lead, 0, 1).astype(np.float32)

    def rejection(self, embeddings: Floats) -> NDArray[np.float32]:
        """The (N,) chance that no candidate is acceptable."""
        odds = _leader(embeddings, self.logits(embeddings)) @ self.rejecting
        return (0.5 + 0.5 * np.tanh(odds / 2)).astype(np.float32)


def _ranking_spread(size: int, others: float = _SPREAD) -> Floats:
    return np.array([SHARPNESS / 3, *[others] * (size - 1)])


def _validated_spread(options: Floats, shares: Floats, patients: Integers, mean: Floats) -> Floats:
    """The prior under which some patients' labels best predict the others'.

    A taste that holds across patients earns the widest. What is peculiar to each does not, and
    fitting it would make the choices on new slides worse than with no labels at all.
    """
    spreads = [_ranking_spread(len(mean), others) for others in (_SPREAD, *_NARROWER_SPREADS)]
    sample = np.s_[:: -(-len(options) // _MOST_VALIDATED)]
    options, shares = options[sample], shares[sample]
    folds = np.unique(patients[sample], return_inverse=True)[1] % _FOLDS
    if not folds.any():  # one patient
        return spreads[0]

    def surprise(spread: Floats) -> float:
        total = 0.0
        for held in (folds == fold for fold in np.unique(folds)):
            weights, _ = _posterior(options[~held], shares[~held], mean, spread)
            total += _surprise(options[held] @ weights, shares[held])
        return total

    return min(spreads, key=surprise)


def _surprise(logits: Floats, shares: Floats) -> float:
    return float(np.sum(np.logaddexp.reduce(logits, axis=1)) - np.sum(shares * logits))


def _leader(embeddings: Floats, logits: Floats) -> Floats:
    """The best candidate's embedding, and a 1 for the intercept."""
    best = embeddings[np.arange(len(embeddings)), logits.argmax(axis=1)]
    return np.column_stack([best, np.ones(len(best))])


def _softmax(logits: Floats) -> NDArray[np.float32]:
    columns = np.ascontiguousarray(logits.T)  # NumPy is slow along millions of short rows
    odds = np.exp(columns - columns.max(axis=0))
    return (odds / odds.sum(axis=0)).T


def _posterior(
    options: Floats, shares: Floats, mean: Floats, spread: Floats
) -> tuple[Floats, Floats]:
    """The mode and Laplace covariance of the weights, given choices among (N, K, D) options.

    Args:
        shares: (N, K), how much of each answer went to each option.
        mean, spread: Of the weights' normal prior.
    """
    precision = spread**-2.0

    def cost(weights: Floats) -> float:
        return _surprise(options @ weights, shares) + float(precision @ (weights - mean) ** 2) / 2

    weights, least = mean, cost(mean)
    for _ in range(50):  # Newton's method, halving any step that overshoots
        chances = _softmax(options @ weights)
        gradient = np.tensordot(chances - shares, options, 2) + precision * (weights - mean)
        centred = options - np.einsum("nk,nkd->nd", chances, options)[:, None]
        scaled = (centred * np.sqrt(chances)[..., None]).reshape(-1, len(mean))
        hessian = scaled.T @ scaled + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-8:
            break
        while (reached := cost(weights - step)) > least + 1e-9:
            step /= 2
        weights, least = weights - step, reached
    return weights, np.linalg.inv(hessian)

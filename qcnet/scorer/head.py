"""The scorer's head: all that a round refits.

It is two small Bayesian logistic models on cached embeddings, whose first column is the pretrained
estimate of PQ or Dice. One ranks candidates; the other says whether even the best is unacceptable.
Each starts at what that estimate alone implies and moves only as far as the answers warrant.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.core.files import digest
from qcnet.scorer.hierarchy import Floats, softmax
from qcnet.study.slide import TiledSlide

SHARPNESS = 35.0
"""Log odds for each unit of the estimate by which a candidate leads, before any answer."""

ACCEPTABLE = {"dice": 0.5, "pq": 0.15}
"""Before any answer, a patch whose best estimate is under this has no acceptable candidate."""

TASTE_SPREAD, COHORT_SPREAD, GROUP_SPREAD, SLIDE_SPREAD = 0.2, 1.0, 1.0, 2.4
"""Prior deviations of the other weights, and of a candidate's log odds at each level."""

_REJECTION_SHARPNESS = 15.0


class Offset(NamedTuple):
    """What is added to each of K candidates' logits: its (K,) mean and (K, K) covariance."""

    mean: Floats
    covariance: Floats


@dataclass(frozen=True)
class Offsets:
    """How much better each candidate is than its embeddings say, and where.

    Attributes:
        candidates: Their names.
        columns: The manifest's columns that group slides.
        known: For the cohort, under "", and under `keys` for each group and slide with answers.
            Each includes those above it.
    """

    candidates: Sequence[str] = ()
    columns: Sequence[str] = ()
    known: Mapping[str, Offset] = field(default_factory=dict)

    def keys(self, slide: TiledSlide) -> tuple[str, str]:
        """Of a slide's group and of the slide, whatever its file is now called."""
        return digest([slide.entry.groups.get(each) for each in self.columns]), slide.identity

    def on(self, slide: TiledSlide) -> Offset:
        """For a slide's own candidates. One that no answer has met has a mean of zero."""
        names = list(slide.entry.candidates)
        group, own = self.keys(slide) if self.known else ("", "")
        mean, covariance = np.zeros(len(names)), np.eye(len(names)) * SLIDE_SPREAD**2
        if found := self.known.get(own) or self.known.get(group) or self.known.get(""):
            met = [index for index, name in enumerate(names) if name in self.candidates]
            theirs = [self.candidates.index(names[index]) for index in met]
            mean[met] = found.mean[theirs]
            covariance[np.ix_(met, met)] *= own not in self.known
            covariance[np.ix_(met, met)] += found.covariance[np.ix_(theirs, theirs)]
        return Offset(mean, covariance)


@dataclass(frozen=True)
class Head:
    """Weights for embeddings of size D.

    Attributes:
        ranking: (D,), giving each candidate's logit.
        covariance: (D, D), how unsure the ranking weights still are.
        rejecting: (D + 1,), giving the log odds that the best candidate is unacceptable.
        offset: The one in force, which `for_slide` sets. Without it, each mask is judged alone.
    """

    ranking: Floats
    covariance: Floats
    rejecting: Floats
    offsets: Offsets = field(default_factory=Offsets)
    offset: Offset | None = None

    @classmethod
    def untrained(cls, size: int, metric: Literal["pq", "dice"] = "dice") -> Head:
        """The head that follows the pretrained estimate."""
        ranking, rejecting = np.zeros(size), np.zeros(size + 1)
        ranking[0] = SHARPNESS
        rejecting[[0, -1]] = -_REJECTION_SHARPNESS, _REJECTION_SHARPNESS * ACCEPTABLE[metric]
        spreads = np.array([SHARPNESS / 3, *[TASTE_SPREAD] * (size - 1)])
        return cls(ranking, np.diag(spreads**2), rejecting)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All of it, as numbers for a checkpoint."""
        offsets, known = self.offsets, self.offsets.known
        names = json.dumps([offsets.candidates, offsets.columns, list(known)])
        return {
            "ranking": self.ranking,
            "covariance": self.covariance,
            "rejecting": self.rejecting,
            "names": np.frombuffer(bytearray(names.encode()), np.uint8),
            "offsets": np.array([np.vstack(each) for each in known.values()]),
        }

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]], size: int) -> Head:
        """The head in a checkpoint's arrays. Raises `ValueError` if they make none of this size."""
        names = json.loads(arrays["names"].tobytes()) if "names" in arrays else ((), (), ())
        candidates, columns, keys = ([*map(str, each)] for each in names)  # none in format 1
        count, arrays = len(candidates), {"offsets": np.empty(0), **arrays}
        shapes = {"ranking": (size,), "covariance": (size, size), "rejecting": (size + 1,)}
        stacked = (len(keys), count + 1, count) if keys else (0,)
        for name, shape in (shapes | {"offsets": stacked}).items():
            if np.shape(arrays.get(name, ())) != shape or not np.isfinite(arrays[name]).all():
                raise ValueError(f"The head's {name} is not {shape} finite numbers.")
        known = {key: Offset(a[0], a[1:]) for key, a in zip(keys, arrays["offsets"], strict=True)}
        for covariance in (arrays["covariance"], *(each.covariance for each in known.values())):
            np.linalg.cholesky(covariance)
        ranking, covariance, rejecting = (arrays[name] for name in shapes)
        return cls(ranking, covariance, rejecting, Offsets(candidates, columns, known))

    def for_slide(self, slide: TiledSlide) -> Head:
        """With the offsets of this slide, or else of its group, or else of the cohort."""
        return replace(self, offset=self.offsets.on(slide))

    def logits(self, embeddings: Floats) -> NDArray[np.float32]:
        """(N, K), for (N, K, D) embeddings."""
        flat = embeddings.reshape(-1, embeddings.shape[-1]).astype(np.float32)
        # Not a matrix product, whose rounding depends on a row's place and so on candidate order.
        logits = np.einsum("nd,d->n", flat, self.ranking.astype(np.float32))
        offset = self.offset.mean.astype(np.float32) if self.offset else 0
        return np.asarray(logits.reshape(embeddings.shape[:2]) + offset, np.float32)

    def probabilities(self, embeddings: Floats) -> NDArray[np.float32]:
        """The (N, K) chance that each candidate is the best."""
        return np.asarray(softmax(self.logits(embeddings)), np.float32)

    def quality(self, embeddings: Floats) -> NDArray[np.float32]:
        """(N, K) estimates: the pretrained mean for each patch, in the head's order."""
        logits, estimates = self.logits(embeddings), embeddings[..., 0].astype(np.float32)
        lead = (logits - logits.mean(axis=1, keepdims=True)) / max(self.ranking[0], SHARPNESS / 2)
        return np.asarray(np.clip(estimates.mean(axis=1, keepdims=True) + lead, 0, 1), np.float32)

    def rejection(self, embeddings: Floats) -> NDArray[np.float32]:
        """The (N,) chance that no candidate is acceptable."""
        odds = leaders(embeddings, self.logits(embeddings)) @ self.rejecting
        return np.asarray(0.5 + 0.5 * np.tanh(odds / 2), np.float32)

    def contrasts(self, embeddings: Floats) -> NDArray[np.float32]:
        """As `Model.contrasts`: (N, D), and K more columns if an offset is in force."""
        order, rows = np.argsort(self.logits(embeddings)), np.arange(len(embeddings))
        first, second = order[:, -1], order[:, -2:][:, 0]
        gap = embeddings[rows, first].astype(np.float32) - embeddings[rows, second]
        parts = [gap @ np.linalg.cholesky(self.covariance)]
        if self.offset:
            root = np.linalg.cholesky(self.offset.covariance)
            parts.append(root[first] - root[second])
        return np.hstack(parts, dtype=np.float32)


def leaders(embeddings: Floats, logits: Floats) -> Floats:
    """The best candidate's embedding, and a 1 for the intercept."""
    best = embeddings[np.arange(len(embeddings)), logits.argmax(axis=1)]
    return np.column_stack([best, np.ones(len(best))])

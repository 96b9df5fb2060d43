"""What every fitted model offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnet.core.card import Card
from qcnet.core.errors import require
from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.imaging.resize import resize, resize_mask
from qcnet.nuclei.verdicts import JudgedSlide
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

_BATCH_PATCHES = 64

PROBABILITY, QUALITY, REJECTION = "p:", "quality:", "rejection"

type Scores = dict[str, NDArray[np.float32]]
"""Columns by name, with one number for each patch. There is a `p:NAME` for each class."""


class Model(ABC):
    """A fitted learner. It works in two steps, so that the slow first one can be cached.

    Attributes:
        encoder: Takes patches to the values that the model works on.
        suffix: Of its checkpoint files.
        any_candidates: It judges each mask on its own, so `card.classes` does not bind it.
        judges_nuclei: It has a verdict on each nucleus, which `judged` gives.
        pq_error: The RMS error of its estimate of a slide's PQ, on tissue it never learnt from.
        history: For a network just trained, each epoch's metrics.
    """

    suffix: ClassVar[str]
    any_candidates: ClassVar[bool] = False
    judges_nuclei: bool = False
    pq_error: float = 0
    card: Card
    encoder: Encoder
    history: tuple[dict[str, float], ...] = ()

    @abstractmethod
    def probabilities(self, values: Values) -> NDArray[np.float32]:
        """For the encoder's values of N patches, the (N, K) chance that each candidate is best."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write a checkpoint that `qcnet.load` reads, atomically."""

    def scores(self, values: Values) -> Scores:
        """All that the model says of N patches. Every column is exported with them."""
        scores = self.columns(PROBABILITY, self.probabilities(values))
        if (quality := self.quality(values)) is not None:
            scores |= self.columns(QUALITY, quality)
        if (rejection := self.rejection(values)) is not None:
            scores[REJECTION] = rejection
        return scores

    def columns(self, prefix: str, per_class: NDArray[np.float32]) -> Scores:
        """An (N, K) array as one named column for each class."""
        return {prefix + name: per_class[:, k] for k, name in enumerate(self.card.classes)}

    def for_slide(self, slide: TiledSlide) -> Model:
        """This model with whatever it has learnt about one slide in particular."""
        return self

    def judged(self, slide: TiledSlide) -> JudgedSlide | None:
        """The verdicts on a slide's nuclei, once the encoder has been run over it."""
        return None

    def quality(self, values: Values) -> NDArray[np.float32] | None:
        """Each candidate's (N, K) estimated Dice, if the model estimates it."""
        return None

    def rejection(self, values: Values) -> NDArray[np.float32] | None:
        """The (N,) chance that no candidate is acceptable, if the model estimates it."""
        return None

    def contrasts(self, values: Values) -> NDArray[np.float32] | None:
        """What an answer would teach, if the model can say.

        Each row is the gradient of a patch's log odds between its two leading candidates, with
        respect to weights rescaled so that their remaining doubt is a standard normal.
        """
        return None

    def fitted_to(self, study: Study) -> Self:
        """This model, ready for a study's patches. It refuses those it was not made for."""
        card = self.card
        require(
            card.classes == study.classes,
            f"The {card.kind} chooses between {', '.join(card.classes)}, but the candidates are "
            f"{', '.join(study.classes)}. Supply the same ones, or use another checkpoint.",
        )
        require(
            card.patch_px in (None, study.patch_px),
            f"The {card.kind} was fitted with --patch_px {card.patch_px}, not {study.patch_px}. "
            "Leave the option out, or use another checkpoint.",
        )
        return self

    def predict(self, images: ArrayLike, masks: ArrayLike | None = None) -> NDArray[np.float32]:
        """The (N, K) chance that each candidate is best, in the order of `card.classes`.

        Args:
            images: uint8 (N, H, W, 3) RGB patches, each covering `card.patch_px` × 0.25 µm a side.
            masks: (N, K, H, W), above zero on each candidate's nuclei. The SVM and the forest
                need none.
        """
        rgb, marks = self.checked(images, masks)
        # Tile features resize for themselves, and going by way of another size would blur texture.
        size = (rgb.shape[2], rgb.shape[1]) if self.card.feature_mpp else (PATCH_SIDE, PATCH_SIDE)
        batches = as_patches(rgb, marks, size)
        return np.concatenate([self.probabilities(self.encoder(each)) for each in batches])

    def checked(self, images: ArrayLike, masks: ArrayLike | None) -> tuple[Values, Values]:
        """The arguments of `predict` as arrays, if they have the right shapes."""
        rgb = np.asarray(images)
        require(
            rgb.dtype == np.uint8 and rgb.ndim == 4 and rgb.shape[3] == 3 and rgb.size,
            f"Images must be uint8 of shape (N, H, W, 3), not {rgb.dtype} of shape {rgb.shape}.",
        )
        if masks is None:
            require(not self.encoder.reads_masks, f"The {self.card.kind} needs masks too.")
            return rgb, np.zeros((len(rgb), 0, *rgb.shape[1:3]), bool)
        given = np.asarray(masks)
        own = given.shape[1] if given.ndim == 4 else "K"
        shape = len(rgb), own if self.any_candidates else len(self.card.classes), *rgb.shape[1:3]
        require(given.shape == shape, f"Masks must have shape {shape}, not {given.shape}.")
        return rgb, given


def as_patches(
    rgb: Values, masks: Values, size: tuple[int, int] = (PATCH_SIDE, PATCH_SIDE)
) -> Iterator[Patches]:
    """Checked arrays as patches, a few at a time, so that memory does not grow with them."""
    for start in range(0, len(rgb), _BATCH_PATCHES):
        part = slice(start, start + _BATCH_PATCHES)
        marks = [[resize_mask(mask > 0, size) for mask in each] for each in masks[part]]
        yield Patches(np.stack([resize(image, size) for image in rgb[part]]), np.array(marks))


def weights_key(weights: Mapping[str, Any]) -> str:
    """Changes with any of these arrays or CPU tensors, so that no cache outlives its network."""
    hashed = hashlib.sha256()
    for value in weights.values():
        hashed.update((value if isinstance(value, np.ndarray) else value.numpy()).tobytes())
    return hashed.hexdigest()

"""The scorer as a model: a pretrained network, and a head that each round refits."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from qcnet.core.card import Card, unreadable
from qcnet.core.errors import require
from qcnet.core.geometry import DEFAULT_PATCH_PX, REFERENCE_MPP
from qcnet.learn.model import Model, Scores
from qcnet.learn.network_file import Checkpoint, save_module
from qcnet.nuclei.verdicts import JudgedSlide
from qcnet.scorer.area_encoder import AreaEncoder
from qcnet.scorer.area_network import AreaNetwork
from qcnet.scorer.head import Head
from qcnet.scorer.instance_encoder import InstanceEncoder
from qcnet.scorer.picture import TISSUE_COLUMNS
from qcnet.scorer.recalibration import ARTEFACT_SPREADS, Recalibration, corrected_tissue
from qcnet.scorer.verdict_correction import CorrectedSlide, VerdictCorrection
from qcnet.scorer.weights import KIND, Arrays, Weights, arrays_of
from qcnet.study.cache import Values
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

type Metric = Literal["pq", "dice"]

PQ = "pq:"

_NUCLEUS_ODDS = 0.2
"""The shift in its nuclei's log odds that moves a candidate's PQ as far as 1 in the head's."""


@dataclass(eq=False)
class ScorerModel(Model):
    """It takes any candidates, in any order, at any patch size.

    Attributes:
        metric: What the head means by best. A scorer of checkpoint format 1 knows only Dice.
        nuclei, artefacts: What answers have taught of each.
        slide: The identity of the one that `for_slide` was given.
    """

    encoder: InstanceEncoder | AreaEncoder
    head: Head
    metric: Metric
    card: Card = field(default_factory=lambda: Card(KIND))
    nuclei: VerdictCorrection = field(default_factory=VerdictCorrection)
    artefacts: Recalibration = field(default_factory=Recalibration)
    slide: str = ""

    suffix = ".ckpt"
    any_candidates = True

    def __post_init__(self) -> None:
        if isinstance(self.encoder, InstanceEncoder):
            self.judges_nuclei = True
            self.pq_error = float(self.encoder.weights.verdicts["pq_error"])

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        """From a round's checkpoint, or a pretrained one, which has no head yet."""
        entries, patch_px = checkpoint.entries, checkpoint.card.patch_px or DEFAULT_PATCH_PX
        encoder: InstanceEncoder | AreaEncoder
        if "verdicts" in entries:
            encoder = InstanceEncoder(Weights.of(checkpoint), patch_px)
        else:
            network = checkpoint.restored(KIND, lambda saved: AreaNetwork(saved["width"]))
            encoder = AreaEncoder(network, entries["hyper_parameters"], patch_px)
        metric: Metric = (
            "pq" if "verdicts" in entries and entries.get("metric") != "dice" else "dice"
        )
        if not entries.get("head"):
            return cls(encoder, Head.untrained(encoder.size, metric), metric)
        try:
            head = Head.of(arrays_of(entries["head"]), encoder.size)
            nuclei, artefacts = VerdictCorrection(), Recalibration()
            if isinstance(encoder, InstanceEncoder):
                nuclei = nuclei.restored(entries["nuclei"], encoder.weights)
                artefacts = artefacts.restored(entries["artefacts"], len(ARTEFACT_SPREADS) - 2)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise unreadable(checkpoint.path) from error
        return cls(encoder, head, metric, checkpoint.card, nuclei, artefacts)

    def save(self, path: Path) -> None:
        encoder = self.encoder
        entries = {
            "head": _tensors(self.head.arrays()),
            "metric": self.metric,
            "nuclei": self.nuclei.stored(),
            "artefacts": self.artefacts.stored(),
        }
        if isinstance(encoder, AreaEncoder):
            save_module(path, encoder.network, encoder.hyper_parameters, self.card, **entries)
        else:
            weights = encoder.weights
            entries["verdicts"] = _tensors(weights.verdicts)
            save_module(path, weights.module(), weights.hyper_parameters, self.card, **entries)

    def fitted_to(self, study: Study) -> Self:
        return replace(
            self._by(study.metric),
            encoder=replace(self.encoder, patch_px=study.patch_px),
            card=replace(self.card, classes=study.classes, patch_px=study.patch_px),
        )

    def for_slide(self, slide: TiledSlide) -> Self:
        return replace(self, head=self.head.for_slide(slide), slide=slide.identity)

    def judged(self, slide: TiledSlide) -> JudgedSlide | None:
        if isinstance(self.encoder, AreaEncoder):
            return None
        preferred = self.head.offsets.on(slide).mean
        preferred = _NUCLEUS_ODDS * (preferred - preferred.mean())
        return CorrectedSlide(slide, self.encoder.weights, self.nuclei, preferred)

    def scores(self, values: Values) -> Scores:
        scores = super().scores(values)
        if self.judges_nuclei:
            tissue = corrected_tissue(
                values["tissue"].astype(np.float32), self.artefacts, self.slide
            )
            scores |= self.columns(PQ, self._estimates(values, "pq"))
            scores |= dict(zip(TISSUE_COLUMNS, tissue.T, strict=True))
        return scores

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        return self.head.probabilities(self.encoder.embeddings(values, self.metric))

    def quality(self, values: Values) -> NDArray[np.float32]:
        return self._estimates(values, "dice")

    def rejection(self, values: Values) -> NDArray[np.float32]:
        return self.head.rejection(self.encoder.embeddings(values, self.metric))

    def contrasts(self, values: Values) -> NDArray[np.float32]:
        return self.head.contrasts(self.encoder.embeddings(values, self.metric))

    def predict(
        self,
        images: ArrayLike,
        masks: ArrayLike | None = None,
        mpp: float = REFERENCE_MPP,
        metric: Metric | None = None,
    ) -> NDArray[np.float32]:
        """As `Model.predict`, for patches of any size at `mpp` microns per pixel.

        Masks may be label images. Only then can touching nuclei be told apart.
        """
        values = self.encoder.of_arrays(*self.checked(images, masks), mpp)
        return self._by(metric or self.metric).probabilities(values)

    def score(
        self,
        images: ArrayLike,
        masks: ArrayLike,
        mpp: float = REFERENCE_MPP,
        metric: Metric = "dice",
    ) -> NDArray[np.float32]:
        """Each candidate's (N, K) estimated Dice or PQ, for the same arguments as `predict`."""
        require(metric == "dice" or self.judges_nuclei, "This scorer judges areas, so only Dice.")
        return self._estimates(self.encoder.of_arrays(*self.checked(images, masks), mpp), metric)

    def _by(self, metric: Metric) -> Self:
        """This model by another metric, to which its learnt rejection does not carry over."""
        if metric == self.metric or not self.judges_nuclei:
            return self
        rejecting = Head.untrained(self.encoder.size, metric).rejecting
        return replace(self, head=replace(self.head, rejecting=rejecting), metric=metric)

    def _estimates(self, values: Values, metric: Metric) -> NDArray[np.float32]:
        embeddings = self.encoder.embeddings(values, metric)
        if metric == self.metric:
            return self.head.quality(embeddings)
        return embeddings[..., 0].astype(np.float32)


def _tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(value) for name, value in arrays.items()}

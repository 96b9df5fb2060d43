"""The scorer as a learner: a pretrained network, and a head that each round refits."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from qcnet.core.card import Card, unreadable
from qcnet.core.errors import SlideError
from qcnet.core.files import fingerprint
from qcnet.core.geometry import DEFAULT_PATCH_PX, REFERENCE_MPP, Box
from qcnet.core.records import ARTEFACT, NONE, TIE, Patches
from qcnet.learn.checkpoints import shipped_scorer
from qcnet.learn.model import Model
from qcnet.learn.network_encoder import NetworkEncoder
from qcnet.learn.network_file import Checkpoint, save_module
from qcnet.scorer.area_network import ScorerNetwork, working_side
from qcnet.scorer.head import Head
from qcnet.study.cache import Values
from qcnet.study.slide import OpenSources, Sources
from qcnet.study.study import Study

if TYPE_CHECKING:
    from qcnet.learn.rounds import Rounds
    from qcnet.learn.trainer import History
    from qcnet.scorer import learner as learners
    from qcnet.scorer.module import Scorer

_KIND = "scorer"
_COARSEST_MPP = 1.2
"""On a scan coarser than 10× the scorer misses most nuclei, and would be confidently wrong."""


class Embeddings(NetworkEncoder[ScorerNetwork]):
    """The scorer's (K, D) description of a patch's candidates, in half precision."""

    name = "embeddings"

    def __init__(self, module: ScorerNetwork, patch_px: int):
        super().__init__(module)
        working_side(patch_px)  # refuses a patch too large, before any is read
        self.patch_px = patch_px

    def key(self, sources: Sources) -> object:
        return self.weights_key, self.patch_px

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        if (mpp := max(sources.slide.mpp)) > _COARSEST_MPP:
            raise SlideError(
                f"{sources.entry.path} has {mpp:.3g} µm/px, and the scorer needs {_COARSEST_MPP} "
                "or finer. Check its mpp, or use a scan at higher magnification."
            )
        return super().extract(sources, windows)

    def __call__(self, patches: Patches) -> Values:
        return self.on_device().embed(patches, self.patch_px).astype(np.float16)


class ScorerModel(Model):
    """A scorer and its head. It takes any candidates, in any order, at any patch size.

    Attributes:
        network: All that prediction needs of `module`.
        hyper_parameters: Those of `module`.
    """

    suffix = ".ckpt"
    any_candidates = True
    encoder: Embeddings

    def __init__(
        self, network: ScorerNetwork, hyper_parameters: dict[str, float], head: Head, card: Card
    ):
        self.network, self.hyper_parameters = network, hyper_parameters
        self.head, self.card = head, card
        self.encoder = Embeddings(network, card.patch_px or DEFAULT_PATCH_PX)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> ScorerModel:
        """From a round's checkpoint, or a pretrained one, which has no head yet."""
        network = checkpoint.restored(_KIND, lambda saved: ScorerNetwork(saved["width"]))
        hyper_parameters, size = checkpoint.entries["hyper_parameters"], network.embedding_size
        if not (stored := checkpoint.entries.get("head")):
            return cls(network, hyper_parameters, Head.untrained(size), Card(_KIND))
        try:
            head = Head.of({name: value.numpy() for name, value in stored.items()}, size)
        except (AttributeError, TypeError, ValueError) as error:
            raise unreadable(checkpoint.path) from error
        return cls(network, hyper_parameters, head, checkpoint.card)

    @cached_property
    def module(self) -> Scorer:
        """A copy of the network as a Lightning module."""
        from qcnet.scorer.module import Scorer

        with torch.random.fork_rng(devices=[]):  # its first weights must not use up a run's seed
            module = Scorer(**self.hyper_parameters)
        module.load_state_dict(self.network.state_dict())
        module.card = self.card
        return module.eval()

    def save(self, path: Path) -> None:
        head = {name: torch.from_numpy(value) for name, value in asdict(self.head).items()}
        save_module(path, self.network, self.hyper_parameters, self.card, head=head)

    def fitted_to(self, study: Study) -> ScorerModel:
        card = replace(self.card, classes=study.classes, patch_px=study.patch_px)
        return ScorerModel(self.network, self.hyper_parameters, self.head, card)

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        return self.head.probabilities(values)

    def quality(self, values: Values) -> NDArray[np.float32]:
        return self.head.quality(values)

    def rejection(self, values: Values) -> NDArray[np.float32]:
        return self.head.rejection(values)

    def contrasts(self, values: Values) -> NDArray[np.float32]:
        order, rows = np.argsort(self.head.logits(values)), np.arange(len(values))
        gap = values[rows, order[:, -1]].astype(np.float32) - values[rows, order[:, -2:][:, 0]]
        return (gap @ np.linalg.cholesky(self.head.covariance)).astype(np.float32)

    def predict(
        self, images: ArrayLike, masks: ArrayLike | None = None, mpp: float = REFERENCE_MPP
    ) -> NDArray[np.float32]:
        """As `Model.predict`, for square patches of any size at `mpp` microns per pixel."""
        return self.probabilities(self._embed(images, masks, mpp))

    def score(
        self, images: ArrayLike, masks: ArrayLike, mpp: float = REFERENCE_MPP
    ) -> NDArray[np.float32]:
        """Each candidate's (N, K) estimated Dice, for the same arguments as `predict`."""
        return self.quality(self._embed(images, masks, mpp))

    def _embed(self, images: ArrayLike, masks: ArrayLike | None, mpp: float) -> Values:
        images, values = np.asarray(images), []
        for patches in self._as_patches(images, masks):
            patch_px = round(images.shape[1] * mpp / REFERENCE_MPP)
            values.append(Embeddings(self.network, patch_px)(patches))
        return np.concatenate(values)


def pretrained(learner: learners.Scorer, study: Study) -> ScorerModel:
    """The learner's model before any label."""
    path = Path(learner.weights) if learner.weights else shipped_scorer()
    loaded = _loaded(path.absolute(), path.is_file() and fingerprint(path))
    head = Head.untrained(loaded.network.embedding_size)
    return ScorerModel(loaded.network, loaded.hyper_parameters, head, Card(_KIND)).fitted_to(study)


@lru_cache(maxsize=2)
def _loaded(path: Path, contents: object) -> ScorerModel:
    return ScorerModel.of(Checkpoint.read(path))


def fit_scorer(learner: learners.Scorer, data: Rounds) -> ScorerModel:
    """Fit the head to every answer but `artefact`, always from the pretrained ranking."""
    study = data.study
    tie, none, artefact = map(study.answers.index, (TIE, NONE, ARTEFACT))
    rows, targets = data.labelled()
    rows, targets = rows[targets != artefact], targets[targets != artefact]
    model = pretrained(learner, study)
    network = model.network
    history: History = []
    if learner.fine_tune_epochs:
        from qcnet.scorer.fine_tuning import fine_tune

        network, history = fine_tune(model.module, learner, data)
    embeddings = study.table(Embeddings(network, study.patch_px))[rows]
    head = Head.fit(embeddings, targets, data.patients[rows], tie, none)
    if history:  # the network has seen these labels, so a ranking fitted to them would be too sure
        head = replace(head, ranking=model.head.ranking)
    model = ScorerModel(network, model.hyper_parameters, head, data.card(len(rows)))
    model.history = tuple(history)
    return model

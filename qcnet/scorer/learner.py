"""The scorer as a learner, and its settings."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from qcnet.core.errors import require
from qcnet.core.records import ARTEFACT
from qcnet.learn.learner import Learner

if TYPE_CHECKING:
    from qcnet.learn.data import ActiveLearningData
    from qcnet.scorer.model import ScorerModel
    from qcnet.study.cache import Encoder
    from qcnet.study.study import Study


@dataclass(frozen=True, kw_only=True)
class Scorer(Learner):
    """A pretrained network that judges each candidate's nuclei. A round refits a small head.

    Args:
        weights: A checkpoint from `qcnet pretrain`, in place of the shipped one.
        taste: How far answers may move the ranking on all slides: 0.05 is hardly and 1 freely.
            By default the answers decide.
        fine_tune_epochs: Train the network's map of nuclei for this many epochs each round too.
        fine_tune_rate: The learning rate for that.
    """

    name: ClassVar[str] = "scorer"

    weights: str | None = None
    taste: float | None = None
    fine_tune_epochs: int = 0
    fine_tune_rate: float = 1e-4

    def __post_init__(self) -> None:
        require(self.taste is None or self.taste > 0, "taste must be above 0.")
        require(self.fine_tune_epochs >= 0, "fine_tune_epochs cannot be negative.")
        require(self.fine_tune_rate > 0, "fine_tune_rate must be above 0.")

    @property
    def quick(self) -> bool:
        return not self.fine_tune_epochs

    @property
    def origin(self) -> str | None:
        from qcnet.scorer.weights import file_key

        return file_key(self.weights) if self.weights else None

    def encoder(self, study: Study) -> Encoder:
        return self.untrained(study).encoder

    def untrained(self, study: Study) -> ScorerModel:
        from qcnet.scorer.weights import file_key, file_of

        return _pretrained(file_of(self.weights), file_key(self.weights)).fitted_to(study)

    def fit(self, data: ActiveLearningData) -> ScorerModel:
        """Fit the head to the answers, always starting from the pretrained ranking."""
        from qcnet.scorer import recalibration
        from qcnet.scorer.head_fit import fit_head, worth
        from qcnet.scorer.instance_encoder import InstanceEncoder

        study, model = data.study, self.untrained(data.study)
        history: list[dict[str, float]] = []
        if self.fine_tune_epochs:
            from qcnet.scorer.fine_tuning import fine_tune

            tuned, history = fine_tune(
                model.encoder, data, self.fine_tune_epochs, self.fine_tune_rate
            )
            model = replace(model, encoder=tuned)
        table, answers = study.table(model.encoder), data.labelled().answers
        head = fit_head(
            model.head,
            study,
            lambda rows: model.encoder.embeddings(table[rows], model.metric),
            answers,
            strokes=not data.simulation,
            taste=self.taste,
        )
        if history:  # the network has seen these answers, so a ranking fitted to them is too sure
            head = replace(model.head, rejecting=head.rejecting)
        model, used = replace(model, head=head), answers.labels != study.answers.index(ARTEFACT)
        if isinstance(model.encoder, InstanceEncoder):
            model.nuclei = model.nuclei.fit(study, model.encoder.weights, data.marks())
        if model.judges_nuclei and len(answers):
            tissue = table[answers.rows]["tissue"].astype("float32")
            patches = recalibration.answered_patches(study, answers, tissue, worth(study, answers))
            model.artefacts = model.artefacts.fit(patches, recalibration.ARTEFACT_SPREADS)
        model.card = data.card(int(used.sum()) + model.nuclei.answers)
        model.history = tuple(history)
        return model


@lru_cache(maxsize=2)
def _pretrained(path: Path, key: str) -> ScorerModel:
    from qcnet.learn.network_file import Checkpoint
    from qcnet.scorer.head import Head
    from qcnet.scorer.model import ScorerModel

    loaded = ScorerModel.of(Checkpoint.read(path))
    head = Head.untrained(loaded.encoder.size, loaded.metric)
    return ScorerModel(loaded.encoder, head, loaded.metric)

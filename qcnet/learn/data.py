"""The state of active learning: what is labelled, what may be asked, and the rounds so far."""

import copy
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from qcnet.core.card import Card
from qcnet.core.errors import QcnetError, TooFewLabelsError, require
from qcnet.core.files import digest
from qcnet.core.progress import say
from qcnet.learn.checkpoints import (
    NETWORK_SUFFIX,
    TABLE_SUFFIX,
    load,
    next_round,
    round_checkpoints,
    round_path,
    withdraw,
)
from qcnet.learn.model import Model
from qcnet.learn.tensorboard_log import TensorBoardLog
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.cache import Encoder, PatchTable, Rows
from qcnet.study.labels import LabelStore
from qcnet.study.marks import Mark, marks
from qcnet.study.splits import held_out_patients, manifest_split, patients
from qcnet.study.standing import UNLABELLED, Codes, Standing, given, standing
from qcnet.study.study import Study
from qcnet.study.task import Classifying

if TYPE_CHECKING:
    from qcnet.learn.batches import Recipe


class AnyLearner(Protocol):
    """What a round needs of a `Learner`, where each is described."""

    @property
    def name(self) -> str: ...
    @property
    def quick(self) -> bool: ...
    @property
    def origin(self) -> str | None: ...
    def encoder(self, study: Study) -> Encoder: ...
    def recipe(self, study: Study) -> Recipe: ...
    def untrained(self, study: Study) -> Model | None: ...
    def fit(self, data: ActiveLearningData) -> Model: ...


@dataclass(frozen=True)
class Labelled:
    """Some labelled patches. It unpacks as `rows, targets`.

    Attributes:
        targets: Each one's label, as a position in `Study.answers`.
        answers: The same in full, with what each label offered and the action that gave it.
    """

    rows: Rows
    targets: Codes
    answers: Standing

    @classmethod
    def of(cls, answers: Standing) -> Labelled:
        return cls(answers.rows, answers.labels, answers)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.rows, self.targets))


class _Answers(NamedTuple):
    revision: int
    standing: Standing
    marks: list[Mark]


class Simulation(NamedTuple):
    """The set-up of a simulation, which keeps its answers and rounds apart from a person's.

    Attributes:
        askable: Which rows may be asked about.
        reference: The right answer for each row to be scored, and `UNLABELLED` elsewhere.
    """

    folder: Path
    askable: NDArray[np.bool_]
    reference: Codes
    seed: int


class ActiveLearningData:
    """The part of `ActiveLearningDataModule` that needs no Lightning, which quick learners get.

    All of its state is on disk, so a new one over the same folder carries on where the last
    stopped.

    Args:
        learner: The one that `fit_round` uses.
        trainer_settings: For learners that train a network.

    Attributes:
        store: Where answers go.
        patients: A number for each row's patient.
    """

    def __init__(
        self,
        study: Study,
        learner: AnyLearner,
        trainer_settings: TrainerSettings | None = None,
        simulation: Simulation | None = None,
    ):
        self.study, self.learner, self.simulation = study, learner, simulation
        self.trainer_settings = trainer_settings or TrainerSettings()
        self.folder = simulation.folder if simulation else study.folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store = LabelStore(self.folder / "labels.sqlite") if simulation else study.labels
        self.log = TensorBoardLog(self.folder if simulation else self.folder / "tensorboard")
        self.seed = simulation.seed if simulation else study.settings.seed
        self.patients = patients(study)
        self._given = Standing.empty(study) if simulation else given(study)
        self._held_out = np.zeros(len(study), bool) if simulation else manifest_split(study)
        self._read: _Answers | None = None
        self._held: _Answers | None = None

    @cached_property
    def table(self) -> PatchTable:
        """What the learner needs of each patch."""
        return self.study.table(self.learner.encoder(self.study))

    def standing(self) -> Standing:
        """Every label that counts."""
        return self._answers().standing

    def marks(self) -> list[Mark]:
        """The answers about single nuclei and fields that may be learnt from."""
        return self._answers().marks

    def hold_answers(self, hold: bool = True) -> None:
        """See the answers as they stand now until released, so that a round has one set of them."""
        self._held = self._answers() if hold else None

    @property
    def answers_key(self) -> str:
        """The `card.answers` of a model that is up to date."""
        labels = self.standing()
        return digest(labels[~labels.audit].key, self.marks())

    def labels(self) -> Codes:
        """Every row's label."""
        return self.standing().codes

    def pool(self) -> Rows:
        """The readable patches that have no label and may be asked about."""
        askable = self.simulation.askable if self.simulation else ~self._held_out
        askable = askable & self.study.askable & self.table.ok
        return np.flatnonzero(askable & (self.labels() == UNLABELLED))

    def labelled(self) -> Labelled:
        """Every label that may be learnt from, verdicts and partial comparisons included."""
        answers = self.standing()
        usable = self.table.ok[answers.rows] & ~self._held_out[answers.rows] & ~answers.audit
        return Labelled.of(answers[usable])

    def choices(self) -> Labelled:
        """Those of them that chose one of today's classes, with all the others on offer."""
        return self._choices(self.labelled().answers)

    def training_set(self) -> Labelled:
        """`choices`, of which there must be some for two classes."""
        classes = self.study.classes
        require(
            len(classes) >= 2,
            f"The {self.learner.name} chooses between candidates, and '{classes[0]}' is the only "
            "one. Add a candidate column or a gain.",
        )
        if len(named := np.unique((choices := self.choices()).targets)) >= 2:
            return choices
        found = f"only '{classes[named[0]]}'" if len(named) else "no candidate"
        if partial := np.count_nonzero(~self.labelled().answers.complete):
            found += f", apart from {partial} given without all of today's candidates on offer"
        raise TooFewLabelsError(
            f"The labels in {self.folder} name {found}, and the {self.learner.name} needs "
            "examples of two. Label more patches, or add a label or regions column."
        )

    def test_set(self) -> Labelled:
        """The patches with a known best class that are never trained on."""
        answers = self.standing()
        if self.simulation:  # under the paper's protocol, patches leave it when they are asked
            right = np.where(answers.codes == UNLABELLED, self.simulation.reference, UNLABELLED)
            answers = Standing.of(self.study, right.astype(np.int16))
        else:
            answers = answers[self._held_out[answers.rows] | answers.audit]
        return self._choices(answers[self.table.ok[answers.rows]])

    @property
    def checkpoints(self) -> list[Path]:
        """One for each finished round, oldest first."""
        return round_checkpoints(self.folder)

    @property
    def checkpoint(self) -> Path | None:
        """The previous round's checkpoint."""
        return found[-1] if (found := self.checkpoints) else None

    @property
    def round(self) -> int:
        """The round that `fit_round` will run next, counted from 0."""
        return next_round(self.folder)

    @property
    def round_seed(self) -> int:
        return int(np.random.default_rng([self.seed, self.round]).integers(2**31))

    @property
    def round_logs(self) -> Path:
        """The folder for this round's curves."""
        return self.log.folder / f"round_{self.round:03d}"

    @property
    def key(self) -> str:
        """Covers what a round depends on, apart from its learner and labels."""
        return digest(self.study.key, self.round_seed)

    def resume_file(self, key: str) -> Path:
        """Where a learner may keep an unfinished round, until any round finishes."""
        return self.folder / "checkpoints" / "unfinished" / f"{key}.ckpt"

    def latest_model(self) -> Model | None:
        """The last round's model if it suits the study and the learner, else the untrained one."""
        saved = self.saved_model(self.checkpoint)
        if saved and self.learner.origin in (None, saved.card.origin):
            return saved
        return self.learner.untrained(self.study)

    def saved_model(self, checkpoint: Path | None) -> Model | None:
        """A round's model, unless it is in a user's own format or no longer suits the study."""
        if not checkpoint or checkpoint.suffix not in (NETWORK_SUFFIX, TABLE_SUFFIX):
            return None
        model = load(checkpoint)
        try:
            return model.fitted_to(self.study)
        except QcnetError:
            return None

    def fit_round(self) -> Model:
        """Fit the learner to the present labels, and save it as the next round."""
        (held := copy.copy(self)).hold_answers()  # a copy, as people may go on answering
        try:
            model = self.learner.fit(held)
        except TooFewLabelsError:
            held._withdraw_rounds()
            raise
        if self.simulation or not self.trainer_settings.fast_dev_run:
            self.save_round(model.save, model.suffix)
        return model

    def save_round(self, save: Callable[[Path], None], suffix: str) -> None:
        """End the round, by having its checkpoint written."""
        save(round_path(self.folder, self.round, suffix))
        shutil.rmtree(self.resume_file("").parent, ignore_errors=True)

    def card(self, labels: int) -> Card:
        """The description of the model that this round fits."""
        study, held_out = self.study, sorted(held_out_patients(self.study))
        return Card(
            self.learner.name,
            study.classes,
            study.patch_px,
            study.gains,
            round=self.round,
            labels=labels,
            answers=self.answers_key,
            origin=self.learner.origin,
            test_split=digest(held_out) if held_out else None,
            tiles=isinstance(study.task, Classifying),
        )

    def _answers(self) -> _Answers:
        """The store is read again only once something, in any process, has written to it."""
        if self._held:
            return self._held
        revision, read = self.store.revision(), self._read
        if read is None or read.revision != revision:
            labels = standing(self.study, self.store, base=self._given)
            learnt = [each for each in marks(self.study, self.store) if not each.probe.audit]
            read = self._read = _Answers(revision, labels, learnt)
        return read

    def _withdraw_rounds(self) -> None:
        """Answers were taken back until too few were left, so no model may stand on them."""
        last = self.saved_model(self.checkpoint) if self.store.revision() else None
        if last and last.card.kind == self.learner.name and last.card.answers != self.answers_key:
            say(f"Rounds whose answers no longer stand were moved to {withdraw(self.folder)}")

    def _choices(self, answers: Standing) -> Labelled:
        return Labelled.of(answers[answers.complete & (answers.labels < len(self.study.classes))])

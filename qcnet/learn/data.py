"""The state of active learning: what is labelled, what may be asked, and the rounds so far."""

import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from qcnet.core.card import Card
from qcnet.core.errors import QcnetError, TooFewLabelsError, require
from qcnet.core.files import digest
from qcnet.learn.checkpoints import load, round_checkpoints, round_of, round_path
from qcnet.learn.model import Model
from qcnet.learn.tensorboard_log import TensorBoardLog
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.cache import Encoder, PatchTable, Rows
from qcnet.study.labels import LabelStore
from qcnet.study.manifest_labels import UNLABELLED, Codes, current_labels, given_labels
from qcnet.study.splits import held_out_patients, manifest_split, patients
from qcnet.study.study import Study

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


class Labelled(NamedTuple):
    """Some patches, and each one's label as a position in `Study.answers`."""

    rows: Rows
    targets: Codes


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
    """Serves every learner the same labels and splits, round after round.

    All of its state is on disk, so a new one over the same folder carries on where the last
    stopped. It is `ActiveLearningDataModule` without Lightning, which only the CNN needs.

    Args:
        learner: The one that `fit_round` uses.
        trainer_settings: For learners that train a network.

    Attributes:
        store: Where answers go.
    """

    def __init__(
        self,
        study: Study,
        learner: AnyLearner,
        trainer_settings: TrainerSettings | None = None,
        simulation: Simulation | None = None,
    ):
        self.study, self.simulation = study, simulation
        self.learner = learner
        self.trainer_settings = trainer_settings or TrainerSettings()
        self.folder = simulation.folder if simulation else study.folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store = LabelStore(self.folder / "labels.sqlite")
        self.seed = simulation.seed if simulation else study.settings.seed
        self._read: tuple[int, Codes, NDArray[np.bool_]] | None = None
        self.patients = patients(study)
        self._given = (
            np.full(len(study), UNLABELLED, np.int16) if simulation else given_labels(study)
        )
        self._held_out = np.zeros(len(study), bool) if simulation else manifest_split(study)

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
        return round_of(last) + 1 if (last := self.checkpoint) else 0

    @property
    def round_seed(self) -> int:
        return int(np.random.default_rng([self.seed, self.round]).integers(2**31))

    @property
    def key(self) -> str:
        """Covers what a round depends on, apart from its learner and labels."""
        return digest(self.study.key, self.round_seed)

    @cached_property
    def table(self) -> PatchTable:
        """What the learner needs of each patch."""
        return self.study.table(self.learner.encoder(self.study))

    @cached_property
    def board(self) -> TensorBoardLog:
        return self.log

    @cached_property
    def log(self) -> TensorBoardLog:
        return TensorBoardLog(self.folder if self.simulation else self.folder / "tensorboard")

    @property
    def rehearsal(self) -> Simulation | None:
        return self.simulation

    def latest_model(self) -> Model | None:
        """The last round's model if it suits the study, else the learner's before any label."""
        return self.saved_model(self.checkpoint) or self.learner.untrained(self.study)

    def saved_model(self, checkpoint: Path | None) -> Model | None:
        """A round's model, unless the candidates or the patch size have changed since."""
        model = checkpoint and load(checkpoint)
        try:
            return model.fitted_to(self.study) if model else None
        except QcnetError:
            return None

    def labels(self) -> Codes:
        """Every row's label as it stands."""
        return self._answers()[0]

    def audited(self) -> NDArray[np.bool_]:
        """Which rows were asked at random to measure accuracy."""
        return self._answers()[1]

    def pool(self) -> Rows:
        """The readable patches that have no label and may be asked about."""
        askable = self.simulation.askable if self.simulation else ~self._held_out
        return np.flatnonzero(askable & self.table.ok & (self.labels() == UNLABELLED))

    def labelled(self) -> Labelled:
        """Every label that may be learnt from, verdicts included."""
        labels = self.labels()
        usable = (labels != UNLABELLED) & self.table.ok & ~self._held_out & ~self.audited()
        return Labelled(np.flatnonzero(usable), labels[usable])

    def training_set(self) -> Labelled:
        """Those of them that name a candidate. At least two candidates must be named."""
        classes = self.study.classes
        require(
            len(classes) >= 2,
            f"The {self.learner.name} chooses between candidates, and '{classes[0]}' is the only "
            "one. Add a candidate column or a gain.",
        )
        rows, targets = self.labelled()
        naming = targets < len(classes)
        named = np.unique(targets[naming])
        if len(named) < 2:
            found = f"only '{classes[named[0]]}'" if len(named) else "no candidate"
            raise TooFewLabelsError(
                f"The labels in {self.folder} name {found}, and the {self.learner.name} needs "
                "examples of two. Label more patches, or add a label or regions column."
            )
        return Labelled(rows[naming], targets[naming])

    def test_set(self) -> Labelled:
        """The patches with a known best candidate that are never trained on."""
        labels = self.labels()
        if self.simulation:  # under the paper's protocol, patches leave it when they are asked
            right = np.where(labels == UNLABELLED, self.simulation.reference, UNLABELLED)
        else:
            right = np.where(self._held_out | self.audited(), labels, UNLABELLED)
        scored = (right != UNLABELLED) & (right < len(self.study.classes)) & self.table.ok
        return Labelled(np.flatnonzero(scored), right[scored].astype(np.int16))

    def hold_answers(self, hold: bool = True) -> None:
        pass

    def choices(self) -> Labelled:
        rows, targets = self.labelled()
        return Labelled(
            rows[targets < len(self.study.classes)], targets[targets < len(self.study.classes)]
        )

    @property
    def round_logs(self) -> Path:
        """The folder for this round's curves."""
        return self.log.folder / f"round_{self.round:03d}"

    def fit_round(self) -> Model:
        """Fit the learner to the present labels, and save it as the next round."""
        model = self.learner.fit(self)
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
            test_split=digest(held_out) if held_out else None,
        )

    def resume_file(self, key: str) -> Path:
        """Where a learner may keep an unfinished round, until any round finishes."""
        return self.folder / "checkpoints" / "unfinished" / f"{key}.ckpt"

    def _answers(self) -> tuple[Codes, NDArray[np.bool_]]:
        """The store is read again only once something, in any process, has written to it."""
        revision, read = self.store.revision(), self._read
        if read is None or read[0] != revision:
            labels = current_labels(self.study, self._given, self.store)
            audited = np.zeros(len(self.study), bool)
            rows = (self.study.row(patch) for patch in self.store.audited())
            audited[[row for row in rows if row is not None]] = True
            labels.flags.writeable = audited.flags.writeable = False
            read = self._read = revision, labels, audited
        return read[1:]

"""The Lightning data module that every round of the CNN, the SVM and the forest goes through."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader

from qcnet.core.errors import require
from qcnet.core.progress import say
from qcnet.learn.batches import Batch, PatchBatches, Recipe, loader
from qcnet.learn.checkpoints import NETWORK_SUFFIX
from qcnet.learn.data import ActiveLearningData, AnyLearner, Simulation
from qcnet.learn.epochs import in_order
from qcnet.learn.module import DescribedModule
from qcnet.learn.network_file import Checkpoint
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.study.cache import Rows
from qcnet.study.study import Study

_DEFAULT_LEARNER = "qcnet.learn.learners:CNN"
_SCORING_BATCH = 64


class ActiveLearningDataModule(ActiveLearningData, pl.LightningDataModule):
    """Owns the labelled set, the pool and the warm start, round after round.

    A round is `fit_round()`, for any learner, or `Trainer.fit(QCNet(), datamodule)` with a Trainer
    of your own. Either way a new network starts from the last round's weights, and the result is
    saved as the next round. The SVM and the forest have no weights to carry over.

    Args:
        learner: By default, the paper's CNN.
        manage_rounds: If false, your own Trainer gets only the loaders.
    """

    def __init__(
        self,
        study: Study,
        learner: AnyLearner | None = None,
        trainer_settings: TrainerSettings | None = None,
        simulation: Simulation | None = None,
        manage_rounds: bool = True,
    ):
        pl.LightningDataModule.__init__(self)
        learner = learner or pkgutil.resolve_name(_DEFAULT_LEARNER)()
        ActiveLearningData.__init__(self, study, learner, trainer_settings, simulation)
        self.manage_rounds = manage_rounds

    @cached_property
    def recipe(self) -> Recipe:
        return self.learner.recipe(self.study)

    def train_dataloader(self) -> DataLoader[Batch]:
        """The training set. For the CNN, uint8 (N, 4, 100, 100) augmented crops and classes."""
        rows, targets = self.training_set()
        drawn, batches = self.recipe.batches(targets, self.round_seed)
        examples = PatchBatches(self.table, rows[drawn], targets[drawn], self.recipe, training=True)
        return loader(examples, batches, self.study.settings.workers)

    def val_dataloader(self) -> list[DataLoader[Batch]]:
        """The test set's whole patches, if there are any. They feed curves, never a choice."""
        rows, targets = self.test_set()
        return [self._in_order(rows, targets)] if len(rows) else []

    def predict_dataloader(self) -> DataLoader[Batch]:
        """The pool's whole patches, each with its row."""
        return self._in_order(pool := self.pool(), pool)

    def warm_start(self, module: DescribedModule) -> bool:
        """Make a new network this round's, from the last one's weights and at a lower rate.

        Returns:
            Whether there were weights of its shape that saw such input, and never the test set.
        """
        self._describe(module)
        essentials = attrgetter("classes", "patch_px", "mask")
        networks = (path for path in reversed(self.checkpoints) if path.suffix == NETWORK_SUFFIX)
        saved = map(Checkpoint.read, networks)
        if (last := next((each for each in saved if each.card.kind == module.kind), None)) is None:
            return False
        weights = last.entries["state_dict"]
        if (
            _shapes(weights) != _shapes(module.state_dict())
            or essentials(last.card) != essentials(module.card)
            or module.card.test_split not in (None, last.card.test_split)
        ):
            say(f"{last.path} had another network, input or test split. Starting afresh.")
            return False
        module.load_state_dict(weights)  # alone: resuming would bring back the old rate too
        self.lower_rate(module)
        return True

    def lower_rate(self, module: DescribedModule) -> None:
        """Give a network that has learnt already the learning rate of later rounds."""
        module.hparams["learning_rate"] *= self.recipe.warm_rate

    def setup(self, stage: str) -> None:
        """Lightning calls this. A network that has been through a round keeps its own weights."""
        if module := self._own_module(stage):
            self.hold_answers()
            if module.card.round is None:
                self.warm_start(module)
            else:
                self._describe(module)

    def teardown(self, stage: str) -> None:
        """Lightning calls this after a fit that ended well."""
        if (module := self._own_module(stage)) and (trainer := self.trainer):
            self.hold_answers(False)
            if trainer.global_step and trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
                self.save_round(module.save, NETWORK_SUFFIX)

    def on_exception(self, exception: BaseException) -> None:
        self.hold_answers(False)

    def _own_module(self, stage: str) -> DescribedModule | None:
        module = self.trainer and self.trainer.lightning_module
        managed = self.manage_rounds and stage == "fit"
        return module if managed and isinstance(module, DescribedModule) else None

    def _describe(self, module: DescribedModule) -> None:
        count = len(self.study.classes)
        require(
            module.hparams.get("classes", count) == count,
            f"The study has {count} candidates. Make the network with classes={count}.",
        )
        labels = len(self.choices().rows)
        module.card = replace(self.card(labels), kind=module.kind, mask=self.recipe.mask)

    def _in_order(self, rows: Rows, targets: np.ndarray) -> DataLoader[Batch]:
        examples = PatchBatches(self.table, rows, targets, self.recipe)
        return loader(examples, in_order(len(rows), _SCORING_BATCH), 0)


def _shapes(weights: dict[str, Any]) -> dict[str, Sequence[int]]:
    return {name: value.shape for name, value in weights.items()}

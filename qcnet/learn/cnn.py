"""Fitting the paper's CNN, and predicting with it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray

from qcnet.core.files import digest
from qcnet.learn import trainer
from qcnet.learn.board import ShowCrops
from qcnet.learn.model import Model
from qcnet.learn.pixels import Pixels, as_tensor
from qcnet.nn.classifier import FrozenQCNet, QCNet
from qcnet.nn.described import read_checkpoint
from qcnet.nn.hardware import best_device
from qcnet.study.cache import Values

if TYPE_CHECKING:
    from qcnet.learn.datamodule import ActiveLearningDataModule
    from qcnet.learn.learners import CNN


class CNNModel(Model):
    """A `QCNet` with the preparation of its input.

    Attributes:
        module: The Lightning module.
    """

    suffix = ".ckpt"

    def __init__(self, module: QCNet, accelerator: str = "auto"):
        if not module.card.classes:  # trained outside a study
            names = tuple(str(index) for index in range(module.hparams["classes"]))
            module.card = replace(module.card, classes=names)
        self.module, self.card, self.accelerator = module, module.card, accelerator
        self.encoder = Pixels(self.card.classes, self.card.mask)

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        return self._network(as_tensor(values)).cpu().numpy()

    def save(self, path: Path) -> None:
        self.module.save(path)

    @cached_property
    def _network(self) -> FrozenQCNet:
        return self.module.to("cpu" if self.accelerator == "cpu" else best_device()).frozen()


def fit_cnn(learner: CNN, data: ActiveLearningDataModule) -> CNNModel:
    """Train for one round, from the previous round's weights if they suit."""
    labelled = data.training_set()
    card = replace(
        data.card(len(labelled.rows)), mask=Pixels(data.study.classes, learner.mask).mask
    )
    pl.seed_everything(data.round_seed, verbose=False)
    previous = _previous_weights(data, learner, card.mask)
    rate = learner.learning_rate * (learner.warm_rate if previous else 1)
    module = QCNet(learner.width, len(card.classes), learner.optimiser, rate, learner.momentum)
    module.card = card
    if previous:  # weights only: resuming a checkpoint would bring back its learning rate
        module.load_state_dict(previous)
    settings = data.trainer_settings
    key = digest(learner, settings, data.key, labelled.rows.tolist(), labelled.targets.tolist())
    history = trainer.fit(
        module,
        settings,
        data.resume_file(key),
        data.board,
        [ShowCrops(data.round)],
        first_epoch=data.round * settings.max_epochs,
        datamodule=data,
    )
    model = CNNModel(module.eval(), settings.accelerator)
    model.history = tuple(history)
    return model


def _previous_weights(
    data: ActiveLearningDataModule, learner: CNN, mask: str | None
) -> dict[str, object] | None:
    """The last CNN's weights, if it saw the same kind of input and has the same shape."""
    for path in reversed(data.checkpoints):
        if path.suffix == CNNModel.suffix:
            checkpoint, card = read_checkpoint(path)
            if card.kind == QCNet.kind:
                then = (
                    checkpoint["hyper_parameters"]["width"],
                    card.classes,
                    card.patch_px,
                    card.mask,
                )
                now = learner.width, data.study.classes, data.study.patch_px, mask
                return checkpoint["state_dict"] if then == now else None
    return None

"""One round of the paper's CNN."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from qcnet.cnn.augment import Augmentation
from qcnet.cnn.model import CNNModel
from qcnet.cnn.network import OPTIMISERS, QCNet, per_class
from qcnet.cnn.pixels import Pixels, as_tensor
from qcnet.cnn.settings import CNNSettings
from qcnet.cnn.teaching import taught_batches
from qcnet.core.errors import require
from qcnet.core.files import digest
from qcnet.learn import trainer
from qcnet.learn.batches import Recipe
from qcnet.learn.callbacks import ShowCrops
from qcnet.learn.components import named_class
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.study.cache import Values
from qcnet.study.study import Study

_HEAD_STEPS = 300


def recipe_of(cnn: CNNSettings, study: Study) -> Recipe:
    """Augmented crops to train on, and whole patches to score."""
    augmentation = Augmentation(cnn.degrees, cnn.stain_scale, cnn.stain_shift)
    return Recipe(
        cnn.batch_size,
        cnn.crops_per_epoch,
        cnn.balanced,
        whole=as_tensor,
        augmented=partial(_crops, augmentation),
        mask=Pixels(study.classes, cnn.mask).mask,
        warm_rate=cnn.warm_rate,
    )


def fit_cnn(cnn: CNNSettings, data: ActiveLearningDataModule) -> CNNModel:
    """Train for one round: from the last round's weights if they suit, else after any teaching."""
    pl.seed_everything(data.round_seed, verbose=False)
    if len(data.study.classes) < 2:
        data.training_set()  # which says what is wrong
    module, settings = _new_network(cnn, len(data.study.classes)), data.trainer_settings
    rows, targets = data.choices()
    key = digest(cnn, settings, data.key, rows.tolist(), targets.tolist())

    def train(stage: str, epochs: int, batches: DataLoader[Any]) -> CNNModel:
        history = trainer.fit(
            module,
            replace(settings, max_epochs=epochs),
            data.resume_file(key + stage),
            data.round_logs / stage,
            [ShowCrops()],
            # Made here, so that no rank of a DDP run reads the labels or fills a cache.
            train_dataloaders=batches,
            val_dataloaders=data.val_dataloader() or None,
        )
        model = CNNModel(module)
        model.history = tuple(history)
        return model

    warm = data.warm_start(module)
    if cnn.teacher_epochs and not warm:
        taught = train("teacher", cnn.teacher_epochs, taught_batches(cnn, data, labelled=False))
        if len(np.unique(targets)) < 2:
            taught.card = module.card = replace(module.card, labels=0)
            return taught
        data.lower_rate(module)
        warm = True
    if warm and cnn.head_only:
        return _refit_head(CNNModel(module), data)
    if cnn.teacher_epochs:
        return train("", settings.max_epochs, taught_batches(cnn, data, labelled=True))
    return train("", settings.max_epochs, data.train_dataloader())


def _new_network(cnn: CNNSettings, classes: int) -> QCNet:
    optimiser: Any = cnn.optimiser
    if optimiser not in OPTIMISERS:
        optimiser = named_class(optimiser, torch.optim.Optimizer, "torch.optim")
        require("lr" not in optimiser.keywords, "Give the optimiser's lr as learning_rate instead.")
    return QCNet(cnn.width, classes, optimiser, cnn.learning_rate, cnn.momentum)


def _crops(augmentation: Augmentation, values: Values, seeds: Sequence[int]) -> Tensor:
    crops = [augmentation(v["rgb"], v["mask"], seed) for v, seed in zip(values, seeds, strict=True)]
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)


def _refit_head(model: CNNModel, data: ActiveLearningDataModule) -> CNNModel:
    """Refit the dense layers to random crops' cached features, as the paper's authors proposed."""
    rows, targets = data.training_set()
    model.encoder = model.features
    features = torch.from_numpy(data.study.table(model.encoder)[rows])
    classes = torch.from_numpy(targets).long().repeat_interleave(features.shape[1])
    features, head = features.flatten(0, 1), model.module.head
    optimiser = torch.optim.AdamW(head.parameters(), 1e-3, weight_decay=0.05)
    for batch in torch.randint(len(features), (_HEAD_STEPS, 256)):
        optimiser.zero_grad()
        functional.cross_entropy(per_class(head(features[batch])), classes[batch]).backward()
        optimiser.step()
    return model

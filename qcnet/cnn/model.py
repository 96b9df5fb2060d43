"""Fitting the paper's CNN, and predicting with it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch.nn import functional

from qcnet.cnn.network import FrozenQCNet, QCNet, per_class
from qcnet.cnn.pixels import Batch, Pixels, as_tensor
from qcnet.core.card import Card
from qcnet.core.files import digest
from qcnet.core.progress import say
from qcnet.core.records import Patches
from qcnet.learn import trainer
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.learn.devices import best_device
from qcnet.learn.model import Model
from qcnet.learn.network_encoder import NetworkEncoder
from qcnet.learn.network_file import Checkpoint
from qcnet.learn.trunk import Trunk
from qcnet.study.cache import Values
from qcnet.study.slide import Sources

if TYPE_CHECKING:
    from qcnet.cnn.learner import CNN
    from qcnet.learn.data import ActiveLearningData

_SETTLING_BATCHES = 20
_HEAD_STEPS = 300


class CropFeatures(NetworkEncoder[Trunk]):
    """The trunk's features for each of a patch's 25 crops, for rounds that leave it unchanged."""

    name = "crop_features"

    def __init__(self, module: QCNet):
        super().__init__(module.trunk)
        self._whole, self._pixels = module, Pixels(module.card.classes, module.card.mask)

    def key(self, sources: Sources) -> object:
        return self.weights_key, self._pixels.key(sources)

    def __call__(self, patches: Patches) -> Values:
        return self._network.features(as_tensor(self._pixels(patches))).cpu().numpy()

    @cached_property
    def _network(self) -> FrozenQCNet:
        return self._whole.to(best_device()).frozen()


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
        if isinstance(self.encoder, CropFeatures):
            return self._network.judge(torch.from_numpy(values)).cpu().numpy()
        return self._network(as_tensor(values)).cpu().numpy()

    def save(self, path: Path) -> None:
        self.module.save(path)

    @cached_property
    def _network(self) -> FrozenQCNet:
        return self.module.to("cpu" if self.accelerator == "cpu" else best_device()).frozen()


def fit_cnn(learner: CNN, data: ActiveLearningData) -> CNNModel:
    """Train for one round, from the previous round's weights if they suit."""
    if not isinstance(data, ActiveLearningDataModule):
        raise TypeError("The CNN needs the loaders of an ActiveLearningDataModule.")
    labelled = data.training_set()
    card = replace(
        data.card(len(labelled.rows)), mask=Pixels(data.study.classes, learner.mask).mask
    )
    pl.seed_everything(data.round_seed, verbose=False)
    previous = _previous_weights(data, learner.width, card)
    rate = learner.learning_rate * (learner.warm_rate if previous else 1)
    module = QCNet(learner.width, len(card.classes), learner.optimiser, rate, learner.momentum)
    module.card = card
    if previous:  # weights only: resuming a checkpoint would bring back its learning rate
        module.load_state_dict(previous)
    settings = data.trainer_settings
    if previous and learner.head_only:
        return _refit_head(CNNModel(module.eval(), settings.accelerator), data)
    key = digest(learner, settings, data.key, labelled.rows.tolist(), labelled.targets.tolist())
    history = trainer.fit(
        module,
        settings,
        data.resume_file(key),
        data.board,
        [trainer.ShowCrops(data.board, data.round), _SettleBatchNorm()],
        first_epoch=data.round * settings.max_epochs,
        # Made here, so that no rank of a DDP run reads the labels or fills a cache.
        train_dataloaders=data.train_dataloader(),
        val_dataloaders=data.val_dataloader() or None,
    )
    model = CNNModel(module.eval(), settings.accelerator)
    model.history = tuple(history)
    return model


class _SettleBatchNorm(pl.Callback):
    """Measures batch norm's statistics afresh with the final weights.

    Their running averages lag behind, and after the few steps that a small set gives they are
    still so near their starting values that the network answers the same for every patch.
    """

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        batches = islice(
            _further(trainer.train_dataloader, trainer.current_epoch), _SETTLING_BATCHES
        )
        with trainer.precision_plugin.forward_context():
            torch.optim.swa_utils.update_bn(batches, module, module.device)


def _further(loader: Any, first_epoch: int) -> Iterator[Batch]:
    for epoch in count(first_epoch):
        loader.sampler.set_epoch(epoch)
        yield from loader


def _refit_head(model: CNNModel, data: ActiveLearningDataModule) -> CNNModel:
    """Refit the dense layers to random crops' cached features, as the paper's authors proposed."""
    rows, targets = data.training_set()
    model.encoder = CropFeatures(model.module)
    features = torch.from_numpy(data.study.table(model.encoder)[rows])
    classes = torch.from_numpy(targets).long().repeat_interleave(features.shape[1])
    features, head = features.flatten(0, 1), model.module.head.cpu()
    optimiser = torch.optim.AdamW(head.parameters(), 1e-3, weight_decay=0.05)
    for batch in torch.randint(len(features), (_HEAD_STEPS, 256)):
        optimiser.zero_grad()
        functional.cross_entropy(per_class(head(features[batch])), classes[batch]).backward()
        optimiser.step()
    return model


def _previous_weights(
    data: ActiveLearningDataModule, width: float, card: Card
) -> dict[str, object] | None:
    """The last CNN's weights, if it has this shape, saw such input, and never saw the test set."""
    essentials = attrgetter("classes", "patch_px", "mask")
    for path in reversed(data.checkpoints):
        if path.suffix == CNNModel.suffix:
            checkpoint = Checkpoint.read(path)
            if (last := checkpoint.card).kind != QCNet.kind:
                continue
            if (
                checkpoint.entries["hyper_parameters"]["width"] == width
                and essentials(last) == essentials(card)
                and card.test_split in (None, last.test_split)
            ):
                return checkpoint.entries["state_dict"]
            say(f"The network, its input or the test split differs from {path}'s. Starting afresh.")
            break
    return None

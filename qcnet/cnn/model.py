"""Predicting with the paper's CNN."""

import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from qcnet.cnn.crops import SharedCrops
from qcnet.cnn.network import QCNet, mean_probabilities
from qcnet.cnn.pixels import Pixels, as_images
from qcnet.core.records import Patches
from qcnet.learn.checkpoints import NETWORK_SUFFIX
from qcnet.learn.devices import fast_dtype, suits_threads
from qcnet.learn.feeder import DeviceNetwork, Forward
from qcnet.learn.model import Model, weights_key
from qcnet.learn.network_file import Checkpoint
from qcnet.learn.trunk import Trunk
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder, Values
from qcnet.study.slide import Sources


class CropFeatures(Encoder):
    """The trunk's features for each of a patch's 25 crops, for rounds that leave it unchanged."""

    name = "crop_features"
    shard_patches = NETWORK_SHARD_PATCHES

    def __init__(self, module: QCNet):
        self._trunk = module.trunk
        self.pixels = Pixels(module.card.classes, module.card.mask)
        self.network = DeviceNetwork(partial(_crop_features, module.trunk))

    @cached_property
    def in_threads(self) -> bool:
        return suits_threads()

    @cached_property
    def _weights_key(self) -> str:
        return weights_key(self._trunk.state_dict())

    def key(self, sources: Sources) -> object:
        return self._weights_key, self.pixels.key(sources)

    def __call__(self, patches: Patches) -> Values:
        return self.network(as_images(self.pixels(patches)))


class CNNModel(Model):
    """A `QCNet` with the preparation of its input.

    Attributes:
        module: The Lightning module.
        features: Its trunk. As the `encoder`, it has features cached in place of pixels.
    """

    suffix = NETWORK_SUFFIX

    def __init__(self, module: QCNet):
        if not module.card.classes:  # trained outside a study
            names = tuple(str(index) for index in range(module.hparams["classes"]))
            module.card = replace(module.card, classes=names)
        self.module, self.card = module.cpu().eval(), module.card
        self.features = CropFeatures(module)
        self.encoder = self.features.pixels

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        return cls(QCNet.of(checkpoint))

    def probabilities(self, values: Values) -> NDArray[np.float32]:
        if self.encoder is not self.features:
            values = self.features.network(as_images(values))
        return mean_probabilities(self.module.head, torch.from_numpy(values)).numpy()

    def save(self, path: Path) -> None:
        self.module.save(path)


def _crop_features(trunk: Trunk, device: torch.device) -> Forward:
    """From uint8 (N, 256, 256, 4) to (N, 25, channels)."""
    crops = SharedCrops(copy.deepcopy(trunk).to(device), fast_dtype(device))
    return lambda images: crops(images.permute(0, 3, 1, 2) / 255)

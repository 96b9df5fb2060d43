"""Running a scorer of checkpoint format 1, which judges a mask's area and knows no instances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import REFERENCE_MPP, Box
from qcnet.core.records import Patches
from qcnet.learn.devices import suits_threads
from qcnet.learn.feeder import DeviceNetwork
from qcnet.learn.model import as_patches, weights_key
from qcnet.scorer.area_network import AreaNetwork, working_side, working_views
from qcnet.scorer.belief_tiles import check_resolution
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder, Values
from qcnet.study.slide import OpenSources, Sources

_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 3 * 256**2, 64 * 256**2


@dataclass(frozen=True)
class AreaEncoder(Encoder):
    """Gives a (K, D) description of a patch's candidates, in half precision."""

    network: AreaNetwork
    hyper_parameters: dict[str, Any]
    patch_px: int

    name = "embeddings"
    shard_patches = NETWORK_SHARD_PATCHES
    size = AreaNetwork.embedding_size

    def __post_init__(self) -> None:
        working_side(self.patch_px)  # refuses a patch too large, before any is read

    @property
    def in_threads(self) -> bool:
        return suits_threads()

    def key(self, sources: Sources) -> object:
        return self._weights_key, self.patch_px

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        check_resolution(sources.slide)
        return super().extract(sources, windows)

    def __call__(self, patches: Patches) -> Values:
        views = working_views(patches, self.patch_px).numpy()
        embedded = self._running(views.reshape(-1, *views.shape[2:]))
        return embedded.reshape(*views.shape[:2], self.size).astype(np.float16)

    def of_arrays(self, images: NDArray[np.uint8], masks: NDArray[Any], mpp: float) -> Values:
        """For square (N, H, W, 3) images and their (N, K, H, W) masks."""
        patch_px = round(images.shape[1] * mpp / REFERENCE_MPP)
        encoder = AreaEncoder(self.network, self.hyper_parameters, patch_px)
        return np.concatenate([encoder(patches) for patches in as_patches(images, masks)])

    def embeddings(self, values: Values, metric: str) -> Values:
        """(N, K, `size`). The first is the estimated Dice, whatever the metric."""
        return values

    @cached_property
    def _weights_key(self) -> str:
        return weights_key(self.network.state_dict())

    @cached_property
    def _running(self) -> DeviceNetwork:
        pixels = working_side(self.patch_px) ** 2
        return DeviceNetwork(
            self.network.frozen, _CPU_BATCH_PIXELS // pixels, _GPU_BATCH_PIXELS // pixels
        )

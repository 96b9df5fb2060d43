"""The scorer's training data, made on the fly from tiles with reference nuclei."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from qcnet.core.geometry import REFERENCE_MPP
from qcnet.imaging.resize import resize, resize_mask
from qcnet.imaging.synthetic import draw_tissue
from qcnet.imaging.variation import reframed, rescanned, restained
from qcnet.nuclei.faults import random_candidate
from qcnet.scorer.area_network import WORKING_MPP

TILE_PX = 512


class Tile(NamedTuple):
    """Tissue at 0.25 µm/px and its reference nuclei."""

    rgb: NDArray[np.uint8]
    truth: NDArray[np.bool_]


def generated_tile(seed: Sequence[int]) -> Tile:
    """A tile of drawn tissue."""
    rgb, labels = draw_tissue((TILE_PX, TILE_PX), REFERENCE_MPP, np.random.default_rng(seed), False)
    return Tile(rgb, labels > 0)


class FaultyCrops(Dataset[tuple[Tensor, Tensor]]):
    """Endless batches of varied crops, each with a candidate of random quality.

    A crop depends on the seed and its index alone. It is a (4, side, side) view, mask last, and
    the (side, side) coverage of the true nuclei, both bytes at the scorer's working resolution.

    Args:
        generated_share: How many of the crops come from `generated` tiles and not `real` ones.
    """

    def __init__(
        self,
        real: Sequence[Tile],
        generated: Sequence[Tile],
        generated_share: float,
        side_px: int,
        seed: int,
    ):
        self.real, self.generated, self.generated_share = real, generated, generated_share
        self.side_px, self.seed = side_px, seed

    def __getitem__(self, indices: range) -> tuple[Tensor, Tensor]:
        views, coverages = zip(*map(self._crop, indices), strict=True)
        return torch.stack(views), torch.stack(coverages)

    def _crop(self, index: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([self.seed, index])
        tiles = self.generated if rng.random() < self.generated_share else self.real
        mpp, size = REFERENCE_MPP, (self.side_px, self.side_px)
        tile = tiles[int(rng.integers(len(tiles)))]
        rgb, truth = reframed(*tile, round(self.side_px * WORKING_MPP / mpp), rng)
        coverage = resize(truth * np.uint8(255), size)
        if rng.random() < 0.6:  # scanned and segmented at 20×, so that the mask has hard edges
            rgb, truth, mpp = resize(rgb, size), resize_mask(truth, size), WORKING_MPP
        if rng.random() < 0.9:
            rgb = restained(rgb, truth, mpp, rng)
        rgb = rescanned(rgb, mpp, rng)
        mask = random_candidate(rgb, truth, mpp, rng) * np.uint8(255)
        view = np.dstack([resize(rgb, size), resize(mask, size)])
        return torch.from_numpy(view).movedim(-1, 0), torch.from_numpy(coverage)

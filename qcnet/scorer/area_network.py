"""The network of a scorer of checkpoint format 1, which estimates a candidate's Dice.

The paper's trunk looks at a patch and one candidate's mask, and says for every pixel how likely
it is to be nucleus. The mask's overlap with that belief is its estimated Dice.
"""

import copy
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.core.errors import require
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.records import Patches
from qcnet.imaging.resize import resize
from qcnet.learn.devices import fast_dtype
from qcnet.learn.folding import folded
from qcnet.learn.trunk import STRIDE, Trunk
from qcnet.scorer.area_measures import MEASURES, belief, expected_dice, measures

WORKING_MPP = 0.5
"""The network sees tissue at this resolution, whatever the patch size."""

LARGEST_PATCH_PX = 1024
"""A larger patch reaches a learner at over 1 µm/px, which is too coarse to judge outlines by."""

_COMPONENTS = 12
_OUTLIER = 6.0  # standard deviations
_CONTRAST_CELL_PX = 16
_CONTRAST_FLOOR = 10  # grey levels, which keeps the grain of bare glass faint


class AreaNetwork(nn.Module):
    """Judges one mask at a time, so it takes any number of candidates in any order."""

    embedding_size = 1 + MEASURES + _COMPONENTS

    centre: Tensor
    projection: Tensor

    def __init__(self, width: float):
        super().__init__()
        require(width > 0, f"width must be above 0, not {width}.")
        self.trunk = Trunk(width)
        self.pixels = nn.Linear(self.trunk.channels, STRIDE**2)
        features = MEASURES + 2 * self.trunk.channels
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("projection", torch.eye(features, self.embedding_size - 1))

    def forward(self, views: Tensor) -> Tensor:
        """The (N, K) estimated Dice of the bytes from `working_views`, with gradients."""
        flat = views.flatten(0, 1)
        maps = self.trunk(_normalised(flat).contiguous(memory_format=torch.channels_last))
        return expected_dice(belief(self._logits(maps)), flat[:, 3] / 255).view(views.shape[:2])

    def frozen(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The function on a device from (N, 4, H, W) views to their (N, `embedding_size`).

        Column 0 is the estimated Dice. The rest are measures of the mask and principal components
        of the trunk's features, each of zero mean and unit variance on the pretraining data.
        """
        network, dtype = copy.deepcopy(self).to(device), fast_dtype(device)
        trunk = folded(network.trunk, dtype)

        def embed(views: Tensor) -> Tensor:
            image, mask = _normalised(views), views[:, 3] / 255
            maps = trunk(image.contiguous(memory_format=torch.channels_last).to(dtype)).float()
            logits = network._logits(maps)
            nuclei = belief(logits)
            pooled = _pooled(maps, torch.stack([mask, nuclei * (1 - mask)], dim=1))
            described = torch.cat([measures(image[:, :3], mask, logits), pooled], dim=1)
            rest = ((described - network.centre) @ network.projection).clamp(-_OUTLIER, _OUTLIER)
            return torch.cat([expected_dice(nuclei, mask)[:, None], rest], dim=1)

        return embed

    def _logits(self, maps: Tensor) -> Tensor:
        """Each position of the trunk's output speaks for the 4×4 pixels under it."""
        cells = self.pixels(maps.movedim(1, -1).float()).float()
        return cells.unflatten(3, (STRIDE, STRIDE)).transpose(2, 3).flatten(3).flatten(1, 2)


def working_side(patch_px: int) -> int:
    """The side of a patch, in pixels, as the network sees it."""
    require(
        0 < patch_px <= LARGEST_PATCH_PX,
        f"patch_px is {patch_px}, and the scorer judges patches of up to {LARGEST_PATCH_PX}. "
        "Use smaller patches, or another learner.",
    )
    return STRIDE * max(1, round(patch_px * REFERENCE_MPP / WORKING_MPP / STRIDE))


def working_views(patches: Patches, patch_px: int) -> Tensor:
    """Each patch with each candidate at the working resolution: (N, K, 4, side, side) bytes."""
    side = working_side(patch_px)
    views = np.empty((*patches.masks.shape[:2], 4, side, side), np.uint8)
    for of_patch, rgb, masks in zip(views, patches.rgb, patches.masks, strict=True):
        of_patch[:, :3] = np.moveaxis(resize(rgb, (side, side)), -1, 0)
        for view, mask in zip(of_patch, masks, strict=True):
            view[3] = resize(mask * np.uint8(255), (side, side))
    return torch.from_numpy(views)


def _normalised(views: Tensor) -> Tensor:
    """Colours relative to the mean and contrast of the 40 µm around them; the mask as ±1."""
    image = views.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    colour, mask = image[:, :3], image[:, 3]
    with torch.autocast(views.device.type, enabled=False):
        colour -= _local_mean(colour)
        contrast = _local_mean(colour.square().sum(1, keepdim=True) / 3).sqrt_()
    colour /= contrast.add_(_CONTRAST_FLOOR)
    mask.mul_(2 / 255).sub_(1)
    return image


def _local_mean(maps: Tensor) -> Tensor:
    (gather_rows, spread_rows), (gather_columns, spread_columns) = (
        _smoothing(length, maps.device) for length in maps.shape[2:]
    )
    return spread_rows.T @ (gather_rows.T @ (maps @ gather_columns)) @ spread_columns


@lru_cache
def _smoothing(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis, the matrices from pixels to the means of five cells, and back."""
    cells = functional.avg_pool1d(torch.eye(length), _CONTRAST_CELL_PX, ceil_mode=True)
    gather = functional.avg_pool1d(cells, 5, stride=1, padding=2, count_include_pad=False)
    spread = functional.interpolate(torch.eye(cells.shape[1])[None], length, mode="linear")[0]
    return gather.to(device), spread.to(device)


def _pooled(maps: Tensor, weights: Tensor) -> Tensor:
    """The means of (N, C, H/4, W/4) features under each of (N, M, H, W) weights: (N, M × C)."""
    # The mean weight in each cell: down by a sum and across by a product, the quickest of each.
    rows = weights.unflatten(2, (-1, STRIDE)).sum(3)
    cells = (rows.view(-1, STRIDE) @ rows.new_full((STRIDE,), STRIDE**-2)).view(*rows.shape[:2], -1)
    sums = cells @ maps.movedim(1, -1).flatten(1, 2)
    return (sums / (cells.sum(2, keepdim=True) + 1)).flatten(1)

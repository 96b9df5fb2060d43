"""The scorer's network, which estimates a candidate's Dice without a reference.

The paper's trunk looks at a patch and one candidate's mask, and says for every pixel how likely
it is to be nucleus. The mask's overlap with that belief is its estimated Dice. Since the mask is
an input, a convincing outline counts as evidence where the image alone leaves doubt.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from qcnet.core.errors import require
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.records import Patches
from qcnet.imaging.resize import resize
from qcnet.learn.devices import fast_dtype, in_batches
from qcnet.learn.folding import folded
from qcnet.learn.trunk import STRIDE, Trunk
from qcnet.scorer.area_measures import MEASURES, belief, expected_dice, measures

WORKING_MPP = 0.5
"""The network sees tissue at this resolution, whatever the patch size."""

LARGEST_PATCH_PX = 1024
"""A larger patch reaches a learner at over 1 µm/px, which is too coarse to judge outlines by."""

_COMPONENTS = 12
_OUTLIER = 6.0  # standard deviations
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 3 * 256**2, 64 * 256**2
_CONTRAST_CELL_PX = 16
_CONTRAST_FLOOR = 10  # grey levels, which keeps the grain of bare glass faint


class ScorerNetwork(nn.Module):
    """Judges one mask at a time, so it takes any number of candidates in any order.

    It is the `Scorer` without Lightning, whose import takes longer than many a prediction.
    """

    embedding_size = 1 + MEASURES + _COMPONENTS

    centre: Tensor
    projection: Tensor

    def __init__(self, width: float):
        super().__init__()
        require(width > 0, f"width must be above 0, not {width}.")
        self.trunk = Trunk(width)
        self.pixels = nn.Linear(self.trunk.channels, STRIDE**2)
        nn.init.constant_(self.pixels.bias, -1.5)  # most of any patch is not nucleus
        features = MEASURES + 2 * self.trunk.channels
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("projection", torch.eye(features, self.embedding_size - 1))

    def forward(self, views: Tensor) -> Tensor:
        """The (N,) estimated Dice of (N, 4, H, W) bytes from `working_views`, with gradients."""
        return expected_dice(belief(self.nucleus_logits(views)), views[:, 3] / 255)

    def nucleus_logits(self, views: Tensor) -> Tensor:
        """The (N, H, W) log odds that each pixel is nucleus."""
        return self._logits(
            self.trunk(_normalised(views).contiguous(memory_format=torch.channels_last))
        )

    def embed(self, patches: Patches, patch_px: int) -> NDArray[np.float32]:
        """Describe each candidate on each patch, on the tuned path. Threads may share a scorer.

        Returns:
            (N, K, `embedding_size`). Column 0 is the estimated Dice. The rest are measures of
            the mask and principal components of the trunk's features, each of zero mean and unit
            variance on the pretraining data.
        """
        views = working_views(patches, patch_px)
        described = self._describe(views.flatten(0, 1))
        rest = ((described[:, 1:] - self.centre) @ self.projection).clamp(-_OUTLIER, _OUTLIER)
        embedded = torch.cat([described[:, :1], rest], dim=1).float()
        return embedded.reshape(*views.shape[:2], self.embedding_size).cpu().numpy()

    def standardise(self, batches: Iterable[Tensor]) -> None:
        """Fit the embedding's scale and components to (N, 4, H, W) views, after training."""
        features = torch.cat([self._describe(views)[:, 1:].cpu() for views in batches]).double()
        spread = features.std(0).clamp(min=1e-3)
        variances, axes = torch.linalg.eigh((features / spread)[:, MEASURES:].T.cov())
        whitened = (axes / variances.clamp(min=1e-3).sqrt()).flip(1)
        projection = torch.block_diag(torch.eye(MEASURES), whitened) / spread[:, None]
        # A very narrow trunk has fewer components than the embedding has room for.
        spare = self.projection.shape[1] - projection.shape[1]
        self.centre.copy_(features.mean(0))
        self.projection.copy_(functional.pad(projection, (0, spare)))

    def _logits(self, maps: Tensor) -> Tensor:
        """Each position of the trunk's output speaks for the 4×4 pixels under it."""
        cells = self.pixels(maps.movedim(1, -1).float()).float()
        return cells.unflatten(3, (STRIDE, STRIDE)).transpose(2, 3).flatten(3).flatten(1, 2)

    @torch.no_grad()
    def _describe(self, views: Tensor) -> Tensor:
        """Each view's Dice, measures and pooled features."""
        device = self.centre.device
        if not len(views):
            return self.centre.new_empty(0, 1 + len(self.centre))
        dtype = fast_dtype(device)
        trunk = folded(self.trunk, dtype)

        def describe(batch: Tensor) -> Tensor:
            image, mask = _normalised(batch), batch[:, 3] / 255
            maps = trunk(image.contiguous(memory_format=torch.channels_last).to(dtype)).float()
            logits = self._logits(maps)
            nuclei = belief(logits)
            parts = [
                expected_dice(nuclei, mask)[:, None],
                measures(image[:, :3], mask, logits),
                _pooled(maps, torch.stack([mask, nuclei * (1 - mask)], dim=1)),
            ]
            return torch.cat(parts, dim=1)

        pixels = views.shape[-1] ** 2
        on_cpu, on_gpu = _CPU_BATCH_PIXELS // pixels, _GPU_BATCH_PIXELS // pixels
        with torch.autocast(device.type, enabled=False):
            return in_batches(describe, views, device, on_cpu, on_gpu)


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

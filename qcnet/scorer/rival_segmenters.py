"""Small segmenters of the families that labs use, on whose mistakes the verdicts are calibrated.

Each is trained apart from the scorer and from the others, so that they share few mistakes.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from skimage.segmentation import expand_labels, watershed
from torch import Tensor, nn
from torch.nn import functional

from qcnet.imaging.noise import Field
from qcnet.imaging.resize import resize
from qcnet.scorer.network import OFFSET_UNIT_PX
from qcnet.scorer.pretrain_data import Batch
from qcnet.scorer.pretrain_module import offset_loss, pixel_loss

type Labels = NDArray[np.int32]

_RAYS = np.exp(2j * np.pi * np.arange(16) / 16)
_LONGEST_RAY_PX = 24
_MIN_AREA_PX = 30


class Rival(NamedTuple):
    """A family of segmenters.

    Attributes:
        loss: Of a U-Net's outputs, of which the first is always a logit.
        decode: From those, as (outputs, H, W) at 0.25 µm/px, to labels.
        restaining: The share of its crops that are restained. With few it travels badly.
    """

    outputs: int
    loss: Callable[[Tensor, Batch], Tensor]
    decode: Callable[[Field], Labels]
    restaining: float

    def objective(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.loss(network(batch.views[:, :3]).float().contiguous(), batch)}

    @torch.inference_mode()
    def segment(self, network: nn.Module, rgb: NDArray[np.uint8]) -> Labels:
        """The nuclei in an image at 0.25 µm/px, whose sides are even."""
        height, width = rgb.shape[:2]
        half = resize(rgb, (width // 2, height // 2))
        half = np.pad(half, [(0, -side % 8) for side in half.shape[:2]] + [(0, 0)], "symmetric")
        output = network(torch.from_numpy(half).permute(2, 0, 1)[None]).contiguous()
        output = functional.interpolate(output, scale_factor=2, mode="bilinear")
        labels = self.decode(output[0, :, :height, :width].numpy())
        return labels * (np.bincount(labels.ravel()) >= _MIN_AREA_PX)[labels]


def _mask_loss(output: Tensor, batch: Batch) -> Tensor:
    return pixel_loss(output[:, 0], batch.maps[:, 0], batch)


def _components(output: Field) -> Labels:
    return np.asarray(cv2.connectedComponents((output[0] > 0).view(np.uint8), None, 4)[1], np.int32)


def _core_loss(output: Tensor, batch: Batch) -> Tensor:
    labels = batch.labels[:, None].float()
    low, high = (sign * functional.max_pool2d(sign * labels, 3, 1, 1)[:, 0] for sign in (-1, 1))
    core = (low == high) & (low > 0)
    return _mask_loss(output, batch) + pixel_loss(output[:, 1], core.float(), batch)


def _grown_cores(output: Field) -> Labels:
    return expand_labels(_components(output[1:]), 5) * (output[0] > -0.2)


def _centre_loss(output: Tensor, batch: Batch) -> Tensor:
    return _mask_loss(output, batch) + offset_loss(output[:, 1:], batch)


def _flooded_centres(output: Field) -> Labels:
    """As HoVer-Net: a nucleus is where the offsets converge, and its border where they part."""
    slope = 2 * OFFSET_UNIT_PX * (np.gradient(output[1], axis=1) + np.gradient(output[2], axis=0))
    slope, mask = cv2.GaussianBlur(slope, (0, 0), 1.5), output[0] > 0
    seeds = cv2.morphologyEx(
        (mask & (slope < -0.6)).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))
    )
    return watershed(slope, _components(np.asarray(seeds[None], np.float32)), mask=mask)


def _star_loss(output: Tensor, batch: Batch) -> Tensor:
    """As StarDist: the length of each ray from a pixel to its nucleus's outline."""
    image, row, column = (batch.maps[:, 1] * (batch.labels > 0) > 0.4).nonzero()[::3].T
    ways = _RAYS[:, None] * np.arange(1, _LONGEST_RAY_PX)
    down, across = (
        row.new_tensor(part.round()) + _LONGEST_RAY_PX for part in (ways.imag, ways.real)
    )
    padded = functional.pad(batch.labels, [_LONGEST_RAY_PX] * 4)
    met = padded[image[:, None, None], row[:, None, None] + down, column[:, None, None] + across]
    lengths = (met == batch.labels[image, row, column, None, None]).sum(2) + 0.5
    errors = (output[image, 1:, row, column] - lengths / OFFSET_UNIT_PX).abs()
    rays = errors.sum() / max(errors.numel(), 1)
    return pixel_loss(output[:, 0], batch.maps[:, 1], batch) + 0.3 * rays


def _stars(output: Field) -> Labels:
    """Polygons from the surest pixels first, less those that overlap an earlier one."""
    reach = 2 * _LONGEST_RAY_PX
    side = 2 * reach + 1
    labels = np.pad(np.zeros(output.shape[1:], np.int32), reach)
    peaks = (output[0] > -0.2) & (output[0] >= cv2.dilate(output[0], np.ones((5, 5))))
    places = np.argwhere(peaks)[np.argsort(-output[0][peaks])]
    for number, (row, column) in enumerate(places, 1):
        corners = _RAYS * (2 * OFFSET_UNIT_PX * output[1:, row, column] - 0.5)
        polygon = (np.column_stack([corners.real, corners.imag]) + reach).round().astype(np.int32)
        star = cv2.fillPoly(np.zeros((side, side), np.uint8), [polygon], 1) > 0
        window = labels[row : row + side, column : column + side]
        if np.count_nonzero(window[star]) < 0.35 * star.sum():
            window[star & (window == 0)] = number
    return labels[reach:-reach, reach:-reach]


RIVALS = {
    "mask": Rival(1, _mask_loss, _components, 0.3),
    "core": Rival(2, _core_loss, _grown_cores, 0.85),
    "centre": Rival(3, _centre_loss, _flooded_centres, 0.7),
    "star": Rival(1 + len(_RAYS), _star_loss, _stars, 0.85),
}

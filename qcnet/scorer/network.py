"""The scorer's network. It looks at the tissue once, with no mask, and forms a `Belief`."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from qcnet.learn.devices import fast_dtype
from qcnet.scorer.artefact_head import ArtefactHead
from qcnet.scorer.belief import CELL_PX, NOVELTY_UNIT, OFFSET_STEP_PX, Belief

OFFSET_UNIT_PX = 4
"""The network gives the way to a nucleus's centre in these."""

_CHANNELS = 256, 384, 768  # at a width of 1
_NEGLIGIBLE, _UNLIKELY = 0.02, 0.1  # zeros below these chances let the maps compress


class Features(NamedTuple):
    """The encoder's maps, at a half, a quarter and an eighth of the image's side."""

    fine: Tensor
    middle: Tensor
    deep: Tensor


class UNet(nn.Module):
    """A U-Net that does no work at full resolution. An image's sides must be multiples of 8."""

    def __init__(self, width: float, outputs: int):
        super().__init__()
        self.channels = fine, middle, deep = [max(2, round(width * each)) for each in _CHANNELS]
        self.fine = nn.Sequential(_Conv(3, fine, 4, 2), _Conv(fine, fine))
        self.middle = nn.Sequential(_Conv(fine, middle, 2, 2), _Conv(middle, middle))
        self.deep = nn.Sequential(_Conv(middle, deep, 2, 2), _Conv(deep, deep), _Conv(deep, deep))
        self.from_deep, self.middle_up = nn.Conv2d(deep, middle, 1), _Conv(middle, middle)
        self.from_middle, self.fine_up = nn.Conv2d(middle, fine, 1), _Conv(fine, fine)
        self.out = nn.Conv2d(fine, 4 * outputs, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def encode(self, rgb: Tensor) -> Features:
        """From bytes (N, 3, H, W)."""
        pixels = rgb.to(self.out.weight.dtype, memory_format=torch.channels_last)
        fine = self.fine((pixels - 170).mul_(1 / 64))
        middle = self.middle(fine)
        return Features(fine, middle, self.deep(middle))

    def decode(self, features: Features) -> Tensor:
        """To (N, outputs, H, W)."""
        middle = self.middle_up(_doubled(self.from_deep(features.deep)).add_(features.middle))
        fine = self.fine_up(_doubled(self.from_middle(middle)).add_(features.fine))
        return functional.pixel_shuffle(self.out(fine), 2)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.decode(self.encode(rgb))


class BeliefNetwork(nn.Module):
    """A U-Net that finds nuclei, and a head on its encoder that finds artefacts.

    Args:
        width: Scales the channels.
    """

    def __init__(self, width: float = 0.125):
        super().__init__()
        self.width = width
        self.nuclei = UNet(width, 4)
        self.artefacts = ArtefactHead(self.nuclei.channels[0], self.nuclei.channels[2])

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """From bytes (N, H, W, 3) to bytes: a belief's maps, and its cells' fields side by side."""
        height, width = rgb.shape[1:3]
        if height % CELL_PX or width % CELL_PX:
            rgb = rgb[:, _mirrored(height, rgb.device)][:, :, _mirrored(width, rgb.device)]
        rgb = rgb.permute(0, 3, 1, 2)
        features = self.nuclei.encode(rgb)
        described = self.artefacts.describe(rgb, features.fine, features.deep)
        chances = self.artefacts(described).softmax(-1)[..., :-1]
        novelty = self.artefacts.novelty(described)[..., None] * NOVELTY_UNIT
        cells = torch.cat([chances * 255, novelty], -1).round_().clamp_(0, 255).to(torch.uint8)
        return belief_maps(self.nuclei.decode(features))[:, :height, :width], cells


class FrozenNetwork:
    """A network as prediction runs it. It never changes, so threads may share it."""

    def __init__(self, network: BeliefNetwork, device: torch.device | str = "cpu"):
        self.device = torch.device(device)
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        for layer in list(self.network.modules()):
            if isinstance(layer, _Conv):
                layer[0], layer[1] = fuse_conv_bn_eval(layer[0], layer[1]), nn.Identity()  # type: ignore[type-var, arg-type]
        self.network.to(self.device)
        self.network.nuclei.to(fast_dtype(self.device), memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def run(self, rgb: Tensor) -> Tensor:
        """From bytes (N, H, W, 3) on the device to a row of bytes for each, for `beliefs`."""
        return torch.cat([part.flatten(1) for part in self.network(rgb)], 1)

    def __call__(self, rgb: NDArray[np.uint8]) -> list[Belief]:
        """The belief about each image of (N, H, W, 3) at 0.5 µm/px."""
        rows = self.run(torch.tensor(np.ascontiguousarray(rgb), device=self.device))
        return beliefs(rows.cpu().numpy(), *rgb.shape[1:3])


def beliefs(rows: NDArray[np.uint8], height: int, width: int) -> list[Belief]:
    """What `FrozenNetwork.run` gave for images of this size."""
    maps = rows[:, : height * width * 4].reshape(len(rows), height, width, 4)
    cells = rows[:, height * width * 4 :]
    cells = cells.reshape(len(rows), -(-height // CELL_PX), -(-width // CELL_PX), -1)
    return [
        Belief(own, fields[..., :-2], fields[..., -2], fields[..., -1])
        for own, fields in zip(maps, cells, strict=True)
    ]


def belief_maps(output: Tensor) -> Tensor:
    """From the U-Net's (N, 4, H, W) to `Belief.maps`, (N, H, W, 4)."""
    chance, depth, *offsets = output.float().contiguous().unbind(1)
    chance = chance.sigmoid()
    likely = (chance > _UNLIKELY).float()
    planes = [functional.threshold(chance, _NEGLIGIBLE, 0) * 255, depth.sigmoid() * likely * 255]
    planes += [
        (way * likely * (OFFSET_UNIT_PX / OFFSET_STEP_PX)).clamp_(-127, 127) for way in offsets
    ]
    return torch.stack([plane.round_().short().byte() for plane in planes], -1)


class _Conv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2)


def _mirrored(side: int, device: torch.device) -> Tensor:
    """The positions along a side, and back from its end until they fill whole cells."""
    return torch.from_numpy(np.pad(np.arange(side), (0, -side % CELL_PX), "symmetric")).to(device)

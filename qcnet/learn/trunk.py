"""The four-channel network of Wen et al. (2018), Table 1."""

import torch
from torch import Tensor, nn

from qcnet.core.errors import require

CROP_SIDE = 100
STRIDE = 4
"""Input pixels to one position of the trunk's output."""

MAX_WIDTH = 4
LEAKY_SLOPE = 0.01  # the paper is silent; this is the value in its authors' related code


# Channels and kernel side of each convolution; None is a 2×2 average pool.
_TABLE_1 = (
    (100, 5), (120, 5), None,
    (240, 3), (320, 3), None,
    (640, 3), (1024, 3), (640, 1), (100, 1),
    (320, 1), (320, 1), (320, 1), (320, 1),
)  # fmt: skip


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that a CPU trains channels first, if the channels are few and stored last.

    Otherwise the threads' sums share a cache line, unless they fill whole lines of 16 floats, and
    contending for it takes three times as long as copying the maps there and back.
    """

    def forward(self, input: Tensor) -> Tensor:
        contended = self.num_features < 32 and self.num_features % 16
        if contended and self.training and input.is_cpu and not input.is_contiguous():
            return super().forward(input.contiguous()).contiguous(memory_format=torch.channels_last)
        return super().forward(input)


class Trunk(nn.Sequential):
    """Table 1 up to the global average: (N, 4, H, W) to (N, channels, H/4, W/4).

    Args:
        width: Scales the channels of every convolution; 1.0 is the paper's network.
    """

    def __init__(self, width: float = 1.0):
        require(width <= MAX_WIDTH, f"width must be at most {MAX_WIDTH}, not {width}.")
        layers: list[nn.Module] = []
        channels = 4
        for row in _TABLE_1:
            if row is None:
                layers.append(nn.AvgPool2d(2))
                continue
            wider, kernel = max(1, round(row[0] * width)), row[1]
            layers += [
                nn.Conv2d(channels, wider, kernel, padding=kernel // 2, bias=False),
                BatchNorm(wider),
                nn.LeakyReLU(LEAKY_SLOPE, inplace=True),
            ]
            channels = wider
        super().__init__(*layers)
        self.channels = channels
        self.to(memory_format=torch.channels_last)


def dense_head(channels: int, outputs: int) -> nn.Sequential:
    """Table 1 after the global average: (N, channels) to (N, outputs) logits."""
    layers: list[nn.Module] = []
    for units in (100, 80):
        layers += [
            nn.Linear(channels, units, bias=False),
            nn.BatchNorm1d(units),
            nn.LeakyReLU(LEAKY_SLOPE),
        ]
        channels = units
    return nn.Sequential(*layers, nn.Linear(channels, outputs))

"""The trunk as prediction runs it: the same function, in fewer passes over memory."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from qcnet.learn.trunk import LEAKY_SLOPE, Trunk

# Tensor cores take channels in eights. A CPU multiplies bfloat16 in pairs, and pays for any more.
_CHANNEL_MULTIPLE = {"cpu": 2, "cuda": 8}


class FoldedConv(nn.Module):
    """A frozen convolution, with its batch norm and its activation."""

    weight: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d):
        super().__init__()
        assert norm.running_mean is not None and norm.running_var is not None
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self.register_buffer("weight", weight.detach())
        self.register_buffer("bias", bias.detach())
        self.kernel = conv.kernel_size[0]
        self.stride, self.padding = 1, self.kernel // 2

    def forward(self, maps: Tensor) -> Tensor:
        convolved = functional.conv2d(maps, self.weight, self.bias, self.stride, self.padding)
        return functional.leaky_relu_(convolved, LEAKY_SLOPE)


class Halving(nn.Module):
    """A 2×2 average pool, which a CPU does three times as fast when it is put as a convolution."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and maps.dtype in (torch.float32, torch.bfloat16):
            quarters = maps.new_full((maps.shape[1], 1, 2, 2), 0.25)
            return functional.conv2d(maps, quarters, stride=2, groups=len(quarters))
        return functional.avg_pool2d(maps, 2)


@torch.no_grad()
def folded(trunk: Trunk, dtype: torch.dtype) -> nn.Sequential:
    """A frozen copy of a trunk, with zeros between its convolutions to suit the hardware."""
    layers: list[nn.Module] = []
    for layer, following in itertools.pairwise(trunk):
        if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            layers.append(FoldedConv(layer, following))
        elif isinstance(layer, nn.AvgPool2d):
            layers.append(Halving())
    convolutions = [layer for layer in layers if isinstance(layer, FoldedConv)]
    multiple = _CHANNEL_MULTIPLE.get(convolutions[0].weight.device.type, 1)
    for first, second in itertools.pairwise(convolutions):
        # Channels that the first leaves at zero and the second ignores.
        extra = -len(first.weight) % multiple
        first.weight = functional.pad(first.weight, (0, 0, 0, 0, 0, 0, 0, extra))
        first.bias = functional.pad(first.bias, (0, extra))
        second.weight = functional.pad(second.weight, (0, 0, 0, 0, 0, extra))
    return nn.Sequential(*layers).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

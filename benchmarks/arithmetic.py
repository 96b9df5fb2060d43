"""The floor that arithmetic sets."""

import time

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def operations(function, *inputs) -> int:
    """The floating-point operations in a call's matrix products and convolutions."""
    with FlopCounterMode(display=False) as counter:
        function(*inputs)
    return counter.get_total_flops()


@torch.no_grad()
def best_rate(dtype: torch.dtype) -> float:
    """The operations a second of a matrix product or a wide convolution, on torch's CPU threads."""

    def rate(function, *inputs) -> float:
        seconds = []
        for _ in range(20):
            start = time.perf_counter()
            function(*inputs)
            seconds.append(time.perf_counter() - start)
        return operations(function, *inputs) / min(seconds)

    square = torch.rand(1024, 1024, dtype=dtype)
    maps = torch.rand(1, 64, 64, 128, dtype=dtype).movedim(-1, 1)
    return max(rate(torch.mm, square, square), rate(nn.Conv2d(128, 128, 3, dtype=dtype), maps))

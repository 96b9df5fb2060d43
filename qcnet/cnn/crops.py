"""The trunk's features for a patch's 25 crops, with the crops sharing their work exactly.

Along one axis, a position's value at any layer depends only on where it lies and on which crop
border, if any, is in its receptive field. So each layer is computed once for each distinct
*state*: the windows it needs are packed into one line per axis, gathered from the layer below with
zeros at the borders, and convolved unpadded. One ordinary pass over the patch would be faster but
is another function, since it never sees the crops' padding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qcnet.core.records import PATCH_SIDE
from qcnet.learn.folding import FoldedConv, Halving, folded
from qcnet.learn.trunk import CROP_SIDE, Trunk

CROP_OFFSETS = (0, 40, 80, 116, 156)
"""Our choice. As multiples of 4, they put every crop's pooling on the same grid."""

_ZERO = -1
# Packed windows leave wasted positions where runs meet. Laying each window out apart wastes none
# but copies the input nine times, which pays only when this many channels are computed from it.
_CHANNELS_WORTH_COPYING = 512
_BAND_VALUES = 12 << 20  # few enough that the allocator reuses their memory


@dataclass(frozen=True)
class _Layout:
    """One layer's input line, and where each crop's positions land in its output."""

    line: list[int]
    stride: int
    length: int
    crops: list[list[int]]


def _lay_out(
    crops: list[list[int]], kernel: int, stride: int, padding: int, apart: bool
) -> _Layout:
    """Pack the distinct windows of all crops, each crop given as positions in the layer below."""
    line: list[int] = []
    landed: dict[tuple[int, ...], int] = {}
    step = kernel if apart else 1
    windows = []
    for crop in crops:
        padded = [_ZERO] * padding + crop + [_ZERO] * padding
        starts = range(0, len(padded) - kernel + 1, stride)
        windows.append([tuple(padded[start : start + kernel]) for start in starts])
    remaining = dict.fromkeys(window for crop_windows in windows for window in crop_windows)
    while remaining:  # greedily, the window that overlaps the line's end the most
        overlap, window = 0, next(iter(remaining))
        for shared in range(0 if apart else kernel - 1, 0, -1):
            tail = tuple(line[-shared:])
            if fitting := next((each for each in remaining if each[:shared] == tail), None):
                overlap, window = shared, fitting
                break
        del remaining[window]
        line += window[overlap:]
        landed[window] = (len(line) - kernel) // step
    outputs = [[landed[window] for window in crop_windows] for crop_windows in windows]
    return _Layout(line, step, (len(line) - kernel) // step + 1, outputs)


class _Gather(nn.Module):
    """Rearrange rows and columns, filling `_ZERO` places with zeros."""

    sources: Tensor
    zeros: Tensor

    def __init__(self, rows: list[int], columns: list[int], length: int):
        super().__init__()
        down, across = torch.tensor(rows)[:, None], torch.tensor(columns)
        blank = (down == _ZERO) | (across == _ZERO)
        self.size = blank.shape
        self.register_buffer("sources", (down * length + across).masked_fill(blank, 0).flatten())
        self.register_buffer("zeros", blank.flatten().nonzero()[:, 0])

    def forward(self, maps: Tensor) -> Tensor:
        count, channels = maps.shape[:2]
        # Channels last, so each position is one contiguous row to copy.
        rows = maps.permute(0, 2, 3, 1).reshape(count, -1, channels)
        gathered = rows.new_empty(count, len(self.sources), channels)
        for source, target in zip(rows, gathered, strict=True):
            torch.index_select(source, 0, self.sources, out=target)
        gathered.index_fill_(1, self.zeros, 0)
        return gathered.view(count, *self.size, channels).permute(0, 3, 1, 2)


class _InBands(nn.Module):
    """A layer on its packed input, which is gathered a band of rows at a time if it is large."""

    def __init__(self, layer: nn.Module, layout: _Layout, length: int, channels: int):
        super().__init__()
        line, stride = layout.line, layout.stride
        overlap = len(line) - layout.length * stride
        bands = -(-(len(line) ** 2 * channels) // _BAND_VALUES)
        step = -(-layout.length // bands) * stride
        self.layer = layer
        self.bands = nn.ModuleList(
            _Gather(line[start : start + step + overlap], line, length)
            for start in range(0, len(line) - overlap, step)
        )

    def forward(self, maps: Tensor) -> Tensor:
        outputs = [self.layer(band(maps)) for band in self.bands]
        return torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0]


class SharedCrops(nn.Module):
    """A frozen trunk that takes (N, 4, 256, 256) to each crop's average, (N, 25, channels)."""

    averaging: Tensor

    def __init__(self, trunk: Trunk, dtype: torch.dtype):
        super().__init__()
        self.dtype = dtype
        crops = [list(range(offset, offset + CROP_SIDE)) for offset in CROP_OFFSETS]
        length, channels = PATCH_SIDE, 4
        layers: list[nn.Module] = []
        for layer in folded(trunk, dtype):
            layout = None
            if isinstance(layer, Halving):
                layout = _lay_out(crops, kernel=2, stride=2, padding=0, apart=True)
            elif isinstance(layer, FoldedConv) and layer.kernel > 1:
                apart = len(layer.weight) >= _CHANNELS_WORTH_COPYING
                layout = _lay_out(crops, layer.kernel, layer.stride, layer.padding, apart)
                layer.padding, layer.stride = 0, layout.stride
            if isinstance(layer, FoldedConv):
                channels = layer.weight.shape[1]
            if layout:
                layer = _InBands(layer, layout, length, channels)
                crops, length = layout.crops, layout.length
            layers.append(layer)
        self.layers = nn.Sequential(*layers)
        averaging = torch.zeros(len(crops), length).scatter_(1, torch.tensor(crops), 1)
        self.register_buffer("averaging", averaging / averaging.sum(1, keepdim=True))
        self.to(next(trunk.parameters()).device)

    def forward(self, patches: Tensor) -> Tensor:
        maps = self.layers(patches.to(self.dtype, memory_format=torch.channels_last))
        maps = maps.permute(0, 2, 3, 1).float()
        count, length, _, channels = maps.shape
        rows = self.averaging @ maps.reshape(count, length, -1)
        return (self.averaging @ rows.view(count, -1, length, channels)).flatten(1, 2)

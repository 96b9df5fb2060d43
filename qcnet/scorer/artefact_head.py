"""The part of the scorer's network that tells artefacts, glass and sound tissue apart."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.imaging.artefacts import CAUSES
from qcnet.scorer.belief import CELL_PX

GLASS, SOUND = len(CAUSES), len(CAUSES) + 1
"""The classes that follow the causes."""

_MEASURES = 23
_HIDDEN = 96


class ArtefactHead(nn.Module):
    """Classifies each cell, from the encoder's features and from fixed measures.

    The encoder has learnt to ignore stain and focus, so the measures are of those.
    """

    mean: Tensor
    scale: Tensor
    whitening: Tensor

    def __init__(self, fine: int, deep: int):
        super().__init__()
        count = 2 * (fine + _MEASURES) + 2 * _MEASURES + deep
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("scale", torch.ones(count))
        self.register_buffer("whitening", torch.zeros(count, count // 4))
        self.layers = nn.Sequential(
            nn.Linear(count, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(),
            nn.Linear(_HIDDEN, SOUND + 1),
        )  # fmt: skip

    def describe(self, rgb: Tensor, fine: Tensor, deep: Tensor) -> Tensor:
        """(N, rows, columns, features): of each cell, and of it with its eight neighbours."""
        measures = _measures(rgb)
        own = torch.cat([measures, functional.avg_pool2d(fine, CELL_PX // 2).float()], 1)
        around = functional.avg_pool2d(own, 3, 1, 1, count_include_pad=False)
        extremes = functional.max_pool2d(torch.cat([measures, -measures], 1), 3, 1, 1)
        deep = functional.avg_pool2d(deep, CELL_PX // 8).float()
        return torch.cat([own, around, extremes, deep], 1).permute(0, 2, 3, 1)

    def forward(self, described: Tensor) -> Tensor:
        """The logits of the causes, `GLASS` and `SOUND`."""
        return self.layers((described - self.mean) * self.scale)

    def novelty(self, described: Tensor) -> Tensor:
        """The Mahalanobis distance from sound training tissue, of which 1% is further than 1."""
        return (((described - self.mean) * self.scale) @ self.whitening).norm(dim=-1)

    @torch.no_grad()
    def standardise(self, sound: Tensor) -> None:
        """Take the scale of the features, and of novelty, from (cells, features)."""
        self.mean.copy_(sound.mean(0))
        self.scale.copy_(1 / (sound.std(0, correction=0) + 0.02))
        scaled = (sound - self.mean) * self.scale
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
        kept = self.whitening.shape[1]
        self.whitening.copy_((axes * (variances + 0.05).rsqrt())[:, -kept:])
        self.whitening /= self.novelty(sound).quantile(0.99).clamp(min=1e-3)


def _measures(rgb: Tensor) -> Tensor:
    """Each cell's colour, its contrast at four scales, and its straight lines."""
    green = rgb[:, 1:2].float().contiguous()
    half = functional.avg_pool2d(green, 2)
    colour = functional.avg_pool2d(rgb[..., ::2, ::2].float(), 2).contiguous()
    density = -((colour + 4) / 259).log()
    hue = density[:, ::2] - density[:, 1:2]
    pool = functional.avg_pool2d
    mean, mean_hue = pool(density, 4), pool(hue, 4)
    parts = [mean, mean_hue / (mean[:, 1:2] + 0.1), pool(hue.abs(), 4)]
    parts += [functional.max_pool2d(sign * density[:, 1:2], 4) for sign in (1, -1)]
    contrasts, lines = [], []
    for level in green, half, colour[:, 1:2], pool(colour[:, 1:2], 2):
        side = CELL_PX * level.shape[-1] // green.shape[-1]
        for axis in 2, 3:
            # Between pairs of pixels within a cell, so that the measure needs no padding.
            first, second = level.unflatten(axis, (-1, 2)).unbind(axis + 1)
            step, cell = first - second, [side // 2, side][:: 1 if axis == 2 else -1]
            contrasts.append((pool(step.abs(), cell) + 0.2).log())
    for axis in 2, 3:
        along, across = ([1, 8], [8, 1]) if axis == 2 else ([8, 1], [1, 8])
        profile = pool(half, along)
        step = profile.diff(dim=axis, prepend=profile.narrow(axis, 0, 1)).abs()
        lines.append((functional.max_pool2d(step, across) + 0.5).log())
    focus = [sum(contrasts[at : at + 2]) - sum(contrasts[4:6]) for at in (0, 2)]
    flat = [functional.max_pool2d(sign * colour[:, 1:2], 4) for sign in (1, -1)]
    clipped = [(flat[0] - 251).clamp(min=0), (flat[1] + 4).clamp(min=0)]
    return torch.cat([*parts, *contrasts, *lines, *focus, *clipped], 1)  # type: ignore[list-item]

"""The part of the scorer's network that tells artefacts, glass and sound tissue apart."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcnet.imaging.artefacts import CAUSES
from qcnet.scorer.belief import CELL_PX

GLASS, SOUND = len(CAUSES), len(CAUSES) + 1
"""The classes that follow the causes."""

_MEASURES = 24
_HIDDEN = 64
_COMPONENTS = 64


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
        self.register_buffer("whitening", torch.zeros(count, _COMPONENTS))
        self.layers = nn.Sequential(
            nn.Linear(count, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(),
            nn.Linear(_HIDDEN, SOUND + 1),
        )  # fmt: skip

    def describe(self, rgb: Tensor, fine: Tensor, deep: Tensor) -> Tensor:
        """(N, rows, columns, features): of each cell, and of it with its eight neighbours."""
        measures = _measures(rgb)
        fine = functional.avg_pool2d(fine[..., 1::2, 1::2], CELL_PX // 4).float()
        own = torch.cat([measures, fine], 1).contiguous(memory_format=torch.channels_last)
        measures = own[:, :_MEASURES]
        around = functional.avg_pool2d(own, 3, 1, 1, count_include_pad=False)
        extremes = functional.max_pool2d(torch.cat([measures, -measures], 1), 3, 1, 1)
        deep = functional.avg_pool2d(deep, CELL_PX // 8).float()
        return torch.cat([own, around, extremes, deep], 1).permute(0, 2, 3, 1)

    def forward(self, described: Tensor) -> Tensor:
        """The logits of the causes, `GLASS` and `SOUND`."""
        return self.layers((described - self.mean) * self.scale)

    def novelty(self, described: Tensor) -> Tensor:
        """The Mahalanobis distance from sound training tissue, which is below 1 for nearly all.

        It is taken where that tissue varies least, since elsewhere any image looks ordinary.
        """
        return (((described - self.mean) * self.scale) @ self.whitening).norm(dim=-1)

    @torch.no_grad()
    def standardise(self, sound: Tensor) -> None:
        """Take the scale of the features, and of novelty, from (cells, features)."""
        self.mean.copy_(sound.mean(0))
        self.scale.copy_(1 / (sound.std(0, correction=0) + 0.02))
        scaled = (sound - self.mean) * self.scale
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.whitening.copy_((axes * (variances + 0.005).rsqrt())[:, :_COMPONENTS])
        self.whitening /= self.novelty(sound).quantile(0.975).clamp(min=1e-3)


def _measures(rgb: Tensor) -> Tensor:
    """Each cell's colour, its contrast at four scales, and its straight lines."""
    pool, peak = functional.avg_pool2d, functional.max_pool2d
    colour = rgb[..., ::4, ::4].float().contiguous()
    density = -((colour + 4) / 259).log()
    green, hue = density[:, 1:2], density[:, ::2] - density[:, 1:2]
    means = pool(torch.cat([density, hue.abs()], 1), 4)
    hues = (means[:, 0:3:2] - means[:, 1:2]) / (means[:, 1:2] + 0.1)
    extremes = peak(torch.cat([green, -green], 1), 4)
    white = pool((colour[:, 1:2] > 253).float(), 4)
    parts = [means, hues, extremes, white]
    # Down every fourth column, then along every fourth row.
    for lines, turned in (rgb[:, 1, :, ::4], False), (rgb[:, 1, ::4].mT, True):
        level = lines.float().contiguous()
        cells = len(level), level.shape[1] // CELL_PX, -1, level.shape[2] // 4, 4
        own = []
        for _ in range(4):
            first, second = level[:, ::2], level[:, 1::2]
            own.append((first - second).abs().reshape(cells).mean(2).mean(-1))
            level = (first + second) / 2
            if len(own) == 1:  # a straight line is a step that the whole width of a cell takes
                profile = level.reshape(cells).mean(-1)
                straight = profile.diff(dim=2).abs().amax(2)
        contrasts = (torch.stack([*own, straight], 1) + 0.2).log()
        contrasts = contrasts.mT if turned else contrasts
        parts += [contrasts, contrasts[:, :2] - contrasts[:, 2:3]]
    return torch.cat(parts, 1)

"""What can be measured of a mask, given the network's belief about where nuclei are.

Maps are float (N, H, W) at the scorer's working resolution. A mask holds each pixel's coverage,
from 0 to 1. Every measure is a share or a mean, so it means the same at any patch size.
"""

import torch
from torch import Tensor
from torch.nn import functional

MEASURES = 19

_SPECK_PX = 12.0  # 3 µm², the least that counts as a nucleus
_NOISE = 0.03
_DOUBT = 1.5  # in logits


def belief(logits: Tensor) -> Tensor:
    """The chance that each pixel is nucleus, less the faint haze that would add up over stroma."""
    return (logits.sigmoid() - _NOISE).clamp(min=0) / (1 - _NOISE)


def expected_dice(nuclei: Tensor, mask: Tensor) -> Tensor:
    """The (N,) Dice of masks against believed nuclei.

    An empty mask scores the chance that there is no nucleus to find.
    """
    bare = torch.exp(-_total((2 * nuclei - 1).clamp(min=0)) / _SPECK_PX)
    return torch.where(_total(mask) > 0, _dice(nuclei, mask), bare)


def measures(image: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """(N, MEASURES) figures by which a head can learn one laboratory's taste in outlines.

    Args:
        image: (N, 3, H, W), with local contrast normalised.
    """
    nuclei = belief(logits)
    marked, believed = _total(mask) + _SPECK_PX, _total(nuclei) + _SPECK_PX
    pixels = mask.shape[1] * mask.shape[2]
    excess = (marked / believed).log()
    shared = _total(nuclei * mask)
    overlap = [
        shared / marked,
        shared / believed,
        _total(mask * (nuclei < 0.1)) / (marked + believed),
        _total((1 - mask) * (nuclei > 0.8)) / (marked + believed),
        (marked / pixels).sqrt(),
        (believed / pixels).sqrt(),
        excess,
        excess.abs(),
        _total(nuclei * (1 - nuclei)) / believed,
    ]
    # What the mask would gain if nuclei were outlined more freely, or more strictly.
    tastes = belief(logits + _DOUBT), belief(logits - _DOUBT), _grown(nuclei), -_grown(-nuclei)
    plain = _dice(nuclei, mask)
    gains = [_dice(taste, mask) - plain for taste in tastes]

    # Haematoxylin absorbs red and eosin does not.
    red, hue = image[:, 0], image[:, 0] - image[:, 1]
    inner, outer = mask + _grown(-mask), _grown(mask) - mask
    inside = _mean(red, mask)
    looks = [
        _total(inner) / marked,
        torch.asinh(100 * _euler_number(mask > 0.5) / marked),
        inside - _mean(red, 1 - mask),
        _mean(red, inner) - _mean(red, outer),
        _mean((red - inside[:, None, None]).abs(), mask),
        _mean(hue, mask),
    ]
    return torch.stack(overlap + gains + looks, dim=1)


def _total(maps: Tensor) -> Tensor:
    return maps.sum((1, 2))


def _mean(maps: Tensor, weights: Tensor) -> Tensor:
    return _total(maps * weights) / (_total(weights) + 1)


def _dice(first: Tensor, second: Tensor) -> Tensor:
    return 2 * _total(first * second) / (_total(first) + _total(second) + 1e-6)


def _grown(maps: Tensor) -> Tensor:
    """The greatest of each pixel and its four neighbours."""
    padded = functional.pad(maps, (1, 1, 1, 1), value=-1)
    across = torch.maximum(padded[:, 1:-1, :-2], padded[:, 1:-1, 2:])
    down = torch.maximum(padded[:, :-2, 1:-1], padded[:, 2:, 1:-1])
    return torch.maximum(maps, torch.maximum(across, down))


def _euler_number(mask: Tensor) -> Tensor:
    """Pieces less holes: pixels, less the sides they share, plus the corners that four share."""
    across, down = mask[:, :, 1:] & mask[:, :, :-1], mask[:, 1:] & mask[:, :-1]
    return _total(mask) - _total(across) - _total(down) + _total(across[:, 1:] & across[:, :-1])

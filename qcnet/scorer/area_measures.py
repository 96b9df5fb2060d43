"""What can be measured of a mask, given the network's belief about where nuclei are.

Maps are float (N, H, W) at the scorer's working resolution. A mask holds each pixel's coverage,
from 0 to 1. Every measure is a share or a mean, so it means the same at any patch size.
"""

from itertools import product

import torch
from torch import Tensor

MEASURES = 19

_SPECK_PX = 12.0  # 3 µm², the least that counts as a nucleus
_NOISE = 0.03
_DOUBT = 1.5  # in logits


def belief(logits: Tensor) -> Tensor:
    """The chance that each pixel is nucleus, less the faint haze that would add up over stroma."""
    return (logits.sigmoid() - _NOISE).clamp_(min=0).mul_(1 / (1 - _NOISE))


def expected_dice(nuclei: Tensor, mask: Tensor) -> Tensor:
    """The (N,) Dice of masks against believed nuclei.

    An empty mask scores the chance that there is no nucleus to find.
    """
    area, bare = _total(mask), torch.exp(-2 * _total((nuclei - 0.5).clamp_(min=0)) / _SPECK_PX)
    return torch.where(area > 0, _dice(nuclei, mask, area), bare)


def measures(image: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """(N, MEASURES) figures by which a head can learn one laboratory's taste in outlines.

    Args:
        image: (N, 3, H, W), with local contrast normalised.
    """
    nuclei = belief(logits)
    area, expected, shared = _total(mask), _total(nuclei), _dot(nuclei, mask)
    marked, believed, pixels = area + _SPECK_PX, expected + _SPECK_PX, mask[0].numel()
    excess = (marked / believed).log()
    # Compared in place, maps stay floats, which multiply far faster than booleans.
    unlikely, likely = nuclei.clone().lt_(0.1), nuclei.clone().gt_(0.8)
    overlap = [
        shared / marked,
        shared / believed,
        _dot(unlikely, mask) / (marked + believed),
        (_total(likely) - _dot(likely, mask)) / (marked + believed),
        (marked / pixels).sqrt(),
        (believed / pixels).sqrt(),
        excess,
        excess.abs(),
        (expected - _dot(nuclei, nuclei)) / believed,
    ]
    # What the mask would gain if nuclei were outlined more freely, or more strictly.
    tastes = belief(logits + _DOUBT), belief(logits - _DOUBT), *_grown_and_shrunk(nuclei)
    plain = _dice(nuclei, mask, area)
    gains = [_dice(taste, mask, area) - plain for taste in tastes]
    # Haematoxylin absorbs red and eosin does not.
    red, green = image[:, 0], image[:, 1]
    grown, shrunk = _grown_and_shrunk(mask)
    inner, outer = mask - shrunk, grown - mask
    rim, red_within = _total(inner), _dot(red, mask)
    inside = red_within / (area + 1)
    looks = [
        rim / marked,
        torch.asinh(100 * _euler_number(mask.clone().gt_(0.5)) / marked),
        inside - (_total(red) - red_within) / (pixels - area + 1),
        _dot(red, inner) / (rim + 1) - _dot(red, outer) / (_total(outer) + 1),
        _dot((red - inside[:, None, None]).abs_(), mask) / (area + 1),
        inside - _dot(green, mask) / (area + 1),
    ]
    return torch.stack(overlap + gains + looks, dim=1)


def _total(maps: Tensor) -> Tensor:
    return maps.sum((1, 2))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return _total(first * second)


def _dice(nuclei: Tensor, mask: Tensor, area: Tensor) -> Tensor:
    return 2 * _dot(nuclei, mask) / (_total(nuclei) + area + 1e-6)


def _grown_and_shrunk(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest and the least of each pixel and its four neighbours."""
    grown, shrunk = maps.clone(), maps.clone()
    for axis, start in product((1, 2), (0, 1)):
        length = maps.shape[axis] - 1
        beside = maps.narrow(axis, 1 - start, length)
        grown.narrow(axis, start, length).clamp_min_(beside)
        shrunk.narrow(axis, start, length).clamp_max_(beside)
    return grown, shrunk


def _euler_number(mask: Tensor) -> Tensor:
    """Pieces less holes: pixels, less the sides they share, plus the corners that four share."""
    across = mask[:, :, 1:] * mask[:, :, :-1]
    sides = _total(across) + _dot(mask[:, 1:], mask[:, :-1])
    return _total(mask) - sides + _dot(across[:, 1:], across[:, :-1])

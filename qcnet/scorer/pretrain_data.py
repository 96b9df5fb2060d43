"""The scorer's training data, made on the fly from tiles with reference nuclei."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from qcnet.core.geometry import REFERENCE_MPP
from qcnet.imaging.noise import Field, blurred, smooth_noise
from qcnet.imaging.stains import restain
from qcnet.imaging.synthetic import draw_tissue
from qcnet.imaging.variation import Image, Staining, recorded, refocused, restained
from qcnet.scorer.belief import BELIEF_MPP

TILE_PX = 512
_TYPICAL_AREA_PX = 110
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class Tile(NamedTuple):
    """Tissue at 0.25 µm/px and its reference nuclei, numbered from 1 with none skipped.

    Attributes:
        smooth: The image without the noise that halving and restaining would bring out.
        maps: For each pixel, from 0 to 255: is it in a nucleus, how deep, and is it in the tile.
        centres: (nuclei + 1, 2) x and y, by label, like `areas`.
    """

    rgb: Image
    labels: NDArray[np.uint16]
    smooth: Image
    maps: Image
    centres: NDArray[np.float64]
    areas: NDArray[np.intp]
    staining: Staining

    @classmethod
    def of(cls, rgb: Image, labels: NDArray[np.integer[Any]]) -> Self:
        inside = labels > 0
        rows, columns = np.nonzero(inside)
        owner = np.unique(labels[inside], return_inverse=True)[1] + 1
        numbered = np.zeros(labels.shape, np.uint16)
        numbered[inside] = owner
        areas = np.bincount(owner, minlength=1).clip(1)
        centres = np.column_stack([np.bincount(owner, at, 1) / areas for at in (columns, rows)])
        core = inside & (cv2.dilate(numbered, _CROSS) == cv2.erode(numbered, _CROSS))
        depth = np.minimum(cv2.distanceTransform(core.view(np.uint8), cv2.DIST_L2, 5), 999) + 0.5
        deepest = np.ones(len(areas), np.float32)
        np.maximum.at(deepest, owner, depth[inside])
        maps = 255 * np.dstack([inside, inside * depth / deepest[numbered], np.ones_like(depth)])
        smooth = cv2.cvtColor(cv2.GaussianBlur(rgb, (0, 0), 0.6), cv2.COLOR_RGB2YCrCb)
        smooth[..., 1:] = cv2.GaussianBlur(smooth, (0, 0), 1.2)[..., 1:]
        smooth = np.asarray(cv2.cvtColor(smooth, cv2.COLOR_YCrCb2RGB), np.uint8)
        staining = Staining.of(smooth, inside)
        return cls(rgb, numbered, smooth, maps.astype(np.uint8), centres, areas, staining)

    @property
    def nuclei(self) -> int:
        return len(self.areas) - 1


type Groups = Sequence[tuple[Sequence[Tile], float]]
"""Tiles, and the share of crops that they give."""


class Batch(NamedTuple):
    """Crops at 0.5 µm/px, and what to find in them.

    Attributes:
        views: Bytes (N, 4, H, W): RGB, and last the reference nuclei, which no network is shown.
        maps: (N, 3, H, W): the tile's, from 0 to 1.
        offsets: (N, 2, H, W): x and y in pixels from each pixel to its nucleus's centre.
        weights: (N, H, W): zero off nuclei, and more in small ones, which have fewer pixels.
        labels: (N, H, W).
    """

    views: Tensor
    maps: Tensor
    offsets: Tensor
    weights: Tensor
    labels: Tensor


def generated_tile(seed: Sequence[int]) -> Tile:
    """A tile of drawn tissue."""
    rng = np.random.default_rng(seed)
    return Tile.of(*draw_tissue((TILE_PX, TILE_PX), REFERENCE_MPP, rng, glass=False))


def crowded(tile: Tile, rng: np.random.Generator) -> Tile:
    """The tile with copies of its own nuclei pasted up against the others."""
    rgb, labels = tile.rgb.astype(np.float32), tile.labels.astype(np.int32)
    border = np.ones(labels.shape, bool)
    border[1:-1, 1:-1] = False
    whole = np.bincount(tile.labels[border], minlength=len(tile.areas)) == 0
    for _ in range(rng.integers(2, 7)):
        # A short move leaves neighbours parallel, as they are in an epithelium.
        shift = tuple(rng.integers(-60, 61, 2))
        moved = np.roll(tile.labels, shift, (0, 1))
        hidden = np.bincount(moved[labels > 0], minlength=len(whole)) / tile.areas
        wrapped = np.bincount(moved[border], minlength=len(whole)) > 0
        chosen = whole & ~wrapped & (hidden < 0.2) & ((hidden > 0) | (rng.random(len(whole)) < 0.3))
        chosen[0] = False
        pasted = chosen[moved] & (labels == 0)
        cover = blurred(cv2.dilate(pasted.view(np.uint8), _CROSS) & (labels == 0), 1)[..., None]
        rgb += cover * (np.roll(tile.rgb, shift, (0, 1)) - rgb)
        labels[pasted] = labels.max() + moved[pasted]
    return Tile.of(rgb.round().astype(np.uint8), labels)


class Crops(Dataset[Batch]):
    """Endless batches of varied crops. A crop depends on the seed and its index alone.

    Args:
        groups: Within each, tiles with more nuclei give more crops.
        restaining: The share of crops whose staining is replaced, and not only jittered.
    """

    def __init__(
        self,
        groups: Groups,
        side_px: int,
        seed: int,
        restaining: float = 0.85,
    ):
        self.groups = groups
        self._places = np.array(
            [(g, n) for g, own in enumerate(groups) for n in range(len(own[0]))]
        )
        weights = [np.sqrt([tile.nuclei + 1 for tile in tiles]) for tiles, _ in groups]
        shares = [own / own.sum() * share for own, (_, share) in zip(weights, groups, strict=True)]
        self._ends = np.cumsum(np.concatenate(shares))
        self.side_px, self.seed, self.restaining = side_px, seed, restaining

    def __getitem__(self, indices: range) -> Batch:
        columns = zip(*map(self._crop, indices), strict=True)
        return Batch(*(torch.from_numpy(np.stack(column)) for column in columns))

    def tile(self, rng: np.random.Generator) -> Tile:
        group, number = self._places[
            self._ends.searchsorted(rng.random() * self._ends[-1], "right")
        ]
        return self.groups[group][0][number]

    def _crop(self, index: int) -> tuple[NDArray[Any], ...]:
        rng, side = np.random.default_rng([self.seed, index]), self.side_px
        tile = self.tile(rng)
        frame = random_frame(tile, side, rng)
        maps = framed(tile.maps, frame, side)
        labels = framed(tile.labels, frame, side, cv2.INTER_NEAREST).astype(np.int32)
        rgb = framed(tile.smooth, frame, side, border=cv2.BORDER_REFLECT)
        if rng.random() < self.restaining:
            pallor = _pallor(labels, maps[..., 1], rng) if rng.random() < 0.4 else None
            rgb = restained(rgb, tile.staining, rng, pallor)
        else:
            rgb = restain(rgb, rng.lognormal(0, 0.2, 2), rng.normal(0, 0.05, 2))
        if rng.random() < 0.04:  # so that the network learns to doubt what it cannot see well
            rgb = np.asarray(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(1.2, 5)), np.uint8)
        rgb = recorded(refocused(rgb, rng), rng)

        linear, origin = frame[:, :2], frame[:, 2]
        centres = (np.linalg.inv(linear) @ (tile.centres - origin).T).astype(np.float32)
        offsets = centres.take(labels, 1) - np.indices((side, side), np.float32)[::-1]
        weights = np.sqrt(_TYPICAL_AREA_PX * abs(np.linalg.det(linear)) / tile.areas).clip(0.4, 2)
        weights[0] = 0
        maps = maps.transpose(2, 0, 1)
        views = np.concatenate([rgb.transpose(2, 0, 1), maps[:1]])
        return views, maps / np.float32(255), offsets, weights.astype(np.float32)[labels], labels


def random_frame(tile: Tile, side_px: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """The (2, 3) map from a crop to its tile: turned, mirrored, stretched and rescaled."""
    angle, step = rng.uniform(0, 2 * np.pi), BELIEF_MPP / REFERENCE_MPP * rng.lognormal(0, 0.22)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn * step * rng.lognormal(0, 0.1, 2) * (1, 1 - 2 * int(rng.integers(2)))
    size = np.array(tile.labels.shape[::-1])
    margin = np.minimum(0.48 * side_px * step, size / 2)
    centre = rng.uniform(margin, size - margin)
    if tile.nuclei and rng.random() < 0.5:  # nuclei teach more than stroma does
        centre = tile.centres[1 + rng.integers(tile.nuclei)]
        centre = (centre + rng.uniform(-0.3, 0.3, 2) * side_px * step).clip(margin, size - margin)
    return np.column_stack([linear, centre - linear @ np.full(2, side_px / 2)])


def framed(
    image: NDArray[Any],
    frame: NDArray[np.float64],
    side_px: int,
    method: int = cv2.INTER_LINEAR,
    border: int = cv2.BORDER_CONSTANT,
) -> NDArray[Any]:
    """The crop of a tile's image that a frame gives."""
    flags = method | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, frame, (side_px, side_px), flags=flags, borderMode=border)


def _pallor(labels: NDArray[np.int32], depth: Image, rng: np.random.Generator) -> Field:
    """Hollows out nuclei, each to its own degree, and leaves their membranes."""
    degree = rng.normal(rng.uniform(-0.15, 0.6), 0.2, labels.max() + 1).clip(-0.4, 0.75)
    clumps = (0.8 + 0.4 * smooth_noise(rng, (len(labels),) * 2, 2.5)).clip(0, 1.2)
    core = (depth * np.float32(2.2 / 255) - 0.4).clip(0, 1)
    return degree.astype(np.float32)[labels] * core * clumps

"""Held-out tiles as other labs might show them, and what the scorer and its rivals find there."""

from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np
from torch import nn

from qcnet.core.parallel import Workers, parallel_map, torch_threads_divided, worker_count
from qcnet.imaging.noise import smooth_noise
from qcnet.imaging.resize import resize
from qcnet.imaging.stains import MIX, optical_density
from qcnet.imaging.variation import Image, recorded, refocused, restained
from qcnet.nuclei.metrics import Matching, Tally
from qcnet.scorer.belief import Belief, instances
from qcnet.scorer.network import FrozenNetwork
from qcnet.scorer.pretrain_data import Tile
from qcnet.scorer.rival_segmenters import RIVALS, Labels

type Inputs = Sequence[Sequence[Tile]]

_VARIANTS = "clean", "restained", "rescaled", "blurred"
_COPIES = 2, 12  # of each tile: in the input with the most nuclei, and at most
_OBSCURED_SHARE = 0.3
_MOST_TILES = 150  # of an input


def own_pq(network: FrozenNetwork, inputs: Inputs) -> float:
    """The PQ of the scorer's own nuclei, over all the tiles together."""
    tiles = (tile for own in inputs for tile in own)
    found = ((instances(_belief(network, tile.rgb).maps, 2), tile.labels) for tile in tiles)
    return sum((Matching.of_labels(*pair).tally() for pair in found), Tally()).pq


def calibration_examples(
    network: FrozenNetwork,
    rivals: Mapping[str, nn.Module],
    inputs: Inputs,
    seed: int,
    workers: Workers = 0,
) -> list[tuple[Belief, Labels, list[Labels]]]:
    """For each copy: the belief, the reference nuclei, and each rival's at 0.25 µm/px.

    A lab's segmenters may know its tissue better than the scorer does, so the scorer alone is shown
    some copies obscured.
    """
    _, images, truths = zip(*copies(inputs, seed), strict=True)

    def segmented(rgb: Image) -> list[Labels]:
        return [RIVALS[name].segment(each, rgb) for name, each in rivals.items()]

    with torch_threads_divided(worker_count(workers)):
        found = list(parallel_map(segmented, images, "Running the rivals", workers, threads=True))
    rng = np.random.default_rng([seed, 1])
    seen = (_obscured(rgb, rng) if rng.random() < _OBSCURED_SHARE else rgb for rgb in images)
    return list(zip((_belief(network, rgb) for rgb in seen), truths, found, strict=True))


def copies(inputs: Inputs, seed: int) -> Iterator[tuple[str, Image, Labels]]:
    """Each copy's variant, image and nuclei. Every input gives about as many nuclei."""
    rng = np.random.default_rng(seed)
    inputs = [tiles[:: -(-len(tiles) // _MOST_TILES)] for tiles in inputs]
    nuclei = [sum(tile.nuclei for tile in tiles) + 1 for tiles in inputs]
    for tiles, count in zip(inputs, nuclei, strict=True):
        repeats = min(round(_COPIES[0] * max(nuclei) / count), _COPIES[1])
        for number, tile in enumerate(tiles):
            for turn in range(repeats):
                variant = _VARIANTS[(number + turn) % len(_VARIANTS)]
                pair = _varied(tile, variant, rng)
                rgb, truth = (np.ascontiguousarray(np.rot90(each, turn)) for each in pair)
                yield variant, rgb, truth


def _varied(tile: Tile, variant: str, rng: np.random.Generator) -> tuple[Image, Labels]:
    truth = tile.labels.astype(np.int32)
    if variant == "clean":
        return tile.rgb, truth
    rgb = restained(tile.smooth, tile.staining, rng)
    if variant == "rescaled":
        width, height = 2 * np.ceil(np.multiply(truth.shape[::-1], rng.uniform(0.7, 1.4) / 2))
        size = int(width), int(height)
        rgb = resize(rgb, size)
        truth = np.asarray(cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
    if variant == "blurred":
        rgb = np.asarray(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(1.5, 6)), np.uint8)
    return recorded(refocused(rgb, rng), rng), truth


def _obscured(rgb: Image, rng: np.random.Generator) -> Image:
    """Softer, flatter and blotched with haematoxylin."""
    strength, density = rng.uniform(0.4, 1.1), optical_density(rgb)
    mean = density.mean((0, 1))
    detail = (cv2.GaussianBlur(density, (0, 0), 2.4 * strength) - mean) * (1 - 0.4 * strength)
    blotches = 0.1 * strength * smooth_noise(rng, (rgb.shape[1], rgb.shape[0]), 6)
    light = np.exp(-(mean + detail + blotches[..., None] * MIX[:, 0]))
    return (255 * light).clip(0, 255).astype(np.uint8)


def _belief(network: FrozenNetwork, rgb: Image) -> Belief:
    return network(resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2))[None])[0]

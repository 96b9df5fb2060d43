"""The artefact head's training data: cells of tissue and glass, with and without artefacts."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from qcnet.core.progress import track
from qcnet.imaging.artefacts import CAUSES, with_artefact
from qcnet.imaging.lookalikes import beside_glass, with_lookalikes
from qcnet.imaging.noise import Field, blurred, ramp
from qcnet.imaging.stains import restain
from qcnet.imaging.variation import Image, recorded, refocused, restained
from qcnet.learn.batches import loader
from qcnet.scorer.artefact_head import GLASS, SOUND
from qcnet.scorer.belief import CELL_PX
from qcnet.scorer.network import BeliefNetwork
from qcnet.scorer.pretrain_data import Crops, framed, random_frame

_SIDE_PX = 128
_CELLS = _SIDE_PX // CELL_PX
CELLS_KEPT = 32  # of a crop's 64, since neighbours are alike
_BATCH = 16
_CLEAN_SHARE = 0.55
_DRAWN = "blur", *CAUSES  # blur is the commonest
_FALSE_ALARM = 3
_STREAM = 1  # keeps these crops apart from the U-Net's


class Cells(Dataset[tuple[Tensor, Tensor]]):
    """Batches of cells as the trained encoder describes them, and their shares of each class."""

    def __init__(self, network: BeliefNetwork, source: Crops, crops: int, workers: int | None):
        network.eval()
        device, self.seed = network.artefacts.mean.device, source.seed
        batches = [range(at, min(at + _BATCH, crops)) for at in range(0, crops, _BATCH)]
        features, classes = [], []
        for images, shares, kept in track(
            loader(_SpoiltCrops(source), batches, workers), "Drawing artefacts", len(batches)
        ):
            rgb = images.to(device).permute(0, 3, 1, 2)
            with torch.no_grad():
                fine, _, deep = network.nuclei.encode(rgb)
                described = network.artefacts.describe(rgb, fine, deep).flatten(1, 2)
            features.append(described[:, kept].flatten(0, 1).half().cpu())
            classes.append(shares.flatten(1, 2)[:, kept].flatten(0, 1))
        self.features, self.classes = torch.cat(features), torch.cat(classes)

    def sound(self) -> Tensor:
        """The features of the cells that are most nearly sound tissue."""
        shares = self.classes[:, SOUND]
        return self.features[shares >= 0.9 * shares.max()][:100_000].float()

    def __getitem__(self, indices: range) -> tuple[Tensor, Tensor]:
        # A prime stride visits every cell, and never neighbours in one batch.
        rows = (np.array(indices) * 1_000_003 + self.seed) % len(self.features)
        return self.features[rows].float(), self.classes[rows]


@dataclass(frozen=True)
class _SpoiltCrops(Dataset[tuple[Tensor, ...]]):
    """Batches from `spoilt_crop`, each with the cells of it to keep."""

    source: Crops

    def __getitem__(self, indices: range) -> tuple[Tensor, ...]:
        rngs = [np.random.default_rng([self.source.seed, _STREAM, index]) for index in indices]
        images, shares = zip(*(spoilt_crop(self.source, rng) for rng in rngs), strict=True)
        kept = rngs[0].permutation(_CELLS**2)[:CELLS_KEPT]
        return tuple(torch.from_numpy(np.array(each)) for each in (images, shares, kept))


def artefact_objective(head: nn.Module, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    """Cross-entropy against each cell's shares. A false alarm costs more than a miss."""
    features, shares = batch
    costs = shares.new_tensor([1] * len(CAUSES) + [_FALSE_ALARM] * 2)
    return {"loss": functional.cross_entropy(head(features).float(), shares, costs)}


def spoilt_crop(source: Crops, rng: np.random.Generator) -> tuple[Image, NDArray[np.float32]]:
    """A crop that may have an artefact, and each cell's share of each class."""
    rgb = _clean_crop(source, rng)
    other = np.roll(np.rot90(rgb, rng.integers(1, 4)), rng.integers(_SIDE_PX), 0)
    rgb = beside_glass(rgb, rng) if rng.random() < 0.25 else rgb
    tissue = _tissue(rgb)
    shares = np.zeros((_CELLS, _CELLS, SOUND + 1), np.float32)
    if rng.random() > _CLEAN_SHARE:
        cause = _DRAWN[rng.integers(len(_DRAWN))]
        if cause in ("pen", "edge") and rng.random() < 0.3:
            rgb, tissue = beside_glass(rgb, rng, wholly=True), 0 * tissue
        rgb, where = with_artefact(rgb, other, cause, rng)
        spoilt = ramp(_by_cell(where), 0.15, 0.7)
        if cause in ("blur", "stain"):  # glass is none the worse for these
            spoilt *= tissue
        if cause in ("blur", "stain", "bubble"):  # and what they wipe out passes for glass
            seen = _tissue(rgb, 0.5)
            spoilt, tissue = spoilt * seen, tissue * seen
        if cause == "missing":
            tissue *= 1 - _by_cell((rgb == 255).all(2).astype(np.float32))
        shares[..., CAUSES.index(cause)] = spoilt
    rest = 1 - shares.sum(2)
    shares[..., GLASS] = np.minimum(1 - tissue, rest)
    shares[..., SOUND] = rest - shares[..., GLASS]
    return recorded(rgb, rng), shares


def _clean_crop(source: Crops, rng: np.random.Generator) -> Image:
    tile = source.tile(rng)
    frame = random_frame(tile, _SIDE_PX, rng)
    if rng.random() < 0.8:
        rgb = framed(tile.smooth, frame, _SIDE_PX, border=cv2.BORDER_REFLECT)
        rgb = restained(rgb, tile.staining, rng)
    else:
        rgb = framed(tile.rgb, frame, _SIDE_PX, border=cv2.BORDER_REFLECT)
        rgb = restain(rgb, rng.lognormal(0.1, 0.2, 2), rng.normal(0, 0.04, 2))
    rgb = with_lookalikes(rgb, rng)
    if rng.random() < 0.1:  # blur that segmenters bear, and that only lowers the estimates
        return np.asarray(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(1, 1.7)), np.uint8)
    return refocused(rgb, rng)


def _tissue(rgb: Image, faintest: float = 1) -> Field:
    """How far each cell holds more than glass, which is light, grey and featureless."""
    green = blurred(rgb[..., 1], 1)
    detail = ramp(_by_cell(np.abs(green - blurred(green, 4))) / faintest, 1, 3)
    mean = _by_cell(rgb.astype(np.float32))
    colour = ramp(np.ptp(mean, axis=2) / faintest, 14, 28)
    return np.maximum.reduce([detail, colour, ramp(mean[..., 1], 195, 160)])


def _by_cell(field: Field) -> Field:
    return np.asarray(cv2.resize(field, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA), np.float32)

"""The CNN's view of a patch, and the loaders that serve it from the cache."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from qcnet.cnn.augment import Augmentation
from qcnet.core.errors import require
from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.learn.epochs import Draws
from qcnet.study.cache import Encoder, PatchTable, Rows, Values
from qcnet.study.slide import Sources

ALL_MASKS = "all"
_RECORD = np.dtype([("rgb", "u1", (PATCH_SIDE, PATCH_SIDE, 3)), ("mask", "u1", (PATCH_SIDE,) * 2)])

Batch = tuple[Tensor, Tensor]


class Pixels(Encoder):
    """A patch's RGB and one fixed mask channel. The chosen candidate's would leak the label."""

    name = "pixels"
    bulky = True

    def __init__(self, classes: Sequence[str], mask: str | None):
        self.mask = mask or classes[-1]
        require(
            self.mask in (*classes, ALL_MASKS),
            f"The CNN's mask is '{self.mask}'. Use {ALL_MASKS} or one of: {', '.join(classes)}.",
        )
        self._used = [classes.index(self.mask)] if self.mask in classes else [*range(len(classes))]

    def key(self, sources: Sources) -> object:
        return self._used

    def __call__(self, patches: Patches) -> Values:
        values = np.empty(len(patches), _RECORD)
        values["rgb"] = patches.rgb
        marks = patches.masks[:, self._used].sum(axis=1, dtype=np.uint16)
        values["mask"] = marks * 255 // len(self._used)
        return values


def as_tensor(values: Values) -> Tensor:
    """`Pixels` values as uint8 (N, 4, 256, 256), channels last in memory."""
    return _channels_first(np.concatenate([values["rgb"], values["mask"][..., None]], axis=-1))


def _channels_first(images: NDArray[np.uint8]) -> Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2)


class PatchBatches(Dataset[Batch]):
    """Batches of labelled patches, whole or as augmented crops."""

    def __init__(
        self,
        table: PatchTable,
        rows: Rows,
        targets: NDArray[np.int16],
        augmentation: Augmentation | None = None,
    ):
        self.table, self.rows, self.targets, self.augmentation = table, rows, targets, augmentation

    def __getitem__(self, draws: Draws) -> Batch:
        positions, seeds = draws.T
        values = self.table[self.rows[positions]]
        targets = torch.from_numpy(self.targets[positions]).long()
        if self.augmentation is None:
            return as_tensor(values), targets
        crops = [
            self.augmentation(value["rgb"], value["mask"], seed)
            for value, seed in zip(values, seeds.tolist(), strict=True)
        ]
        return _channels_first(np.stack(crops)), targets

    def loader(self, batches: Iterable[Draws], workers: int) -> DataLoader[Batch]:
        """A loader that yields these batches."""
        return DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=torch.cuda.is_available(),
        )

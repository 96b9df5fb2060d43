"""The CNN's view of a patch, and the loaders that serve it from the cache."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from qcnet.core.errors import require
from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.nn.augment import Augmentation
from qcnet.study.cache import Encoder, PatchTable, Rows, Values
from qcnet.study.slide import Sources

ALL_MASKS = "all"
_RECORD = np.dtype([("rgb", "u1", (PATCH_SIDE, PATCH_SIDE, 3)), ("mask", "u1", (PATCH_SIDE,) * 2)])

Batch = tuple[Tensor, Tensor]


class Pixels(Encoder):
    """A patch's RGB and one fixed mask channel. The chosen candidate's would leak the label."""

    name = "pixels"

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
    """Batches of labelled patches, whole or as augmented crops, indexed by lists of positions."""

    def __init__(
        self,
        table: PatchTable,
        rows: Rows,
        targets: NDArray[np.int16],
        augmentation: Augmentation | None = None,
    ):
        self.table, self.rows, self.augmentation = table, rows, augmentation
        self.targets = torch.from_numpy(targets).long()

    def __getitem__(self, positions: list[int]) -> Batch:
        values = self.table[self.rows[positions]]
        if self.augmentation is None:
            return as_tensor(values), self.targets[positions]
        # Torch gives every worker its own generator, and never repeats it between epochs.
        self.augmentation.reseed(int(torch.randint(2**31, ())))
        crops = [self.augmentation(value["rgb"], value["mask"]) for value in values]
        return _channels_first(np.stack(crops)), self.targets[positions]

    def loader(self, batches: "EvenBatches | list[list[int]]", workers: int) -> DataLoader[Batch]:
        """A loader that yields these batches."""
        return DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=torch.cuda.is_available(),
        )


class EvenBatches(Sampler[list[int]]):
    """Each epoch, `draws` positions from shuffled passes over `count`, in batches of like size.

    A last batch of one would break batch norm, and dropping it could leave nothing to train on.
    """

    def __init__(self, count: int, draws: int, batch_size: int):
        self.count, self.draws = count, draws
        self.batches = min(-(-draws // batch_size), draws // 2)

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[list[int]]:
        passes = [torch.randperm(self.count) for _ in range(-(-self.draws // self.count))]
        order = torch.cat(passes)[: self.draws]
        return (batch.tolist() for batch in order.tensor_split(self.batches))

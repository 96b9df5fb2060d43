"""The CNN's view of a patch, and the loaders that serve it from the cache."""

from collections.abc import Iterable, Iterator, Sequence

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
Draws = NDArray[np.int64]
"""(N, 2): a patch's position among the labelled ones, and the seed of its crop."""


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


class EvenBatches(Sampler[Draws]):
    """Each epoch, `draws` patches from shuffled passes over `count`, in batches of like size.

    A last batch of one would break batch norm, and dropping it could leave nothing to train on.
    The draws depend on the seed and the epoch alone. Under DDP, each rank takes its part of every
    batch, so together they see just what one process would.
    """

    def __init__(self, count: int, draws: int, batch_size: int, seed: int):
        self.count, self.draws, self.batch_size, self.seed = count, draws, batch_size, seed
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this. Without it, each pass is the next epoch."""
        self._epoch = epoch

    def __len__(self) -> int:
        return max(1, min(-(-self.draws // self.batch_size), self.draws // (2 * _ranks()[1])))

    def __iter__(self) -> Iterator[Draws]:
        rank, ranks = _ranks()
        draws, rng = max(self.draws, 2 * ranks), np.random.default_rng([self.seed, self._epoch])
        self._epoch += 1
        passes = [rng.permutation(self.count) for _ in range(-(-draws // self.count))]
        drawn = np.column_stack([np.concatenate(passes)[:draws], rng.integers(2**62, size=draws)])
        for batch in np.array_split(drawn, len(self)):
            yield batch[rank::ranks]


def in_order(count: int, batch_size: int) -> list[Draws]:
    """Every patch once."""
    draws = np.column_stack([np.arange(count), np.zeros(count, np.int64)])
    return [draws[start : start + batch_size] for start in range(0, count, batch_size)]


def _ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1

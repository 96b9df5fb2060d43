"""What each epoch trains on. It depends on a seed and the epoch's number alone.

So loader workers and resumed runs change nothing. Under DDP each rank takes its part of every
batch, and together they see just what one process would.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Sampler

type Draws = NDArray[np.int64]
"""(N, 2): a patch's position among the labelled ones, and the seed of its augmentation."""


class EpochSampler[T](Sampler[T]):
    """Yields whole batches."""

    _epoch, _told = 0, False

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this, and may begin an epoch twice. Until then, each pass is the next."""
        self._epoch, self._told = epoch, True

    def _begin(self) -> int:
        epoch = self._epoch
        if not self._told:
            self._epoch += 1
        return epoch


class EvenBatches(EpochSampler[Draws]):
    """Each epoch, `draws` patches from shuffled passes over `count`, in batches of like size.

    A last batch of one would break batch norm, and dropping it could leave nothing to train on.
    """

    def __init__(self, count: int, draws: int, batch_size: int, seed: int):
        self.count, self.draws, self.batch_size, self.seed = count, draws, batch_size, seed

    def __len__(self) -> int:
        return max(1, min(-(-self.draws // self.batch_size), self.draws // (2 * _ranks()[1])))

    def __iter__(self) -> Iterator[Draws]:
        rank, ranks = _ranks()
        draws, rng = max(self.draws, 2 * ranks), np.random.default_rng([self.seed, self._begin()])
        passes = [rng.permutation(self.count) for _ in range(-(-draws // self.count))]
        drawn = np.column_stack([np.concatenate(passes)[:draws], rng.integers(2**62, size=draws)])
        for batch in np.array_split(drawn, len(self)):
            yield batch[rank::ranks]


class FreshBatches(EpochSampler[range]):
    """Each epoch, `steps` batches of indices that no other epoch has."""

    def __init__(self, steps: int, batch_size: int):
        self.steps, self.batch_size = steps, batch_size

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[range]:
        (rank, ranks), first = _ranks(), self._begin() * self.steps
        for step in range(first, first + self.steps):
            yield range(step * self.batch_size, (step + 1) * self.batch_size)[rank::ranks]


def in_order(count: int, batch_size: int) -> list[Draws]:
    """Every patch once."""
    draws = np.column_stack([np.arange(count), np.zeros(count, np.int64)])
    return [draws[start : start + batch_size] for start in range(0, count, batch_size)]


def _ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1

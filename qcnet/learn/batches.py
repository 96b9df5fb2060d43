"""From the patch cache to a network's batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.context import SpawnContext
from typing import Any

import numpy as np
import torch
from joblib.externals import loky
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from qcnet.core.parallel import worker_count
from qcnet.learn.devices import best_device
from qcnet.learn.epochs import Draws, EvenBatches
from qcnet.study.cache import PatchTable, Rows, Values

_MAX_LOADERS = 16

type Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Recipe:
    """How the data module serves a learner. By default, its cached values as they are.

    Attributes:
        per_epoch: Examples in an epoch. By default, each once.
        balanced: Draw each class equally often.
        whole: Takes cached values to a network's input.
        augmented: The same for training, given a seed for each.
        mask: For the card: the candidate that the network sees.
        warm_rate: The share of its learning rate that a network keeps after a warm start.
    """

    batch_size: int = 100
    per_epoch: int | None = None
    balanced: bool = False
    whole: Callable[[Values], Tensor] = torch.from_numpy
    augmented: Callable[[Values, Sequence[int]], Tensor] | None = None
    mask: str | None = None
    warm_rate: float = 1.0

    def batches(self, classes: NDArray[Any], seed: int) -> tuple[Rows, EvenBatches]:
        """For examples of these classes: their positions, repeated to balance, and the draws."""
        positions = np.arange(len(classes))
        if self.balanced:
            members = [positions[classes == each] for each in np.unique(classes)]
            positions = np.concatenate([np.resize(m, max(map(len, members))) for m in members])
        draws = self.per_epoch or len(classes)
        return positions, EvenBatches(len(positions), draws, self.batch_size, seed)


@dataclass(frozen=True)
class PatchBatches(Dataset[Batch]):
    """Batches of some patches and their targets."""

    table: PatchTable
    rows: Rows
    targets: NDArray[Any]
    recipe: Recipe
    training: bool = False

    def __getitem__(self, draws: Draws) -> Batch:
        positions, seeds = draws.T
        values, augmented = self.table[self.rows[positions]], self.recipe.augmented
        targets = torch.from_numpy(self.targets[positions]).long()
        if self.training and augmented:
            return augmented(values, seeds.tolist()), targets
        return self.recipe.whole(values), targets


class _Workers(SpawnContext):
    """loky's processes, since Python's own run the user's script again as they start.

    The queues stay Python's, through which torch passes a batch in shared memory.
    """

    Process = loky.backend.get_context("loky").Process


def loader[T](
    dataset: Dataset[T], batches: Iterable[Any], workers: int | None = None
) -> DataLoader[T]:
    """A loader for a dataset that gives whole batches.

    Args:
        workers: By default all spare cores for a GPU, and none for a CPU, which needs them itself.
    """
    device = best_device()
    if workers is None:
        workers = 0 if device.type == "cpu" else min(worker_count(None) - 1, _MAX_LOADERS)
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=batches,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context=_Workers() if workers else None,
        pin_memory=device.type == "cuda",
    )

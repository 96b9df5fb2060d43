"""Before its first labels, the CNN learns the scorer's choices on the study's own patches.

A patch's choice mostly follows its slide's staining, which is all that a network then learns. So
the scorer judges nine windows of each patch, and a crop is taught the choice of its own window.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from qcnet.cnn.settings import CNNSettings
from qcnet.core.errors import require
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.parallel import parallel_map
from qcnet.core.records import PATCH_SIDE
from qcnet.learn.batches import Batch, Recipe, loader
from qcnet.learn.checkpoints import load
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.learn.epochs import Draws
from qcnet.study.cache import PatchTable, Rows
from qcnet.study.study import Study

_SIDE = 144  # which holds a crop at any angle
_SPANS = [
    slice(start, start + _SIDE) for start in (0, (PATCH_SIDE - _SIDE) // 2, PATCH_SIDE - _SIDE)
]
_WINDOWS = list(product(_SPANS, repeat=2))
_RECORD = np.dtype([("rgb", "u1", (_SIDE, _SIDE, 3)), ("mask", "u1", (_SIDE, _SIDE))])


def taught_batches(cnn: CNNSettings, data: ActiveLearningDataModule) -> DataLoader[Batch]:
    """Crops of patches that may be trained on, each with the teacher's (K,) probabilities."""
    study, teacher = data.study, load(cnn.teacher)
    require(teacher.any_candidates, f"The teacher, {cnn.teacher}, is no scorer. Name one that is.")
    trainable = np.union1d(data.pool(), data.labelled().rows)
    require(len(trainable), "Every patch is held out. Leave some out of the test split.")
    rng = np.random.default_rng(data.round_seed)
    rows = np.sort(rng.permutation(trainable)[: cnn.teacher_patches])
    judge = partial(_judge, teacher.fitted_to(study), study)
    judged = parallel_map(judge, rows.tolist(), "Asking the scorer", study.settings.workers, True)
    chances = np.concatenate(list(judged))
    recipe = replace(data.recipe, balanced=True)
    drawn, batches = recipe.batches(chances.argmax(axis=1), data.round_seed)
    return loader(
        _Windows(data.table, rows, chances, drawn, recipe), batches, study.settings.workers
    )


def _judge(teacher: Any, study: Study, row: int) -> NDArray[np.float32]:
    patch = study.read(study.patch(row))
    images = np.stack([patch.rgb[0, down, across] for down, across in _WINDOWS])
    masks = np.stack([patch.masks[0, :, down, across] for down, across in _WINDOWS])
    return teacher.predict(images, masks, mpp=study.patch_px * REFERENCE_MPP / PATCH_SIDE)


@dataclass(frozen=True)
class _Windows(Dataset[Batch]):
    """`chances` has a row for each window of each of `rows`, and `drawn` lists those to use."""

    table: PatchTable
    rows: Rows
    chances: NDArray[np.float32]
    drawn: Rows
    recipe: Recipe

    def __getitem__(self, draws: Draws) -> Batch:
        examples, seeds = self.drawn[draws[:, 0]], draws[:, 1].tolist()
        patches, places = np.divmod(examples, len(_WINDOWS))
        windows = np.empty(len(examples), _RECORD)
        for at, patch in enumerate(self.table[self.rows[patches]]):
            windows[at] = patch["rgb"][_WINDOWS[places[at]]], patch["mask"][_WINDOWS[places[at]]]
        assert self.recipe.augmented
        return self.recipe.augmented(windows, seeds), torch.from_numpy(self.chances[examples])

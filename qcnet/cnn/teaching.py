"""The CNN learns from the scorer on the study's own patches, and labels correct the scorer.

A patch's choice mostly follows its slide's staining, which is all that a network learns from a few
hundred. So each crop is taught which candidate suits that crop, and where its nuclei are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from qcnet.cnn.augment import Augmentation, Image
from qcnet.cnn.pixels import Pixels
from qcnet.cnn.settings import CNNSettings
from qcnet.core.errors import require
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.mapped import Mapped
from qcnet.core.parallel import parallel_map
from qcnet.core.records import PATCH_SIDE
from qcnet.learn.batches import loader
from qcnet.learn.checkpoints import load
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.learn.epochs import Draws, EvenBatches
from qcnet.learn.trunk import CROP_SIDE, STRIDE
from qcnet.study.study import Study

_SHARPNESS = 10.0  # log odds for each unit of an estimate
_LEAD = 1.0  # the least log odds of a label's candidate over the others
_FEWEST_PATCHES = 200  # in a round with labels. Unlabelled ones make them up.
_TYPICAL_COVER = 0.15  # of a crop by nuclei. One with few says little of its patch.


class _Lesson(NamedTuple):
    """One patch, as the teacher saw it.

    Attributes:
        planes: The CNN's mask channel, the chance of a nucleus, and then a bit for each candidate.
        logits: (K,), for the whole patch.
    """

    rgb: Image
    planes: Image
    logits: NDArray[np.float64]


def taught_batches(
    cnn: CNNSettings, data: ActiveLearningDataModule, labelled: bool
) -> DataLoader[tuple[Tensor, ...]]:
    """Crops of patches that may be trained on, their (K,) probabilities and their maps of nuclei.

    Args:
        labelled: Have each label overrule the teacher on its patch.
    """
    study, teacher = data.study, load(cnn.teacher)
    require(teacher.judges_nuclei, f"The teacher, {cnn.teacher}, is no scorer of nuclei. Name one.")
    answered, targets = data.choices()
    others = np.setdiff1d(np.union1d(data.pool(), data.labelled().rows), answered)
    most = (
        min(cnn.teacher_patches, _FEWEST_PATCHES - len(answered))
        if labelled
        else cnn.teacher_patches
    )
    others = np.random.default_rng(data.round_seed).permutation(others)[: max(most, 0)]
    rows = [*answered.tolist(), *others.tolist()]
    require(rows, "Every patch is held out. Leave some out of the test split.")
    ask = partial(_lesson, teacher, study, Pixels(study.classes, cnn.mask))
    lessons = list(parallel_map(ask, rows, "Asking the scorer", study.settings.workers, True))
    for lesson, target in zip(lessons, targets if labelled else (), strict=False):
        runner_up = np.delete(lesson.logits, target).max()
        lesson.logits[target] = max(lesson.logits[target], runner_up + _LEAD)
    offsets = [each.logits - _SHARPNESS * _dice(each.planes, len(each.logits)) for each in lessons]
    crops = _Crops(
        Mapped([each[:2] for each in lessons], data.folder),
        np.array(offsets, np.float32),
        Augmentation(cnn.degrees, cnn.stain_scale, cnn.stain_shift),
    )
    draws = EvenBatches(
        len(rows), cnn.crops_per_epoch or len(rows), cnn.batch_size, data.round_seed
    )
    return loader(crops, draws, study.settings.workers)


def _lesson(teacher: Any, study: Study, pixels: Pixels, row: int) -> _Lesson:
    patch, mpp = study.read(study.patch(row)), study.patch_px * REFERENCE_MPP / PATCH_SIDE
    (rgb,), (masks,) = patch.rgb, patch.masks
    bits = np.moveaxis(np.packbits(masks, axis=0), 0, -1)
    planes = np.dstack([pixels(patch)["mask"][0], teacher.encoder.nucleus_map(rgb, mpp), bits])
    (estimates,) = teacher.score(patch.rgb, patch.masks, mpp, study.metric)
    return _Lesson(rgb, planes, _SHARPNESS * estimates.astype(float))


def _dice(planes: Image, candidates: int) -> NDArray[np.float64]:
    """Of each candidate with the nuclei that the teacher believes in."""
    believed = planes[..., 1] > 127
    masks = [planes[..., 2 + k // 8] & (128 >> k % 8) > 0 for k in range(candidates)]
    shared, areas = ([np.count_nonzero(m & within) for m in masks] for within in (believed, True))
    return 2 * np.divide(shared, np.add(areas, np.count_nonzero(believed) + 1))


@dataclass(frozen=True)
class _Crops(Dataset[tuple[Tensor, ...]]):
    """A crop's logits follow its own Dice, plus the `offsets` by which its patch's do not."""

    patches: Sequence[tuple[Image, Image]]
    offsets: NDArray[np.float32]
    augmentation: Augmentation

    def __getitem__(self, draws: Draws) -> tuple[Tensor, ...]:
        columns = zip(*(self._crop(*draw) for draw in draws.tolist()), strict=True)
        crops, logits, nuclei = (torch.from_numpy(np.stack(each)) for each in columns)
        return crops.permute(0, 3, 1, 2), logits.float().softmax(1), nuclei / 255

    def _crop(self, position: int, seed: int) -> tuple[NDArray[Any], ...]:
        rgb, planes = self.augmentation.apart(*self.patches[position], seed)
        cover = (np.count_nonzero(planes[..., 1] > 127) + planes[..., 0].sum() / 255) / 2
        weight = min(cover / CROP_SIDE**2 / _TYPICAL_COVER, 2)
        logits = _SHARPNESS * _dice(planes, self.offsets.shape[1]) + self.offsets[position]
        size = (CROP_SIDE // STRIDE,) * 2
        nuclei = cv2.resize(planes[..., 1], size, interpolation=cv2.INTER_AREA)
        return np.dstack([rgb, planes[..., 0]]), weight * logits, nuclei

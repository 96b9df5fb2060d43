"""The CNN's view of a patch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qcnet.core.errors import require
from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import Sources

ALL_MASKS = "all"
_RECORD = np.dtype([("rgb", "u1", (PATCH_SIDE, PATCH_SIDE, 3)), ("mask", "u1", (PATCH_SIDE,) * 2)])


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


def as_images(values: Values) -> NDArray[np.uint8]:
    """`Pixels` values as (N, 256, 256, 4), mask last."""
    return np.concatenate([values["rgb"], values["mask"][..., None]], axis=-1)


def as_tensor(values: Values) -> Tensor:
    """`Pixels` values as uint8 (N, 4, 256, 256), channels last in memory."""
    return torch.from_numpy(as_images(values)).permute(0, 3, 1, 2)

"""The paper's augmentation. This is the only module that imports albumentations."""

import math
import os
import random
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.imaging.stains import restain
from qcnet.learn.trunk import CROP_SIDE

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it contacts PyPI
import albumentations

Image = NDArray[np.uint8]


class RotatedCrop(albumentations.DualTransform):
    """Rotate, crop, mirror and transpose in one warp, which computes only the crop's pixels.

    The crop always lies wholly inside the patch, so it has no black corners.
    """

    def __init__(self, degrees: float):
        super().__init__(p=1)
        self.degrees = degrees

    def get_params_dependent_on_data(
        self, params: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        draw = self.py_random
        height, width = params["shape"][:2]
        angle = math.radians(draw.uniform(-self.degrees, self.degrees))
        cos, sin = math.cos(angle), math.sin(angle)
        # The crop's axes in the patch. Two mirrors and a transpose give all eight symmetries.
        axes = [(cos, sin), (-sin, cos)]
        draw.shuffle(axes)
        (ax, ay), (bx, by) = ((-x, -y) if draw.getrandbits(1) else (x, y) for x, y in axes)
        half = (CROP_SIDE - 1) / 2
        reach = half * (abs(cos) + abs(sin))
        x, y = draw.uniform(reach, width - 1 - reach), draw.uniform(reach, height - 1 - reach)
        to_patch = [[ax, bx, x - half * (ax + bx)], [ay, by, y - half * (ay + by)]]
        return {"to_patch": np.array(to_patch)}

    def apply(self, img: Image, to_patch: NDArray[np.float64], **params: Any) -> Image:
        return _warp(img, to_patch, cv2.INTER_LINEAR)

    def apply_to_mask(self, mask: Image, to_patch: NDArray[np.float64], **params: Any) -> Image:
        return _warp(mask, to_patch, cv2.INTER_NEAREST)  # keeps the mask binary


class StainJitter(albumentations.ImageOnlyTransform):
    """Scale and shift the haematoxylin and eosin concentrations, each by its own amount."""

    def __init__(self, scale: float, shift: float):
        super().__init__(p=1)
        self.scale, self.shift = scale, shift

    def get_params(self) -> dict[str, Any]:
        draw = self.py_random.uniform
        return {
            "scale": [1 + draw(-self.scale, self.scale) for _ in range(2)],
            "shift": [draw(-self.shift, self.shift) for _ in range(2)],
        }

    def apply(self, img: Image, scale: list[float], shift: list[float], **params: Any) -> Image:
        return restain(img, scale, shift)


class Augmentation:
    """Turns a patch and its mask into a random 100 px crop.

    Args:
        degrees: The largest rotation either way.
        stain_scale: The largest relative change in a stain's concentration.
        stain_shift: The largest amount added to it, in optical density.
    """

    def __init__(self, degrees: float = 45, stain_scale: float = 0.15, stain_shift: float = 0.03):
        transforms = [RotatedCrop(degrees), StainJitter(stain_scale, stain_shift)]
        self._pipeline = albumentations.Compose(transforms, is_check_shapes=False)
        self._draws = random.Random()
        self._pipeline.set_random_state(np.random.default_rng(0), self._draws)

    def __call__(self, rgb: Image, mask: Image, seed: int) -> Image:
        """Take an (H, W, 3) image and its (H, W) mask to a (100, 100, 4) crop, mask last.

        Each crop has its own seed, since forked workers would all repeat one running stream.
        """
        rgb, mask = self.apart(rgb, mask, seed)
        stacked = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), np.uint8)
        stacked[..., 3] = mask
        return stacked

    def apart(self, rgb: Image, masks: Image, seed: int) -> tuple[Image, Image]:
        """The same crop of an image and of its (H, W) or (H, W, C) masks."""
        self._draws.seed(seed)
        crop = self._pipeline(image=rgb, mask=masks)
        return crop["image"], crop["mask"]


def _warp(image: Image, to_patch: NDArray[np.float64], interpolation: int) -> Image:
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, to_patch, (CROP_SIDE,) * 2, flags=flags), np.uint8)

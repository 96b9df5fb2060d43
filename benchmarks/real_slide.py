"""A whole slide laid out from the images of a manifest, with one of their candidates."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from qcnet.imaging.resize import resize
from qcnet.study.manifest import listed_slides

MPP, PATCH_PX, TILE_PX = 0.25, 512, 256
MARGIN_PX = 2 * PATCH_PX
_SHRINKS = (1, 4, 16)  # as Aperio writes them, so that 0.5 µm/px has to come from the base
_GLASS = 243


def write_real_slide(manifest: Path, folder: Path, across: int) -> Path:
    """Write a JPEG pyramid with `across`² patches of tissue, and a mask. Returns their manifest.

    The slide is `slides/slide.tif`, alone in its folder.
    """
    entries = listed_slides([manifest])
    images = [np.asarray(Image.open(each.path).convert("RGB")) for each in entries]
    masks = [np.asarray(Image.open([*each.candidates.values()][-1])) > 0 for each in entries]
    field = min(min(image.shape[:2]) for image in images) // _SHRINKS[-1] * _SHRINKS[-1]
    (folder / "slides").mkdir(parents=True)
    with tifffile.TiffWriter(folder / "slides/slide.tif", bigtiff=True) as tiff:
        for shrink in _SHRINKS:
            fields = [resize(image[:field, :field], (field // shrink,) * 2) for image in images]
            tiff.write(
                _laid_out(fields, across * PATCH_PX // shrink, MARGIN_PX // shrink, _GLASS),
                tile=(TILE_PX, TILE_PX),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": 80},
                subfiletype=int(shrink > 1),
                resolution=(1e4 / MPP / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    fields = [mask[:field, :field] * np.uint8(255) for mask in masks]
    mask = _laid_out(fields, across * PATCH_PX, MARGIN_PX, 0)
    tifffile.imwrite(folder / "mask.tif", mask, tile=(TILE_PX, TILE_PX), compression="zlib")
    (folder / "slide.csv").write_text("slide,candidate:own\nslides/slide.tif,mask.tif\n")
    return folder / "slide.csv"


def _laid_out(fields: Sequence[np.ndarray], side: int, margin: int, ground: int) -> np.ndarray:
    step = len(fields[0])
    whole = np.full((side + 2 * margin,) * 2 + fields[0].shape[2:], ground, np.uint8)
    section = whole[margin:-margin, margin:-margin]
    for number, (row, column) in enumerate(np.ndindex((math.ceil(side / step),) * 2)):
        place = section[row * step :, column * step :][:step, :step]
        place[:] = fields[number % len(fields)][: place.shape[0], : place.shape[1]]
    return whole

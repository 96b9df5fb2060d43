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
    field = _field(images)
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
    _write_mask(folder / "mask.tif", fields, across)
    (folder / "slide.csv").write_text("slide,candidate:own\nslides/slide.tif,mask.tif\n")
    return folder / "slide.csv"


def write_eight_candidates(manifest: Path, folder: Path, across: int) -> tuple[Path, Path]:
    """Beside that slide, write eight different label images. Returns manifests of one and of all.

    Once the manifest's candidates run out, they are used again a pixel further down and across.
    """
    entries = listed_slides([manifest])
    names = list(entries[0].candidates)
    for number in range(8):
        shift, name = number // len(names), names[number % len(names)]
        labels = [np.asarray(Image.open(each.candidates[name]), np.uint16) for each in entries]
        field = _field(labels)
        fields = [np.roll(each[:field, :field], (shift, shift), (0, 1)) for each in labels]
        _write_mask(folder / f"{number}.tif", fields, across)
    for count in (1, 8):
        columns = "".join(f",candidate:c{number}" for number in range(count))
        files = "".join(f",{number}.tif" for number in range(count))
        (folder / f"{count}.csv").write_text(f"slide{columns}\nslides/slide.tif{files}\n")
    return folder / "1.csv", folder / "8.csv"


def _field(images: Sequence[np.ndarray]) -> int:
    return min(min(image.shape[:2]) for image in images) // _SHRINKS[-1] * _SHRINKS[-1]


def _write_mask(path: Path, fields: Sequence[np.ndarray], across: int) -> None:
    mask = _laid_out(fields, across * PATCH_PX, MARGIN_PX, 0)
    tifffile.imwrite(path, mask, tile=(TILE_PX, TILE_PX), compression="zlib")


def _laid_out(fields: Sequence[np.ndarray], side: int, margin: int, ground: int) -> np.ndarray:
    step = len(fields[0])
    whole = np.full((side + 2 * margin,) * 2 + fields[0].shape[2:], ground, np.uint8)
    section = whole[margin:-margin, margin:-margin]
    for number, (row, column) in enumerate(np.ndindex((math.ceil(side / step),) * 2)):
        place = section[row * step :, column * step :][:step, :step]
        place[:] = fields[number % len(fields)][: place.shape[0], : place.shape[1]]
    return whole

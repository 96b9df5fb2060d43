"""Writing tiled, pyramidal TIFFs that OpenSlide opens."""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.files import atomic
from qcnet.imaging.resize import resize

_TILE_PX = 256
_MICRONS_PER_CENTIMETRE = 10_000


def write_pyramid(
    path: Path,
    pixels: NDArray[np.uint8],
    mpp: float | tuple[float, float],
    jpeg_quality: int | None = None,
) -> None:
    """Write an RGB or RGBA image, halving it until it fits one tile.

    Args:
        pixels: (H, W, 3), or (H, W, 4) with straight alpha.
        mpp: Microns per pixel, or the pair across and down.
        jpeg_quality: Compress RGB tiles as a scanner would. None is lossless.
    """
    transparent = pixels.shape[2] == 4
    require(not (transparent and jpeg_quality), f"{path} has transparency, which JPEG cannot hold.")
    height, width = pixels.shape[:2]
    across, down = np.broadcast_to(mpp, 2)
    with atomic(path) as draft, tifffile.TiffWriter(draft, bigtiff=pixels.nbytes > 2**31) as tiff:
        level = pixels
        while True:
            rows, columns = level.shape[:2]
            tiff.write(
                level,
                tile=(_TILE_PX, _TILE_PX),
                photometric="rgb",
                extrasamples=["unassalpha"] if transparent else None,
                compression="jpeg" if jpeg_quality else "zlib",
                compressionargs={"level": jpeg_quality} if jpeg_quality else None,
                # OpenSlide finds levels only as top-level pages marked as reduced, and reads
                # resolution only per centimetre or inch.
                subfiletype=0 if level is pixels else 1,
                resolution=(
                    _MICRONS_PER_CENTIMETRE / across * columns / width,
                    _MICRONS_PER_CENTIMETRE / down * rows / height,
                ),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
            if max(rows, columns) <= _TILE_PX:
                return
            level = resize(level, (-(-columns // 2), -(-rows // 2)))

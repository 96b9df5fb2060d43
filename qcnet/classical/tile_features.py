"""What tissue classification computes for each tile. Workers import this, so it stays light."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import require
from qcnet.core.geometry import REFERENCE_MPP, Box
from qcnet.core.records import Patches
from qcnet.imaging.resize import resize
from qcnet.imaging.tile_features import tile_features
from qcnet.slides.blocks import read_windows
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import OpenSources, Sources

TEXTURE_PX_RANGE = (4, 1024)


class TileFeatures(Encoder):
    """Colour statistics at a low magnification, and local binary patterns at a high one.

    Only the high magnification is read. The low one is averaged from it, so it does not depend on
    which levels a scanner stores.
    """

    name = "tile_features"
    reads_masks = False

    def __init__(self, patch_px: int, spectral_mpp: float, texture_mpp: float):
        microns, (least, most) = patch_px * REFERENCE_MPP, TEXTURE_PX_RANGE
        self.texture_px = round(microns / texture_mpp)
        require(
            least <= self.texture_px <= most,
            f"At a texture_mpp of {texture_mpp:g}, a tile of --patch_px {patch_px} is "
            f"{self.texture_px} pixels a side. Change either, to make it {least} to {most}.",
        )
        self.spectral_px = max(1, round(microns / spectral_mpp))

    def key(self, sources: Sources) -> object:
        return self.spectral_px, self.texture_px

    def __call__(self, patches: Patches) -> Values:
        size = self.texture_px, self.texture_px
        return tile_features(np.stack([resize(rgb, size) for rgb in patches.rgb]), self.spectral_px)

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        status, tiles = read_windows(sources.slide, windows, (self.texture_px, self.texture_px))
        return status, tile_features(tiles, self.spectral_px)

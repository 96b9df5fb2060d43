"""The scorer's own nuclei as a candidate."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import require
from qcnet.core.geometry import Box, Size
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.raster import draw_in_blocks
from qcnet.scorer.belief import Belief
from qcnet.scorer.belief_tiles import VERSION, BeliefTiles
from qcnet.scorer.own_outlines import believed_pixels
from qcnet.scorer.weights import Weights, file_key, file_of
from qcnet.slides.reader import Slide

REACH_PX = 64
"""A nucleus that touches a box is decoded with this much of the belief around the box."""


@dataclass(frozen=True)
class OwnNuclei:
    """The source of that candidate.

    Args:
        weights: A scorer's checkpoint, in place of the shipped one.
    """

    weights: str | None = None

    @property
    def identity(self) -> str:
        return f"{VERSION}-{file_key(self.weights)}"

    def open(self, slide: Slide, cache: Path) -> OwnCandidate:
        """It reads the checkpoint, which takes torch, only if the cache lacks something."""
        known = cache / "belief" / f"{self.identity}.json"
        key = recall_json(known, lambda: _weights(file_of(self.weights), self.identity).belief_key)
        return OwnCandidate(BeliefTiles(slide, cache, key, self._believe))

    def _believe(self, rgb: NDArray[np.uint8]) -> Belief:
        return _weights(file_of(self.weights), self.identity).believe(rgb)


@dataclass(frozen=True)
class OwnCandidate:
    """The nuclei in a slide's belief."""

    tiles: BeliefTiles

    def nuclei(self, box: Box) -> Nuclei:
        tiles = self.tiles
        if (window := tiles.around(box, REACH_PX)) is None:
            return Nuclei.of()
        maps = tiles.read(window).belief.maps
        return Nuclei.of(believed_pixels(maps, tiles.step, window[:2]).reaching(box))

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return draw_in_blocks(self._draw, box, size or box.size)

    def processed(self, box: Box) -> bool:
        return True

    def _draw(self, box: Box, size: Size) -> NDArray[np.bool_]:
        return self.nuclei(box).footprints(box, size).mask()


@lru_cache(maxsize=2)
def _weights(path: Path, identity: str) -> Weights:
    from qcnet.learn.network_file import Checkpoint

    checkpoint = Checkpoint.read(path)
    require(
        "verdicts" in checkpoint.entries,
        f"{path} has no nuclei of its own, as it judges only areas. Leave out --own, or use a "
        "scorer that this release pretrained.",
    )
    return Weights.of(checkpoint)

"""The built-in segmenter's candidates, one for each gain."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.candidate import Candidate
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.polygonise import polygonise
from qcnet.nuclei.raster import draw_in_blocks
from qcnet.segmenter.runs import REACH_PX, Runs
from qcnet.segmenter.segment import DEFAULT_SETTINGS, SegmenterSettings, check_gains
from qcnet.slides.reader import Slide
from qcnet.slides.tiling import Tiling


def segmented(
    slide: Slide,
    gains: Sequence[float],
    cache: Path,
    settings: SegmenterSettings = DEFAULT_SETTINGS,
) -> list[Candidate]:
    """One candidate for each gain. A tile is segmented when first needed, at all gains at once.

    Args:
        cache: A folder for the segmented tiles. Slides, threads and processes may share it.
    """
    check_gains(gains)
    tiling = Tiling(slide, [float(gain) for gain in gains], cache, settings)
    return [SegmentedCandidate(tiling, float(gain)) for gain in gains]


class SegmentedCandidate:
    """The nuclei that the segmenter finds at one gain."""

    def __init__(self, tiling: Tiling, gain: float):
        self._tiling = tiling
        self._gain = gain

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return draw_in_blocks(self._draw, box, size or box.size)

    def nuclei(self, box: Box) -> Nuclei:
        inside = box.intersection(self._tiling.slide.box)
        if inside is None:
            return Nuclei.of()
        wanted = self._working(inside)
        # A tile at a time, however large the box. A nucleus on a border goes with the first.
        taken: set[int] = set()
        found = [np.empty(0, object)]
        for part, runs in self._parts(wanted):
            if anchors := sorted(set(runs.anchors(part).tolist()) - taken):
                found.append(self._outlines(np.array(anchors), part))
                taken.update(anchors)
        return Nuclei.of(np.concatenate(found))

    def processed(self, box: Box) -> bool:
        return True

    def _outlines(self, anchors: NDArray[np.int64], part: Box) -> NDArray[np.object_]:
        """The nuclei with these sorted anchors, each of which has a pixel in `part`."""
        window = part.grown(2 * REACH_PX)
        labels = np.zeros((window.height, window.width), np.int32)
        for piece, runs in self._parts(window):
            labels[piece.slices(window)] = runs.numbered(piece, anchors)
        corner, tiling = np.array([window.x, window.y]), self._tiling
        return shapely.transform(
            polygonise(labels),
            lambda points: np.minimum((points + corner) * tiling.factor, tiling.slide.size),
        )

    def _draw(self, box: Box, size: Size) -> NDArray[np.bool_]:
        window = self._working(box)
        marked = np.zeros((window.height, window.width), bool)
        for part, runs in self._parts(window):
            marked[part.slices(window)] = runs.mask(part)
        covered, slide = self._tiling.level0(window), self._tiling.slide
        whole = covered == box and box.right <= slide.width and box.bottom <= slide.height
        if not whole or size[0] > window.width or size[1] > window.height:
            across, down = self._tiling.factor
            marked = marked.repeat(across, 1).repeat(down, 0)[box.slices(covered)]
            marked[max(0, slide.height - box.y) :] = marked[:, max(0, slide.width - box.x) :] = (
                False
            )
        return resize_mask(marked, size)

    def _parts(self, box: Box) -> Iterator[tuple[Box, Runs]]:
        """Each tile with tissue that a box of working pixels touches, and the part it touches."""
        for tile in self._tiling.grid.touching(box):
            if runs := self._tiling.runs(tile, self._gain):
                yield tile.intersection(box) or tile, runs

    def _working(self, box: Box) -> Box:
        """The working pixels that a level-0 box touches."""
        across, down = self._tiling.factor
        x, y = box.x // across, box.y // down
        return Box(x, y, -(-box.right // across) - x, -(-box.bottom // down) - y)

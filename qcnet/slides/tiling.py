"""Running the segmenter over a slide, a tile at a time, so that the tiles' borders do not show.

Coordinates here are working pixels, each a whole number of level-0 pixels a side.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import UnreadableRegionError
from qcnet.core.files import atomic, digest
from qcnet.core.geometry import Box, Grid
from qcnet.imaging.resize import resize
from qcnet.segmenter.calibration import SURVEY_MPP, Calibration, calibrate
from qcnet.segmenter.runs import Runs
from qcnet.segmenter.segment import VERSION, SegmenterSettings, segment_calibrated
from qcnet.slides.reader import Slide
from qcnet.slides.salvage import read_around_damage

TILE_PX = 1024
MARGIN_PX = 64
"""How much of its surroundings a tile is segmented with: more than any nucleus is long."""

_CELL_PX = 32  # the calibration changes from one tile's to the next's in steps this wide


class Tiling:
    """The tiles of one slide, each segmented once and kept in a folder that processes may share.

    Attributes:
        factor: Level-0 pixels to a working pixel, across and down.
        grid: The tiles.
    """

    def __init__(
        self, slide: Slide, gains: Sequence[float], cache: Path, settings: SegmenterSettings
    ):
        self.slide = slide
        slide.reread = True
        self.factor = settings.shrinkage(slide.mpp[0]), settings.shrinkage(slide.mpp[1])
        width, height = -(-slide.width // self.factor[0]), -(-slide.height // self.factor[1])
        self.grid = Grid(width, height, TILE_PX, TILE_PX)
        self.box = Box(0, 0, width, height)
        self._gains = list(dict.fromkeys(gains))
        self._settings = settings
        self._mpp = float(np.mean(np.multiply(slide.mpp, self.factor)))
        key = digest(VERSION, slide.key, slide.mpp, settings)
        self._folder = cache / key
        self._surveys: dict[Box, tuple[float, ...]] = {}

    def level0(self, box: Box) -> Box:
        """The same box in level-0 pixels."""
        across, down = self.factor
        return Box(box.x * across, box.y * down, box.width * across, box.height * down)

    def runs(self, tile: Box, gain: float) -> Runs | None:
        """The nuclei of a tile, or None if it has no tissue."""
        if not self._survey(tile)[-1]:
            return None
        path = self._path(tile, gain)
        with suppress(FileNotFoundError, zlib.error):
            return _load_runs(path, tile)
        with FileLock(self._folder / f"{tile.x}_{tile.y}.lock"):
            try:
                return _load_runs(path, tile)
            except FileNotFoundError, zlib.error:
                path.unlink(missing_ok=True)
                self._segment(tile)
        return _load_runs(path, tile)

    def _path(self, tile: Box, gain: float) -> Path:
        return self._folder / f"gain{gain!r}" / f"{tile.x}_{tile.y}.runs"

    def _segment(self, tile: Box) -> None:
        """Write the tile at every gain that lacks it."""
        gains = [gain for gain in self._gains if not self._path(tile, gain).exists()]
        window = tile.grown(MARGIN_PX).intersection(self.box) or tile
        rgb, _ = read_around_damage(self.slide, self.level0(window), window.size)
        # Whole cells, so that they fall in the same places in every tile's window.
        spare = (0, -window.height % _CELL_PX), (0, -window.width % _CELL_PX), (0, 0)
        rgb = np.pad(rgb, spare, "symmetric")
        window = Box(window.x, window.y, rgb.shape[1], rgb.shape[0])
        found = segment_calibrated(rgb, self._mpp, gains, self._calibration(window), self._settings)
        for gain, labels in zip(gains, found, strict=True):
            with atomic(self._path(tile, gain)) as draft:
                draft.write_bytes(Runs.of(labels, window, tile).to_bytes())

    def _calibration(self, window: Box) -> Calibration:
        """Blend the calibrations of the tiles around, by nearness and by amount of tissue."""
        ys = np.arange(window.y, window.bottom, _CELL_PX) + _CELL_PX / 2
        xs = np.arange(window.x, window.right, _CELL_PX) + _CELL_PX / 2
        sums = np.zeros((len(ys), len(xs), 8))
        for tile in self.grid.touching(window):
            *values, tissue = self._survey(tile)
            down = np.maximum(0, 1 - np.abs((ys - tile.y) / TILE_PX - 0.5))
            across = np.maximum(0, 1 - np.abs((xs - tile.x) / TILE_PX - 0.5))
            sums += np.outer(down, across)[..., np.newaxis] * tissue * np.array([*values, 1])
        blend = (sums[..., :-1] / np.maximum(sums[..., -1:], 1e-12)).astype(np.float32)
        return Calibration(blend[..., :3], blend[..., 3:6], blend[..., 6])

    def _survey(self, tile: Box) -> tuple[float, ...]:
        """A tile's own scale, shift and threshold, and then its share of tissue."""
        if tile not in self._surveys:
            path = self._folder / "surveys" / f"{tile.x}_{tile.y}.json"
            self._surveys[tile] = tuple(recall_json(path, lambda: self._measure(tile)))
        return self._surveys[tile]

    def _measure(self, tile: Box) -> list[float]:
        # A sliver at the slide's edge is too little to calibrate on, so its window moves inward.
        window = self.grid.window(tile.x, tile.y).grown(MARGIN_PX).intersection(self.box) or tile
        coarser = max(1, round(SURVEY_MPP / self._mpp))
        size = max(1, round(window.width / coarser)), max(1, round(window.height / coarser))
        try:
            survey = self.slide.read(self.level0(window), size)
        except UnreadableRegionError:
            # The damage may be in a coarse level only.
            survey, _ = read_around_damage(self.slide, self.level0(window), window.size)
        calibration, tissue = calibrate(resize(survey, size), self._mpp * coarser)
        return [*np.concatenate(calibration, axis=None).tolist(), tissue]


@lru_cache(maxsize=128)
def _load_runs(path: Path, tile: Box) -> Runs:
    return Runs.from_bytes(path.read_bytes(), tile)

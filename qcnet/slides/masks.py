"""A candidate that is a mask image, at the slide's scale or a smaller one."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import Box, Size
from qcnet.formats.labelimage import MOST_PROBES, LabelImage
from qcnet.formats.mask_values import Labels, Meaning
from qcnet.formats.measurements import measurement_columns
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.geometries import PixelSets
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.polygonise import PixelRuns
from qcnet.nuclei.raster import draw_in_blocks
from qcnet.slides.reader import Slide

MAX_NUCLEUS_PX = 1024
"""A blob wider or taller than this, in mask pixels, is cut along a lattice of this pitch."""

_LEAST_DOWNSAMPLE = 1.25  # a mask nearer to the slide's size than this was cropped, not scaled
_ENOUGH_PLACES = 32


class MaskCandidate:
    """The nuclei of a mask image: each is a connected set of pixels with one value, its id.

    Args:
        types: By value, as `measurements` are.
    """

    def __init__(
        self,
        image: LabelImage,
        slide: Slide,
        types: Mapping[int, str],
        measurements: Mapping[int, Mapping[str, Any]],
    ):
        frame, scale = placement(image, slide)
        self._image, self._types, self._measurements = image, types, measurements
        self._origin = np.array([frame.x, frame.y])
        self._scale = np.array(scale)

    @property
    def notes(self) -> str:
        cut = self._image.meaning.cut
        return "" if cut is None else f"kept the values above {cut:g}"

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return draw_in_blocks(self._draw, box, size or box.size, float(self._scale.min()))

    def nuclei(self, box: Box) -> Nuclei:
        whole = Box(0, 0, *self._image.size)
        wanted = self._in_image(box).intersection(whole)
        if wanted is None:
            return Nuclei.of()
        # Pixels that meet only at a corner join if they carry an instance's number. In a binary
        # mask they do not, since the lines that part touching nuclei are often only that thick.
        corners = not self._image.meaning.binary
        for margin in (96, 256, MAX_NUCLEUS_PX):
            window = wanted.grown(margin).intersection(whole.grown(1)) or wanted
            runs, blobs = _reaching(PixelRuns.of(self._image.read(window)), corners, wanted, window)
            sides = (runs.starts == 0) | (runs.stops == window.width)
            if not (sides.any() or {0, window.height - 1} & {*runs.rows[:1], *runs.rows[-1:]}):
                break
        if (sheets := _sheets(runs, blobs)).any():
            runs, blobs = _reaching(_cut(runs, sheets, window), corners, wanted, window)
            runs = replace(runs, values=runs.values // 4)
        pixels = PixelSets.of(runs, blobs, window[:2], self._scale, self._origin)
        values = _values(pixels, runs)
        keys = values.tolist() if self._types or self._measurements else []
        types = [self._types.get(key, "") for key in keys] or ""
        measurements = measurement_columns([self._measurements.get(key, {}) for key in keys])
        return Nuclei.of(pixels, values, types, measurements)

    def processed(self, box: Box) -> bool:
        return True

    def landmarks(self, count: int) -> NDArray[np.float64]:
        rng = np.random.default_rng(0)
        found = [np.empty((0, 2))]
        for place in islice(self._image.likely_places(rng), MOST_PROBES):
            with suppress(UnreadableRegionError):
                marked = np.flatnonzero(self._image.read(place))
                if len(marked):
                    y, x = np.divmod(rng.choice(marked, count), place.width)
                    found.append(np.c_[x + place.x, y + place.y] + 0.5)
            if len(found) > _ENOUGH_PLACES:
                break
        return rng.permutation(np.concatenate(found))[:count] * self._scale + self._origin

    def _draw(self, box: Box, size: Size) -> NDArray[np.bool_]:
        window = self._in_image(box)
        marked = self._image.read(window) > 0
        if (self._scale != 1).any():
            # Sample finely enough to place the mask's pixel edges within an output pixel.
            across, down = (
                min(whole, 4 * max(wanted, stored))
                for whole, wanted, stored in zip(box.size, size, window.size, strict=True)
            )
            x = box.x + (np.arange(across) + 0.5) * box.width / across - self._origin[0]
            y = box.y + (np.arange(down) + 0.5) * box.height / down - self._origin[1]
            marked = marked.take((y // self._scale[1]).astype(int) - window.y, 0, mode="clip")
            marked = marked.take((x // self._scale[0]).astype(int) - window.x, 1, mode="clip")
        return resize_mask(marked, size)

    def _in_image(self, box: Box) -> Box:
        """The mask's pixels that a box touches."""
        corners = (np.reshape(box.corners, (2, 2)) - self._origin) / self._scale
        x, y = map(math.floor, corners[0])
        right, bottom = map(math.ceil, corners[1])
        return Box(x, y, right - x, bottom - y)


def nuclei_in(mask: ArrayLike, threshold: float | None = None, name: str = "The mask") -> Nuclei:
    """The nuclei of a 2-D array, by the rules for a mask in a file.

    Raises:
        SlideError: It holds probabilities, and no threshold from 0 to 1 is given.
    """
    meaning = Meaning.of([values := np.asarray(mask)], threshold, name)
    runs = PixelRuns.of(meaning.labels(values))
    pixels = PixelSets.of(runs, runs.connected(corners=not meaning.binary))
    return Nuclei.of(pixels, _values(pixels, runs))


def placement(image: LabelImage, slide: Slide) -> tuple[Box, tuple[float, float]]:
    """What a mask covers, the slide or its scanned area, and the slide pixels per mask pixel."""
    frames = (slide.box, slide.bounds)
    for frame in frames:
        if image.size == frame.size:
            return frame, (1, 1)
    width, height = image.size
    for frame in frames:
        # The downsamples that, after rounding either way, give both the width and the height.
        low = max(frame.width / (width + 1), frame.height / (height + 1))
        high = min(frame.width / max(width - 1, 0.5), frame.height / max(height - 1, 0.5))
        scale = frame.width / width, frame.height / height
        if low < high and min(scale) >= _LEAST_DOWNSAMPLE:
            whole = round(scale[0])
            return frame, (whole, whole) if low < whole < high else scale
    swapped = " Its axes may be swapped." if (height, width) == slide.size else ""
    raise SlideError(
        f"{image.path} is {width}×{height} pixels, the wrong shape for {slide.path.name}, which is "
        f"{slide.width}×{slide.height}.{swapped} Give a mask of that size, or an even reduction."
    )


def _reaching(runs: PixelRuns, corners: bool, box: Box, window: Box) -> tuple[PixelRuns, Labels]:
    """The runs of the blobs that have a pixel in the box, and the number of each one's blob."""
    blobs = runs.connected(corners)
    inside = runs.touching(Box(box.x - window.x, box.y - window.y, *box.size))
    kept = np.flatnonzero((np.bincount(blobs, inside) > 0)[blobs])
    return runs[kept], blobs[kept]


def _values(pixels: PixelSets, runs: PixelRuns) -> Labels:
    """The value that each nucleus has in the runs that it was made from."""
    values = np.empty(len(pixels), runs.values.dtype)
    values[pixels.runs.values] = runs.values
    return values


def _sheets(runs: PixelRuns, blobs: Labels) -> NDArray[np.bool_]:
    """Which runs are of a blob too large to be a nucleus."""
    large = np.zeros(blobs.max(initial=0) + 1, bool)
    for starts, stops in ((runs.rows, runs.rows + 1), (runs.starts, runs.stops)):
        least = np.full(len(large), np.iinfo(starts.dtype).max)
        np.minimum.at(least, blobs, starts)
        large[blobs[stops - least[blobs] > MAX_NUCLEUS_PX]] = True
    return large[blobs]


def _cut(runs: PixelRuns, sheets: NDArray[np.bool_], window: Box) -> PixelRuns:
    """Cut the sheets in the same places whatever the window.

    Each value is multiplied by four, and a sheet's gains 0 to 3 to differ from the cells around.
    """
    pitch = MAX_NUCLEUS_PX
    first, last = ((x + window.x) // pitch for x in (runs.starts, runs.stops - 1))
    counts = np.where(sheets, last - first + 1, 1)
    owner = np.arange(len(runs)).repeat(counts)
    column = np.arange(len(owner)) - (np.cumsum(counts) - counts - first)[owner]
    runs, sheets, left = runs[owner], sheets[owner], column * pitch - window.x
    cell = (runs.rows + window.y) // pitch % 2 * 2 + column % 2
    return PixelRuns(
        runs.rows,
        np.maximum(runs.starts, left),
        np.where(sheets, np.minimum(runs.stops, left + pitch), runs.stops),
        runs.values.astype(np.int64) * 4 + cell * sheets,
    )

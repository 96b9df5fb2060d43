"""A candidate that is a mask image, at the slide's scale or a smaller one."""

import math
from contextlib import suppress
from itertools import islice

import numpy as np
import scipy
import shapely
import skimage
from numpy.typing import NDArray

from qcnet.core.errors import SlideError, UnreadableRegionError
from qcnet.core.geometry import Box, Size
from qcnet.formats.labelimage import LabelImage, Labels
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.polygonise import polygonise
from qcnet.nuclei.raster import draw_in_blocks
from qcnet.slides.reader import Slide

MAX_NUCLEUS_PX = 1024
"""A blob wider or taller than this, in mask pixels, is cut along a lattice of this pitch."""

_LEAST_DOWNSAMPLE = 1.25  # a mask nearer to the slide's size than this was cropped, not scaled
_BINARY_VALUES = (1, 255, 65535)
_MOST_PROBES, _ENOUGH_PLACES = 512, 32


class MaskCandidate:
    """The nuclei of a mask image: each is a connected set of pixels with one value."""

    notes = ""

    def __init__(self, image: LabelImage, frame: Box, scale: tuple[float, float]):
        self._image = image
        self._origin = np.array([frame.x, frame.y])
        self._scale = np.array(scale)

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return draw_in_blocks(self._draw, box, size or box.size, float(self._scale.min()))

    def nuclei(self, box: Box) -> Nuclei:
        whole = Box(0, 0, *self._image.size)
        wanted = self._in_image(box).intersection(whole)
        if wanted is None:
            return Nuclei.of()
        for margin in (48, 256, MAX_NUCLEUS_PX):
            window = wanted.grown(margin).intersection(whole.grown(1)) or wanted
            blobs = _reaching(_blobs(self._image.read(window)), wanted.slices(window))
            if not (blobs[[0, -1]].any() or blobs[:, [0, -1]].any()):
                break
        if max(window.size) > MAX_NUCLEUS_PX:
            blobs = _reaching(_cut_sheets(blobs, window), wanted.slices(window))
        corner = np.array([window.x, window.y])
        return Nuclei.of(
            shapely.transform(
                polygonise(blobs), lambda points: (points + corner) * self._scale + self._origin
            )
        )

    def processed(self, box: Box) -> bool:
        return True

    def landmarks(self, count: int) -> NDArray[np.float64]:
        rng = np.random.default_rng(0)
        found = [np.empty((0, 2))]
        for place in islice(self._image.likely_places(rng), _MOST_PROBES):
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


def _blobs(values: Labels) -> Labels:
    """Number the connected sets of equal value.

    Pixels that meet only at a corner join if they carry an instance's number. In a binary mask
    they do not, since the lines that part touching nuclei are often only that thick.
    """
    binary = np.isin(values, _BINARY_VALUES)
    plain = skimage.measure.label(values * binary, connectivity=1)
    numbered = values * ~binary
    if not numbered.any():
        return plain
    instances, count = skimage.measure.label(numbered, connectivity=2, return_num=True)
    return np.where(binary, plain + count, instances)


def _reaching(blobs: Labels, inside: tuple[slice, slice]) -> Labels:
    """Renumber the blobs that have a pixel inside, and erase the others."""
    kept = np.zeros(blobs.max() + 1, bool)
    kept[blobs[inside]] = True
    kept[0] = False
    return (np.cumsum(kept, dtype=np.int32) * kept)[blobs]


def _cut_sheets(blobs: Labels, window: Box) -> Labels:
    """Cut what is too large to be a nucleus, in the same places whatever the window."""
    spans = [
        max(axis.stop - axis.start for axis in place) for place in scipy.ndimage.find_objects(blobs)
    ]
    sheets = np.array([0, *spans]) > MAX_NUCLEUS_PX
    if not sheets.any():
        return blobs
    rows, columns = np.ogrid[window.y : window.bottom, window.x : window.right]
    cell = (rows // MAX_NUCLEUS_PX % 2 * 2 + columns // MAX_NUCLEUS_PX % 2).astype(np.int8)
    return skimage.measure.label(blobs * 4 + cell * sheets[blobs], connectivity=2)

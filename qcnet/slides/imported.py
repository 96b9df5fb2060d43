"""Opening another tool's segmentation as a candidate."""

from functools import partial
from pathlib import Path

from qcnet.core.disk_cache import recall
from qcnet.core.errors import SlideError
from qcnet.core.files import digest, fingerprint
from qcnet.core.geometry import Box
from qcnet.formats.labelimage import LabelImage
from qcnet.formats.names import mask_format
from qcnet.nuclei.candidate import Imported
from qcnet.slides.masks import MaskCandidate, placement
from qcnet.slides.objects import import_nuclei, source_for
from qcnet.slides.polygon_index import PolygonIndex
from qcnet.slides.polygons import PolygonCandidate
from qcnet.slides.reader import Slide

_VERSION = 2
"""Part of every cache key. Raise it when the same file would be imported differently."""


def open_import(path: Path, slide: Slide, cache: Path, threshold: float | None = None) -> Imported:
    """Open a file or folder of any format in `formats.names` as a segmentation of `slide`.

    Args:
        cache: A folder for what is derived from the file. Processes may share it.
        threshold: Where to cut a map of probabilities, from 0 to 1.
    """
    if not path.exists():
        raise SlideError(f"{path} does not exist. Check the path given for {slide.path.name}.")
    if not mask_format(path):
        source = source_for(path, slide)
        key = digest(_VERSION, path.resolve(), fingerprint(path), source.slide)
        write = partial(import_nuclei, source)
        return PolygonCandidate(recall(cache / f"{key}.nuclei", write, _whole_index))
    image = original = LabelImage(path, threshold=threshold)
    placement(image, slide)  # before any copy is made
    if not image.random_access:
        key = digest(_VERSION, path.resolve(), fingerprint(path), threshold)
        image = recall(cache / f"{key}.tif", image.write_tiled, _whole_copy)
    return MaskCandidate(image, slide, original.pixels.types, original.pixels.measurements)


def _whole_index(path: Path) -> PolygonIndex:
    index = PolygonIndex(path)
    len(index)  # its header ends the file
    return index


def _whole_copy(path: Path) -> LabelImage:
    image = LabelImage(path)
    image.read(Box(image.size[0] - 1, image.size[1] - 1, 1, 1))  # the last tile ends the file
    return image

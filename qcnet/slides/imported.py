"""Opening another tool's segmentation as a candidate."""

from functools import partial
from pathlib import Path

from qcnet.core.disk_cache import recall
from qcnet.core.errors import SlideError
from qcnet.core.files import digest, fingerprint
from qcnet.core.geometry import Box
from qcnet.formats import labelimage
from qcnet.nuclei.candidate import Imported
from qcnet.slides.masks import MaskCandidate, placement
from qcnet.slides.objects import import_nuclei, source_for
from qcnet.slides.polygons import PolygonCandidate, PolygonIndex
from qcnet.slides.reader import Slide

_VERSION = 1
"""Part of every cache key. Raise it when the same file would be imported differently."""


def open_import(path: Path, slide: Slide, cache: Path, threshold: float | None = None) -> Imported:
    """Open a mask image, a polygon file or a QuIP folder as a segmentation of `slide`.

    Args:
        cache: A folder for what is derived from the file. Processes may share it.
    """
    if not path.exists():
        raise SlideError(f"{path} does not exist. Check the path given for {slide.path.name}.")
    if path.is_dir() or path.suffix.lower() not in labelimage.SUFFIXES:
        source = source_for(path, slide)
        key = digest(_VERSION, path.resolve(), fingerprint(path), source.slide, slide.mpp)
        write = partial(import_nuclei, source, min(slide.mpp))
        return PolygonCandidate(recall(cache / f"{key}.sqlite", write, _whole_index))
    image = labelimage.LabelImage(path)
    frame, scale = placement(image, slide)
    if not image.random_access:
        key = digest(_VERSION, path.resolve(), fingerprint(path))
        image = recall(cache / f"{key}.tif", image.write_tiled, _whole_copy)
    return MaskCandidate(image, frame, scale)


def _whole_index(path: Path) -> PolygonIndex:
    index = PolygonIndex(path)
    len(index)  # SQLite notices a short file on its first query
    return index


def _whole_copy(path: Path) -> labelimage.LabelImage:
    image = labelimage.LabelImage(path)
    image.read(Box(image.size[0] - 1, image.size[1] - 1, 1, 1))  # the last tile ends the file
    return image

"""COCO: a detector's list of results, or a data set with `images` and `annotations`."""

from collections.abc import Iterator
from itertools import batched, chain
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from qcnet.formats.json_cursor import JsonCursor, has_key, member
from qcnet.formats.shapes import Role, Shape, Source
from qcnet.nuclei.nuclei import Outlines
from qcnet.nuclei.polygonise import Numbers, PixelRuns

_DESCRIBING = {"id", "image_id", "category_id", "segmentation", "bbox", "iscrowd"}
_BATCH = 512
_MOST_RUNS = 2_000_000
"""For a batch: far more than nuclei need, and few enough for memory."""


def recognises(source: Source) -> bool:
    return has_key(source, "image_id", "segmentation", "images")


def read(source: Source) -> Iterator[Shape]:
    """This slide's objects. Each is a run-length mask of the slide's size, or polygons."""
    listed = JsonCursor(source).peek() == "["
    categories = () if listed else member(source, "categories") or ()
    names = {each["id"]: each["name"] for each in categories}
    image = _image(source, listed)
    own = (each for each in enumerate(_objects(source, listed)) if each[1].get("image_id") == image)
    for batch in batched(own, _BATCH, strict=False):
        masks, counts = [], []
        for position, found in batch:
            if "segmentation" not in found:
                raise source.error("holds boxes, not outlines", "Give the segmentation results.")
            key, kind = found.get("id", position), found.get("category_id")
            measured = {name: each for name, each in found.items() if name not in _DESCRIBING}
            shape = Shape(Role.NUCLEUS, None, key, names.get(kind, kind), measured, None)
            if isinstance(stored := found["segmentation"], list):
                shape.outline = [[list(ring)] for ring in stored]
                yield shape
            elif len(edges := _edges(stored, source)):
                shape.traced = False
                masks.append(shape)
                counts.append(edges)
            else:
                source.skipped["objects without area"] += 1
        for shape, outline in zip(masks, _outlines(counts, source), strict=True):
            shape.outline = outline
            yield shape


def _objects(source: Source, listed: bool) -> Iterator[dict[str, Any]]:
    cursor = JsonCursor(source)
    yield from chain.from_iterable(
        cursor.runs(Any) if listed else cursor.runs_under("annotations", Any)
    )
    cursor.finish()


def _image(source: Source, listed: bool) -> object:
    """The id of the file's one image, or of the one named as the slide is."""
    if not listed and (images := member(source, "images")):
        names = {each["id"]: each.get("file_name", each["id"]) for each in images}
    else:
        names = {each.get("image_id"): each.get("image_id") for each in _objects(source, listed)}
    files = {key: PureWindowsPath(str(name)) for key, name in names.items()}  # either separator
    same = [key for key, file in files.items() if source.slide.name in (file.name, file.stem)]
    if len(same) == 1 or len(names) <= 1:
        return next(iter(same or names), None)
    raise source.error(
        f"covers {len(names):,} images, of which {len(same)} are called {source.slide.name}",
        'Split it by image_id, or save {"images": [...], "annotations": RESULTS} with file names.',
    )


def _edges(mask: dict[str, Any], source: Source) -> Numbers:
    """Where a mask turns on and off, counting down each column in turn."""
    (height, width), counts = mask["size"], mask["counts"]
    if (width, height) != source.slide.size:
        raise source.error(
            f"was made for an image of {width!r}×{height!r} pixels, "
            f"not {source.slide.size[0]}×{source.slide.size[1]}",
            "Give this slide's own results.",
        )
    lengths = np.array(_decoded(counts) if isinstance(counts, str) else counts, np.int64)
    if lengths.ndim > 1 or (lengths < 0).any() or sum(lengths.tolist()) != width * height:
        raise ValueError("a mask's runs do not add up to its size")
    places, repeats = np.unique(lengths.cumsum()[: len(lengths) // 2 * 2], return_counts=True)
    return places[repeats % 2 == 1]  # a run of no length changes nothing


def _decoded(text: str) -> list[int]:
    """Five bits to a character, lowest first. After three, each is a change from two back."""
    lengths: list[int] = []
    value = shift = 0
    for code in text.encode():
        value |= (code - 48 & 31) << shift
        shift += 5
        if shift > 60:
            raise ValueError("a mask's run is too long")
        if not code - 48 & 32:
            value -= (code - 48 & 16) << shift - 4
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


def _outlines(masks: list[Numbers], source: Source) -> Outlines:
    """Trace all at once, with columns for rows and each mask below the last."""
    width, height = source.slide.size
    edges = [each + number * (width + 1) * height for number, each in enumerate(masks)]
    starts, stops = np.concatenate([np.empty(0, int), *edges]).reshape(-1, 2).T
    counts = (stops - 1) // height - starts // height + 1
    if counts.sum() > _MOST_RUNS:
        raise source.error("has masks far larger than nuclei", "Give the nuclei alone.")
    run = np.arange(len(starts)).repeat(counts)
    rows = np.arange(len(run)) - (np.cumsum(counts) - counts - starts // height)[run]
    spans = ((each[run] - rows * height).clip(0, height) for each in (starts, stops))
    runs = PixelRuns(rows, next(spans), next(spans), np.ones_like(rows))
    return runs.outlines(rows // (width + 1), lambda yx: np.c_[yx[:, 1] % (width + 1), yx[:, 0]])

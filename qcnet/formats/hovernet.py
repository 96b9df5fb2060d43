"""HoVer-Net's JSON: `{"mag": 40, "nuc": {id: {"contour": [[x, y], ...], "type": 1}}}`."""

from collections.abc import Iterator
from typing import Any, TypedDict

import msgspec

from qcnet.formats.coordinates import as_text
from qcnet.formats.json_cursor import JsonCursor, has_key, member
from qcnet.formats.shapes import Role, Shape, Source


class Cell(TypedDict, total=False):
    """`bbox` is ignored, since slide mode mixes up the axes there."""

    contour: msgspec.Raw
    type: Any
    type_prob: Any


def recognises(source: Source) -> bool:
    return has_key(source, "mag", "nuc")


def read(source: Source) -> Iterator[Shape]:
    source.scale, source.traced_pixel = _scale(source), 1
    for run in JsonCursor(source).runs_under("nuc", Cell):
        for key, cell in run.items():
            yield nucleus(cell, key, cell.get("type"))


def nucleus(cell: Cell, key: object, kind: object) -> Shape:
    measurements = {"type_prob": cell.get("type_prob")}
    return Shape(Role.NUCLEUS, as_text(cell["contour"]), key, kind, measurements, True)


def _scale(source: Source) -> float:
    """Level-0 pixels for each pixel at the file's magnification."""
    magnification = member(source, "mag")
    if magnification is None and source.slide.whole_slide:
        raise source.error(
            "has no magnification, so its coordinates belong to one tile, not to a whole slide",
            "Run HoVer-Net in wsi mode, or give that tile as the slide.",
        )
    if magnification is None:
        return 1.0
    if not 0.1 <= float(magnification) <= 1000:
        raise source.error(f"has an impossible magnification, {float(magnification):g}")
    return source.slide.power / float(magnification)

"""HoVer-Net's JSON: `{"mag": 40, "nuc": {id: {"contour": [[x, y], ...]}}}`."""

from collections.abc import Iterator

from qcnet.formats.shapes import Role, Shape, Source, flatten
from qcnet.formats.streams import JsonCursor


def read(source: Source) -> Iterator[Shape]:
    """Each nucleus's contour. Its `bbox` is ignored, since slide mode mixes up the axes there."""
    source.scale = _scale(source)
    cursor = JsonCursor(source)
    for key in cursor.members():
        if key != "nuc":
            cursor.value()
            continue
        for _ in cursor.members():
            yield Shape(Role.NUCLEUS, [[flatten(cursor.value()["contour"])]], traced=True)
    cursor.finish()


def _scale(source: Source) -> float:
    """Level-0 pixels for each pixel at the file's magnification, which may come last."""
    cursor = JsonCursor(source)
    magnification = None
    for key in cursor.members():
        if key == "mag":
            magnification = cursor.value()
            break
        if key != "nuc":
            cursor.value()
            continue
        for _ in cursor.members():
            cursor.value()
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

"""CellViT's `cells.json`: `{"type_map": {...}, "cells": [...]}`, with cells like HoVer-Net's."""

from collections.abc import Iterator
from itertools import chain

from qcnet.formats.hovernet import Cell, nucleus
from qcnet.formats.json_cursor import JsonCursor, has_key, member
from qcnet.formats.shapes import Shape, Source


def recognises(source: Source) -> bool:
    return has_key(source, "wsi_metadata", "type_map", "cells")


def read(source: Source) -> Iterator[Shape]:
    source.offset = source.slide.origin  # its patches are cut from the scanned area
    # The first CellViT maps names to numbers, and later ones numbers to names.
    pairs = (member(source, "type_map") or {}).items()
    names = dict((float(a), b) if isinstance(b, str) else (b, a) for a, b in pairs)
    cells = chain.from_iterable(JsonCursor(source).runs_under("cells", Cell))
    for position, cell in enumerate(cells):
        if "contour" not in cell:
            raise source.error("lists cells without outlines", "Give CellViT's cells.json.")
        kind = cell.get("type")
        yield nucleus(cell, position, names.get(kind, kind))

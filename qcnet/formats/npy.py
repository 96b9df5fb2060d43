"""NumPy's .npy: HoVer-Net's plain arrays, and Cellpose's `_seg.npy`, a pickled dictionary."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from qcnet.core.errors import SlideError
from qcnet.formats.pickles import unpickle
from qcnet.formats.pixels import MAX_PIECE_BYTES, Pixels, plane_shape
from qcnet.formats.variables import from_variables

_WITH_TYPES = (2, 5)
"""Channels in HoVer-Net's layout: instances and types, after red, green and blue if there are 5."""


def pixels(path: Path) -> Pixels:
    with path.open("rb") as file:
        headers = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
        shape, _, dtype = headers[np.lib.format.read_magic(file)[0]](file)
        start = file.tell()
    if dtype.hasobject:
        match unpickle(path, start):
            case [dict() as variables]:
                return from_variables(variables, path)
        raise SlideError(
            f"{path} holds Python objects, but no dictionary with a mask. "
            "Save the mask alone, with numpy.save(PATH, mask)."
        )
    array, shape = np.load(path, mmap_mode="r"), plane_shape(shape)
    if len(shape) == 3 and shape[2] in _WITH_TYPES and array.nbytes <= MAX_PIECE_BYTES:
        *_, labels, types = np.moveaxis(array.reshape(shape), 2, 0)
        return from_variables({"inst_map": labels, "type_map": types}, path)
    # Mapping it afresh for each piece lets the memory go.
    return replace(
        Pixels.of(array, path),
        read=lambda box: np.array(Pixels.of(np.load(path, mmap_mode="r"), path).read(box)),
    )

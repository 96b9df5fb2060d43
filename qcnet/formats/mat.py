"""MATLAB's .mat, as HoVer-Net writes it for each image: `inst_map`, `inst_uid` and `inst_type`."""

import math
from pathlib import Path

import scipy

from qcnet.core.errors import SlideError
from qcnet.formats.pixels import MAX_PIECE_BYTES, Pixels
from qcnet.formats.variables import TYPE_NAMES, from_variables, mask_name

_NOT_NUMBERS = ("cell", "struct", "object", "char", "sparse", "function", "opaque")


def pixels(path: Path) -> Pixels:
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            raise SlideError(f"{path} is in MATLAB's HDF5 layout. Save it with save(PATH, '-v7').")
        listed = scipy.io.whosmat(file)
        shapes = {name: shape for name, shape, kind in listed if kind not in _NOT_NUMBERS}
        wanted = [mask_name(shapes, path), *(name for name in TYPE_NAMES if name in shapes)]
        if max(math.prod(shapes[name]) for name in wanted) > MAX_PIECE_BYTES // 4:
            raise SlideError(f"{path} is too large to decode at once. Save it as a tiled TIFF.")
        return from_variables(scipy.io.loadmat(file, variable_names=wanted), path)

"""Masks kept among other named arrays, as HoVer-Net, Cellpose and public data sets keep them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.formats.pixels import Pixels

MASK_NAMES = ("inst_map", "masks")
TYPE_NAMES = ("inst_uid", "id", "inst_type", "class", "type_map")


def mask_name(shapes: Mapping[str, tuple[int, ...]], path: Path) -> str:
    """Which variable is the mask: one with a usual name, or else the only image."""
    images = [name for name, shape in shapes.items() if sum(side > 4 for side in shape) >= 2]
    for name in (*MASK_NAMES, *(images if len(images) == 1 else ())):
        if name in shapes:
            return name
    raise SlideError(
        f"{path} has no array called {' or '.join(MASK_NAMES)}, among {list(shapes)[:8]}. "
        "Save the mask under one of those names."
    )


def from_variables(variables: Mapping[str, Any], path: Path) -> Pixels:
    arrays = {name: each for name, each in variables.items() if isinstance(each, np.ndarray)}
    labels = arrays[mask_name({name: each.shape for name, each in arrays.items()}, path)]
    types = arrays.get("inst_type", arrays.get("class"))
    values = arrays.get("inst_uid", arrays.get("id"))
    if values is None and "type_map" in arrays:
        values, types = _commonest(labels, arrays["type_map"])
    if types is None:
        return Pixels.of(labels, path)
    values = np.arange(1, types.size + 1) if values is None else values
    pairs = zip(values.ravel().tolist(), types.ravel().tolist(), strict=True)
    return Pixels.of(labels, path, {int(value): f"{kind:g}" for value, kind in pairs})


def _commonest(labels: NDArray[Any], types: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values that have a type, and the one under most of each one's pixels."""
    labels, types = labels.ravel(), types.ravel()
    marked = (labels > 0) & (types > 0)
    pairs = labels[marked].astype(np.int64) << 16 | types[marked].astype(np.uint16)
    pairs, counts = np.unique(pairs, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    values, firsts = np.unique(pairs >> 16, return_index=True)
    return values, pairs[firsts] & 0xFFFF

"""Label arrays in Zarr 2 or 3: bare, as InstanSeg and HoVer-NeXt write them, or in OME-Zarr."""

from pathlib import Path
from typing import Any

import msgspec
import zarr
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box
from qcnet.formats.pixels import Pixels, check_plane
from qcnet.formats.shapes import first_of

_TYPE_KEYS = ("type", "class", "classification")


def pixels(path: Path) -> Pixels:
    if path.is_dir():
        store: Any = zarr.storage.LocalStore(path, read_only=True)
    else:
        store = zarr.storage.ZipStore(path, mode="r")
    array, described = _labels(zarr.open(store, mode="r"), path)
    check_plane(array.shape, path)
    down, across = [axis for axis, side in enumerate(array.shape) if side > 1 or array.ndim == 2]

    def read(box: Box) -> NDArray[Any]:
        index: list[int | slice] = [0] * array.ndim
        index[down], index[across] = slice(box.y, box.bottom), slice(box.x, box.right)
        return array[tuple(index)][..., None]

    types, measurements = _hovernext_types(path), {}
    for properties in described.get("properties", ()):
        value = int(properties["label-value"])
        types[value] = str(first_of(properties, _TYPE_KEYS))
        numbers = properties.keys() - {"label-value", *_TYPE_KEYS}
        measurements[value] = {key: properties[key] for key in sorted(numbers)}
    return Pixels(
        (array.shape[across], array.shape[down]),
        (array.chunks[across], array.chunks[down]),
        array.dtype.itemsize,
        read,
        types=types,
        measurements=measurements,
    )


def _labels(node: Any, path: Path) -> tuple[Any, dict[str, Any]]:
    """The array at full size, and what OME-Zarr says of its values."""
    if isinstance(node, zarr.Array):
        return node, {}
    if "labels" in node and isinstance(node["labels"], zarr.Group):
        return _labels(node["labels"], path / "labels")
    attributes = node.attrs.get("ome", node.attrs)
    if "multiscales" in attributes:
        base = attributes["multiscales"][0]["datasets"][0]["path"]
        return node[base], attributes.get("image-label", {})
    names = attributes.get("labels") or sorted(node.keys())
    if len(names) != 1:
        raise SlideError(
            f"{path} holds {len(names)} arrays or groups: {names[:8]}. "
            "Give the folder of the one with the nuclei."
        )
    return _labels(node[names[0]], path / names[0])


def _hovernext_types(path: Path) -> dict[int, str]:
    """HoVer-NeXt lists each value's class, and then its centre, in a file beside the array."""
    listed = path.with_name("class_inst.json")
    if path.name != "pinst_pp.zip" or not listed.exists():
        return {}
    found = msgspec.json.decode(listed.read_bytes(), type=dict[int, tuple[int, msgspec.Raw]])
    return {value: str(kind) for value, (kind, _) in found.items()}

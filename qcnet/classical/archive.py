"""The `.skops` container: a zip of `schema.json` and `.npy` files.

Only plain values and arrays are written. An object in a file is read as a dict of its attributes,
so no class is imported or built, and no library's release can put a checkpoint out of reach.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from qcnet.core.card import unreadable, vet_archive
from qcnet.core.files import atomic


def write(path: Path, stored: dict[str, Any]) -> None:
    """Write nested dicts of arrays and of what JSON can hold, atomically."""

    def node(value: object) -> dict[str, Any]:
        if isinstance(value, dict):
            keys = _node("list", "List", content=[_node("str", "Type")] * len(value))
            content = {key: node(each) for key, each in value.items()}
            return _node("dict", "Dict", content=content, key_types=keys)
        if not isinstance(value, np.ndarray):
            return _node("str", "Json", content=json.dumps(value), is_json=True)
        with archive.open(name := f"{len(archive.filelist)}.npy", "w", force_zip64=True) as file:
            np.save(file, value, allow_pickle=False)
        return _node("ndarray", "NdArray", __module__="numpy", type="numpy", file=name)

    with (
        atomic(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        schema = node(stored) | {"protocol": 2, "_skops_version": "0.16.0"}
        archive.writestr("schema.json", json.dumps(schema))


def read(path: Path) -> Any:
    """What a file holds, as dicts, lists, arrays and plain values."""

    def value(node: dict[str, Any]) -> Any:
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(node["content"])
            case "DictNode":
                return {key: value(each) for key, each in node["content"].items()}
            case "ListNode" | "TupleNode":
                return [value(each) for each in node["content"]]
            case "ObjectNode":
                return value(node["content"])
            case "NdArrayNode":
                with archive.open(node["file"]) as file:
                    return np.lib.format.read_array(file, allow_pickle=False)
        raise ValueError(f"A {node['__loader__']} is no part of a model.")

    vet_archive(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return value(json.loads(archive.read("schema.json")))
    except Exception as error:  # a damaged file fails in any way at all
        raise unreadable(path) from error


def _node(name: str, loader: str, **fields: object) -> dict[str, Any]:
    return {"__class__": name, "__module__": "builtins", "__loader__": f"{loader}Node", **fields}

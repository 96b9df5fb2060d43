"""The formats that a candidate may have. To add one, write its module and give it a row here."""

from pathlib import Path

MASKS = {
    "png": (".png",),
    "tiff": (".tif", ".tiff", ".btf", ".tf8"),
    "npy": (".npy",),
    "mat": (".mat",),
    "zarr_labels": (".zarr", ".zarr.zip", "pinst_pp.zip"),
}
"""Each module, with how its files' names end. Its `pixels(path)` gives `formats.pixels.Pixels`."""

OUTLINES = {
    "quip": (),
    "geoparquet": (".parquet", ".geoparquet"),
    "tiatoolbox": (".db", ".dat"),
    "hovernet": (".json",),
    "cellvit": (".json",),
    "histomicstk": (".json", ".anot"),
    "coco": (".json",),
    "qupath": (".geojson", ".json"),
    "aperio": (".xml", ".annotations"),
    "asap": (".xml",),
}
"""Likewise, but the endings only find files in a folder. A file goes to the first module whose
`recognises(source)` is true, and its `read(source)` yields `formats.shapes.Shape`s."""

_ENDINGS = (*(each for endings in OUTLINES.values() for each in endings), ".gz", ".zip")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_SIDE_FILES = (
    *("cell_detection.json", "cell_detection.geojson", "metadata.json"),  # CellViT
    *("_inst.zip", "_cls.zip", "class_inst.json"),  # HoVer-NeXt
    *("_flows.tif", "_dp.tif", "_outlines.png", "_cp_output.png", "_rois.zip"),  # Cellpose
    *("pred_map.npy", "file_map.dat"),  # HoVer-Net, TIAToolbox
)


def mask_format(path: Path) -> str | None:
    """The module that reads this path as a mask, if one does."""
    if path.is_dir() and any((path / name).exists() for name in _ZARR_METADATA):
        return "zarr_labels"
    name = path.name.lower()
    return next((module for module, endings in MASKS.items() if name.endswith(endings)), None)


def is_candidate(path: Path) -> bool:
    """Whether a path is named like a segmentation, and not like what tools write beside one."""
    name = path.name.lower()
    if name.endswith(_SIDE_FILES):
        return False
    if name.endswith(_ENDINGS) or mask_format(path):
        return True
    return path.is_dir() and any(path.glob("*-algmeta.json"))  # QuIP's tiles

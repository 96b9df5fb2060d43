"""Which files and folders can be candidates, told without opening them."""

from pathlib import Path

CANDIDATE_SUFFIXES = {
    ".annotations", ".btf", ".dat", ".db", ".geojson", ".gz", ".json", ".mat", ".npy", ".parquet",
    ".png", ".tf8", ".tif", ".tiff", ".xml", ".zarr", ".zip",
}  # fmt: skip


def is_candidate(path: Path) -> bool:
    """Whether a path has the name of a segmentation, or is a folder of QuIP's tiles."""
    if path.suffix.lower() in CANDIDATE_SUFFIXES:
        return True
    return path.is_dir() and any(path.glob("*-algmeta.json"))

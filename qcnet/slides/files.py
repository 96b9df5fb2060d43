"""Which files are slides, and which other files belong to them. No pixels are read here."""

import configparser
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from qcnet.core.errors import SlideError

SUFFIXES = {
    ".avs", ".bif", ".bmp", ".btf", ".czi", ".dcm", ".jpeg", ".jpg", ".mrxs", ".ndpi", ".png",
    ".qptiff", ".scn", ".svs", ".svslide", ".tf2", ".tf8", ".tif", ".tiff", ".vms", ".vmu",
}  # fmt: skip

_LONGEST_INDEX = 16 << 20


class _Instance(NamedTuple):
    """One file of a DICOM series. Of a level, `width` is the whole image's; otherwise it is 0."""

    width: int
    resampled: bool
    uid: str
    series: str


def slide_files(path: Path) -> list[Path]:
    """All the files of the slide that `path` opens, in an order that renaming does not change.

    Raises:
        SlideError: One is missing.
    """
    files = named_files(path)
    for file in files:
        if not file.is_file():
            raise SlideError(
                f"{path} does not exist. Check the path of this slide."
                if file == path
                else f"{path} is one of several files, and {file} is missing. Copy them all."
            )
    base = _instance(files[0]) if path.suffix.lower() == ".dcm" else None
    if base and (base.resampled or not base.width):
        raise SlideError(
            f"{path} is one of a DICOM series, and the file with its full resolution is missing. "
            "Copy the whole series into one folder."
        )
    return files


def named_files(path: Path) -> list[Path]:
    """The files that a slide should have, whether or not they are there."""
    match path.suffix.lower():
        case _ if not path.is_file():
            return [path]
        case ".mrxs":  # itself only a thumbnail, which would pass for a plain image
            index = path.with_suffix("") / "Slidedat.ini"
            return [path, index, *_listed(index, "file_", "indexfile")]
        case ".vms" | ".vmu":
            return [path, *_listed(path, "imagefile", "mapfile")]
        case ".dcm":
            beside = (each for each in path.parent.iterdir() if each.suffix.lower() == ".dcm")
            return next((each for each in dicom_series(beside) if path in each), [path])
        case _ if ".ome." in path.name.lower():
            return _ome_parts(path)
    return [path]


def accessories(path: Path) -> list[Path]:
    """What lies beside a slide and is no slide itself: its own files, and pictures of its label."""
    match path.suffix.lower():
        case ".mrxs":
            return [path.with_suffix("")]
        case ".vms" | ".vmu":
            return named_files(path)[1:] + _listed(path, "macroimage", "optimisationfile")
    return [each for each in named_files(path) if each != path]


def dicom_series(files: Iterable[Path]) -> list[list[Path]]:
    """DICOM files by folder and series, largest level first. An unreadable one stands alone."""
    found = defaultdict(list)
    for file in files:
        instance = _instance(file)
        found[(file.parent, instance.series) if instance else file].append((instance, file))
    return [[file for _, file in sorted(each, reverse=True)] for each in found.values()]


def _instance(path: Path) -> _Instance | None:
    return _read_instance(path, path.stat().st_ctime_ns) if path.is_file() else None


@lru_cache(maxsize=1 << 16)
def _read_instance(path: Path, version: int) -> _Instance | None:
    from pydicom import dcmread  # seldom needed, and a config error waits for this module

    tags = ["ImageType", "SOPInstanceUID", "SeriesInstanceUID", "TotalPixelMatrixColumns"]
    try:
        found = dcmread(path, stop_before_pixels=True, specific_tags=[*tags])
        kind, uid, series, width = (found[tag].value for tag in tags)
        return _Instance(width * ("VOLUME" in kind), "RESAMPLED" in kind, str(uid), str(series))
    except Exception:  # the reader will say what is wrong with it
        return None


def _listed(index: Path, *keys: str) -> list[Path]:
    """The files that an INI file names, under keys that begin so."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        with index.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            parser.read_string(file.read(_LONGEST_INDEX))
    except OSError, configparser.Error:
        return []  # as above
    return [
        index.parent / name
        for section in parser.values()
        for key, name in section.items()
        if name and key.startswith(keys) and key != "file_count"
    ]


def _ome_parts(path: Path) -> list[Path]:
    """The files that hold the first image's channels, which Bio-Formats may write one to a file."""
    from tifffile import tiffcomment

    try:
        root = ElementTree.fromstring(tiffcomment(path) or "")
    except Exception:  # as above
        return [path]
    for image in root.iterfind("{*}Image"):
        parts = {each.text: each.get("FileName", "") for each in image.iterfind(".//{*}UUID")}
        if root.get("UUID") in parts:  # by which a file knows itself, if renamed
            own = root.get("UUID")
            return [path if uuid == own else path.parent / name for uuid, name in parts.items()]
    return [path]

"""The slides that a command is given: manifests, slide files and folders of slides."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import QcnetError, require
from qcnet.core.progress import say
from qcnet.core.records import MAX_CLASSES, VERDICTS, SlideEntry
from qcnet.formats.table import read_table

DEFAULT_GAINS = (0.7, 1.0)
MPP_RANGE = (0.01, 100.0)
MAX_SLIDES = 200_000

_LONGEST_PATH = 4000
_MANIFEST_SUFFIXES = {".csv", ".tsv", ".txt"}
_SLIDE_SUFFIXES = {
    ".avs", ".bif", ".czi", ".dcm", ".jpeg", ".jpg", ".mrxs", ".ndpi", ".png", ".scn", ".svs",
    ".svslide", ".tif", ".tiff", ".vms", ".vmu",
}  # fmt: skip
_COLUMNS = ("slide", "patient", "split", "mpp", "regions", "label", "truth")
_CANDIDATE = re.compile(r"candidate\s*:\s*(.+)", re.IGNORECASE)
_SPLITS = {"train": "train", "training": "train"} | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), "test"
)


def read_inputs(
    inputs: Iterable[str | Path],
    mpp: float | None = None,
    gains: Sequence[float] | None = None,
) -> list[SlideEntry]:
    """List the slides in the inputs, without opening any.

    Args:
        mpp: For slides whose manifest and file give no resolution.
        gains: The built-in segmenter's gains, for slides that come without candidates.
    """
    entries = [entry for path in inputs for entry in _read_input(Path(path))]
    require(entries, "No slides were given. Name a manifest, slide files or a folder of slides.")
    _refuse_namesakes(entries)
    if not any(entry.candidates for entry in entries):
        built_in = {f"gain{float(gain)}": float(gain) for gain in gains or DEFAULT_GAINS}
        entries = [replace(entry, candidates=built_in) for entry in entries]
    return [replace(entry, default_mpp=mpp) for entry in entries]


def candidates_of(entries: Sequence[SlideEntry]) -> dict[str, Path | float]:
    """Every candidate's name, in the order of the columns, with one slide's source of it."""
    fullest = max(entries, key=lambda entry: len(entry.candidates))
    return {
        name: source for each in (fullest, *entries) for name, source in each.candidates.items()
    }


def has_imports(entries: Iterable[SlideEntry]) -> bool:
    """Whether any slide has a candidate from a file."""
    return any(isinstance(each, Path) for entry in entries for each in entry.candidates.values())


def _read_input(path: Path) -> list[SlideEntry]:
    if path.is_dir():
        slides = [
            each
            for each in sorted(path.iterdir())
            if each.suffix.lower() in _SLIDE_SUFFIXES and not each.name.startswith(".")
        ]
        require(slides, f"{path} holds no slides. Name the folder they are in, or a manifest.")
        return [SlideEntry(each.absolute()) for each in slides]
    require(path.exists(), f"{path} does not exist. Check the path.")
    require(
        path.suffix.lower() not in {".xls", ".xlsx", ".ods"},
        f"{path} is a workbook. Save the manifest as 'CSV UTF-8'.",
    )
    if path.suffix.lower() in _MANIFEST_SUFFIXES:
        return _read_manifest(path)
    return [SlideEntry(path.absolute())]


def _read_manifest(path: Path) -> list[SlideEntry]:
    table = read_table(path, "slide")
    columns = _columns(path, table.header)
    require(table.rows, f"{path} lists no slides. Add a row for each below the header.")
    require(len(table.rows) <= MAX_SLIDES, f"{path} lists over {MAX_SLIDES:,} slides. Split it.")
    entries = []
    for line, cells in table.rows:
        row = {column: cell for column, cell in zip(columns, cells, strict=True) if cell}
        entries.append(_entry(row, path.absolute().parent, f"{path}, line {line}"))
    for match in filter(None, map(_CANDIDATE.match, columns)):
        require(
            any(match[1] in entry.candidates for entry in entries),
            f"{path} has a column '{match[0]}' but no file in it. Fill it in or remove it.",
        )
    if 0 < len(unnamed := [each for each in entries if not each.patient]) < len(entries):
        say(  # as merged cells in a spreadsheet leave them
            f"{path} names no patient for {len(unnamed)} of its slides, such as {unnamed[0].id}. "
            "Each counts as a patient of its own when slides are split."
        )
    return entries


def _columns(path: Path, header: list[str]) -> list[str]:
    """Each column's standard name. Others are the user's own, unless they look like a slip."""
    columns = [
        f"candidate:{match[1]}" if (match := _CANDIDATE.fullmatch(name)) else name.casefold()
        for name in header
    ]
    require(
        sum(column.startswith("candidate:") for column in columns) <= MAX_CLASSES,
        f"{path} has over {MAX_CLASSES} candidates. Remove some.",
    )
    absent = [name for name in _COLUMNS if name not in columns]
    folded = [column.casefold() for column in columns]
    for name, column in zip(header, folded, strict=True):
        if column in _COLUMNS or _CANDIDATE.match(column):
            require(folded.count(column) == 1, f"{path} has two '{name}' columns. Remove one.")
            require(
                column.removeprefix("candidate:") not in VERDICTS,
                f"{path}: '{name}' uses a word kept for labels. Rename the candidate.",
            )
            continue
        # A misspelt `patient` would let a patient cross the split without a word.
        meant = difflib.get_close_matches(column, absent, n=1, cutoff=0.8)
        if column.startswith("candidat"):
            meant = ["candidate:NAME"]
        if meant:
            raise QcnetError(
                f"{path} has a column '{name}'. Rename it to '{meant[0]}' if that is meant, or to "
                "something unlike it."
            )
    return columns


def _entry(row: dict[str, str], folder: Path, where: str) -> SlideEntry:
    def file(column: str) -> Path:
        written = row[column] if os.name == "nt" else row[column].replace("\\", "/")
        require(
            "\0" not in written and len(written) <= _LONGEST_PATH,
            f"{where}: the {column} cell is no file's path. Correct it.",
        )
        return folder / written

    require("slide" in row, f"{where}: the slide cell is empty. Fill it in or delete the row.")
    split = row.get("split", "").casefold()
    require(
        not split or split in _SPLITS,
        f"{where}: the split is '{row.get('split')}'. Use train or test.",
    )
    return SlideEntry(
        path=file("slide"),
        patient=row.get("patient"),
        split=_SPLITS.get(split),
        mpp=_mpp(row["mpp"], where) if "mpp" in row else None,
        candidates={match[1]: file(name) for name in row if (match := _CANDIDATE.match(name))},
        regions=file("regions") if "regions" in row else None,
        label=row.get("label"),
        truth=file("truth") if "truth" in row else None,
    )


def _mpp(text: str, where: str) -> float:
    problem = f"{where}: mpp is '{text}'. Give microns per pixel as a number, such as 0.25."
    try:
        mpp = float(text.replace(",", "."))  # no resolution has a thousands separator
    except ValueError:
        raise QcnetError(problem) from None
    require(MPP_RANGE[0] <= mpp <= MPP_RANGE[1], problem)
    return mpp


def _refuse_namesakes(entries: list[SlideEntry]) -> None:
    """Labels and outputs go by a slide's id, on file systems that may ignore letter case."""
    seen: dict[str, SlideEntry] = {}
    for entry in entries:
        require(entry.id.strip("."), f"{entry.path} has no usable name. Rename it.")
        first = seen.setdefault(entry.id.casefold(), entry)
        require(
            first is entry,
            f"{first.path} and {entry.path} would both be slide '{entry.id}'. "
            "List each slide once, and rename one if they differ.",
        )

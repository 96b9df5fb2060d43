"""Reading a manifest: a table with a row for each slide."""

import difflib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from qcnet.core.errors import QcnetError, require
from qcnet.core.progress import say
from qcnet.core.records import MAX_CLASSES, VERDICTS, SlideEntry
from qcnet.formats.names import is_candidate
from qcnet.formats.table import read_table

MPP_RANGE = (0.01, 100.0)
MAX_SLIDES = 200_000

_LONGEST_PATH = 4000
_COLUMNS = ("slide", "patient", "split", "mpp", "regions", "label", "truth")
_CANDIDATE = re.compile(r"candidate\s*:\s*(.+)", re.IGNORECASE)
_SPLITS = {"train": "train", "training": "train"} | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), "test"
)


def read_manifest(path: Path) -> list[SlideEntry]:
    """A manifest's slides. Their paths are relative to it, and none is opened."""
    table = read_table(path, "slide")
    columns = _columns(path, table.header)
    require(table.rows, f"{path} lists no slides. Add a row for each below the header.")
    require(len(table.rows) <= MAX_SLIDES, f"{path} lists over {MAX_SLIDES:,} slides. Split it.")
    rows = {
        line: {column: cell for column, cell in zip(columns, cells, strict=True) if cell}
        for line, cells in table.rows
    }
    folder = path.absolute().parent
    own = [name for name in columns if name and name not in _COLUMNS and not _CANDIDATE.match(name)]
    for name in [name for name in own if _holds_masks(name, rows.values(), folder)]:
        own.remove(name)
        say(
            f"{path} has a column of files, '{name}', which is not used. If they are a "
            f"segmentation, rename it to 'candidate:{name}'."
        )
    entries = [_entry(row, own, folder, f"{path}, line {line}") for line, row in rows.items()]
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
        f"candidate:{match[1]}"
        if (match := _CANDIDATE.fullmatch(name))
        else (name.casefold() if name.casefold() in _COLUMNS else name)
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


def _holds_masks(column: str, rows: Iterable[dict[str, str]], folder: Path) -> bool:
    """Whether a column's first cells name files of the kinds that segmenters write."""
    cells = islice(filter(None, (row.get(column) for row in rows)), 5)
    with suppress(OSError):  # a long note is no file's name
        return any((path := _path(cell, folder)) and is_candidate(path) for cell in cells)
    return False


def _path(cell: str, folder: Path) -> Path | None:
    if "\0" in cell or len(cell) > _LONGEST_PATH:
        return None
    return folder / (cell if os.name == "nt" else cell.replace("\\", "/"))


def _entry(row: dict[str, str], own: list[str], folder: Path, where: str) -> SlideEntry:
    def file(column: str) -> Path:
        if path := _path(row[column], folder):
            return path
        raise QcnetError(f"{where}: the {column} cell is no file's path. Correct it.")

    require("slide" in row, f"{where}: the slide cell is empty. Fill it in or delete the row.")
    split = row.get("split", "").casefold()
    require(
        not split or split in _SPLITS,
        f"{where}: the split is '{row.get('split')}'. Use train or test.",
    )
    require(
        row.get("label") != "None",
        f"{where}: the label is 'None', as a script writes a missing value. Empty the cell, or "
        "write 'none' in small letters if that label is meant.",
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
        groups={name: row[name] for name in own if name in row},
    )


def _mpp(text: str, where: str) -> float:
    problem = f"{where}: mpp is '{text}'. Give microns per pixel as a number, such as 0.25."
    try:
        mpp = float(text.replace(",", "."))  # no resolution has a thousands separator
    except ValueError:
        raise QcnetError(problem) from None
    require(MPP_RANGE[0] <= mpp <= MPP_RANGE[1], problem)
    return mpp

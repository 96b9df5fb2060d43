"""CSV tables, read as people save them and written so that spreadsheets keep text as text."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from qcnet.core.errors import QcnetError
from qcnet.core.files import atomic

MAX_TABLE_BYTES = 256 << 20
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """A table's column names, and each row's line number and cells, trimmed of spaces."""

    header: list[str]
    rows: list[tuple[int, list[str]]]


def read_table(path: Path, key: str) -> Table:
    """Read the table whose header holds the column `key`, in any letter case.

    The header settles the separator. Titles above it, empty rows and repeats of it are skipped.
    """
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise QcnetError(f"{path} is over {MAX_TABLE_BYTES >> 20} MB. Split it.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(file)
        start, separator = _find_header(path, lines, key)
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError as error:
        raise QcnetError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise QcnetError(f"{path} is not valid CSV: {error}. Check its quotes.") from error
    header, body = rows[0][1], []
    for line, cells in rows[1:]:
        if any(cells[len(header) :]):
            raise QcnetError(
                f"{path}, line {line}: more cells than the header has columns. "
                f"Put quotes around any cell that holds '{separator}'."
            )
        if any(cells) and cells != header:
            body.append((line, (cells + [""] * len(header))[: len(header)]))
    return Table(header, body)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Stream rows to a CSV file, atomically. None and NaN are left empty."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _find_header(path: Path, lines: list[str], key: str) -> tuple[int, str]:
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if key in (cell.strip().casefold() for cell in cells):
                return number, separator
    raise QcnetError(
        f"{path} has no '{key}' column. Name it in a header row, with commas, semicolons or tabs "
        "between the columns."
    )


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else round(value, 6)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value

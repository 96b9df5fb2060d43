"""CSV tables, read as people save them and written so that spreadsheets keep text as text."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from qcnet.core.errors import QcnetError, require
from qcnet.core.files import atomic

MAX_TABLE_BYTES = 256 << 20
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 1000
MAX_TABLE_CELLS = 30_000_000
_LONGEST_LINE = 1 << 20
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
            lines = _lines(path, file)
            top = list(islice(lines, _TITLE_LINES))
            start, separator = _find_header(path, top, key)
            # Strict, or a quote that is never closed would swallow the rows below it.
            reader = csv.reader(
                chain(top[start:], lines), delimiter=separator, skipinitialspace=True, strict=True
            )
            rows = ((start + reader.line_num, [cell.strip() for cell in row]) for row in reader)
            return _table(path, rows, separator)
    except UnicodeDecodeError as error:
        raise QcnetError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise QcnetError(f"{path} is not valid CSV: {error}. Check its quotes.") from error


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Stream rows to a CSV file, atomically. None and NaN are left empty."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def unescaped(cell: str) -> str:
    """The text that `write_table` was given for a cell."""
    return cell.removeprefix("'") if _like_a_formula(cell) else cell


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise QcnetError(f"{path} has a line of over a million characters. Check the path.")
        yield line


def _table(path: Path, rows: Iterator[tuple[int, list[str]]], separator: str) -> Table:
    header, body = next(rows)[1], []
    while not header[-1]:  # a spreadsheet writes every column that was ever formatted
        header.pop()
    require(
        len(header) <= MAX_TABLE_COLUMNS,
        f"{path} has over {MAX_TABLE_COLUMNS:,} columns. Remove those that are not needed.",
    )
    most = min(MAX_TABLE_ROWS, MAX_TABLE_CELLS // len(header))
    for line, cells in rows:
        if line > most:
            raise QcnetError(f"{path} has over {most:,} lines. Split it.")
        if any(cells[len(header) :]):
            raise QcnetError(
                f"{path}, line {line}: more cells than the header has columns. "
                f"Name the column, or put quotes around any cell that holds '{separator}'."
            )
        if any(cells) and (row := (cells + [""] * len(header))[: len(header)]) != header:
            body.append((line, row))
    return Table(header, body)


def _like_a_formula(text: str) -> bool:
    """Text that starts with our own escape counts too, so that escaping can be undone."""
    return text.lstrip("'").startswith(_FORMULA_STARTS)


def _find_header(path: Path, lines: list[str], key: str) -> tuple[int, str]:
    for number, line in enumerate(lines):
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
    if isinstance(value, str) and _like_a_formula(value):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value

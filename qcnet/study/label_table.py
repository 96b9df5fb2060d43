"""A study's labels as a CSV file, and back."""

import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.geometry import Grid
from qcnet.core.records import PatchId
from qcnet.formats.table import read_table, unescaped, write_table
from qcnet.study.labels import LabelStore
from qcnet.study.study import Study, remembered

_ESSENTIAL = ("slide", "x", "y", "label")
_GRID = ("slide_width", "slide_height", "patch_width", "patch_height")
_COLUMNS = (*_ESSENTIAL, "audit", "source", "time", "patch_px", *_GRID)
# "yes" and "no" are written, since spreadsheets translate TRUE and FALSE.
_AUDIT = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0", ""), False)
_WHOLE_NUMBER = re.compile(r"(\d{1,9})([.,]00?)?")  # 1.000 and 1,000 are ambiguous


@dataclass(frozen=True)
class LabelRow:
    """One label in a CSV file.

    Attributes:
        where: Its file and line, for messages.
        patch_px: That of the study it was given in, if the file says.
        grid: The grid it was given on, if the file says.
    """

    where: str
    patch: PatchId
    label: str
    audit: bool
    patch_px: int | None
    grid: Grid | None


def export_labels(folder: Path, path: Path) -> int:
    """Write the answers that stand in a study, and return how many. No slide is opened."""
    store = LabelStore(folder / "labels.sqlite")
    require(store.path.exists(), f"{folder} holds no labels. Name the study's folder with --out.")
    if path.exists():
        with path.open("rb") as file:
            require(
                file.readline(1000).strip() in (b"", ",".join(_COLUMNS).encode()),
                f"{path} exists, and is not an earlier export. Name another file.",
            )
    latest, audited, grids = store.latest(), store.audited(), store.grids()
    patch_px = remembered(folder).get("patch_px")
    rows = (
        (
            *patch,
            answer.label,
            "yes" if patch in audited else "no",
            answer.source,
            answer.time,
            patch_px,
            *astuple(grids[patch.slide]),
        )
        for patch, answer in sorted(latest.items())
    )
    write_table(path, _COLUMNS, rows)
    return len(latest)


def read_labels(path: Path) -> list[LabelRow]:
    """The rows that have a label. Only the slide, x, y and label columns are needed."""
    table = read_table(path, "slide")
    header = [re.sub(r"[ -]", "_", name.casefold()) for name in table.header]
    for name in _COLUMNS:
        require(header.count(name) <= 1, f"{path} has two '{name}' columns. Remove one.")
        require(
            name in header or name not in _ESSENTIAL,
            f"{path} has no '{name}' column. It needs {', '.join(_ESSENTIAL)}.",
        )
    rows = ((line, dict(zip(header, cells, strict=True))) for line, cells in table.rows)
    found = [_row(cells, f"{path}, line {line}") for line, cells in rows if cells["label"]]
    require(found, f"{path} holds no labels. Fill in its label column.")
    return found


def import_labels(study: Study, rows: list[LabelRow], source: str) -> int:
    """Add the labels that the study lacks or has otherwise, and return how many.

    They are one action, so a single bad row leaves the study as it was.
    """
    wanted: dict[PatchId, str] = {}
    audit = set()
    for row, patch, label in _checked(study, rows):
        require(
            wanted.setdefault(patch, label) == label,
            f"{row.where}: an earlier row calls this patch '{wanted[patch]}'. Keep one of them.",
        )
        if row.audit:
            audit.add(patch)
    held = {patch: answer.label for patch, answer in study.labels.latest().items()}
    newly_audited = audit - study.labels.audited()
    new = {
        patch: label
        for patch, label in wanted.items()
        if held.get(patch) != label or patch in newly_audited
    }
    study.remember()
    if new:
        study.record(new, source, audit)
    return len(new)


def _row(cells: dict[str, str], where: str) -> LabelRow:
    def number(column: str) -> int:
        match = _WHOLE_NUMBER.fullmatch(text := cells.get(column, ""))
        require(match, f"{where}: {column} is '{text}'. Give a whole number, such as 1024.")
        assert match is not None
        return int(match[1])

    audit = cells.get("audit", "")
    require(audit.casefold() in _AUDIT, f"{where}: audit is '{audit}'. Use yes or no.")
    return LabelRow(
        where,
        PatchId(unescaped(cells["slide"]), number("x"), number("y")),
        unescaped(cells["label"]),
        _AUDIT[audit.casefold()],
        number("patch_px") if cells.get("patch_px") else None,
        Grid(*map(number, _GRID)) if any(map(cells.get, _GRID)) else None,
    )


def _checked(study: Study, rows: list[LabelRow]) -> Iterator[tuple[LabelRow, PatchId, str]]:
    """Each row, with its patch and label as the study spells them."""
    slides = {slide.strip().casefold(): slide for slide in study.grids}
    answers = {answer.casefold(): answer for answer in study.answers}
    for row in rows:
        where, (name, x, y) = row.where, row.patch
        require(
            name.casefold() in slides,
            f"{where}: slide '{name}' is not among the usable slides. Add it, delete its rows, or "
            "restore its name if a spreadsheet took it for a number or a date.",
        )
        grid = study.grids[slide := slides[name.casefold()]]
        require(
            row.grid in (None, grid),
            f"{where}: this label was given on {row.grid}, but slide '{slide}' now has {grid}. "
            "Use the slide, --patch_px and mpp it was given with.",
        )
        require(
            x < grid.width and y < grid.height and grid.box(x, y)[:2] == (x, y),
            f"{where}: ({x}, {y}) is not the top left pixel of one of the {grid}. "
            "Correct it, or give the --patch_px it belongs to.",
        )
        require(
            row.label.casefold() in answers,
            f"{where}: '{row.label}' is not one of: {', '.join(study.answers)}. Correct it, or "
            "give the candidates, --gains or --classes it belongs to.",
        )
        yield row, PatchId(slide, x, y), answers[row.label.casefold()]

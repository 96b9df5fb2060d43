"""A study's answers as a CSV file, and back."""

import json
import math
import re
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from qcnet.core.errors import QcnetError, require
from qcnet.core.geometry import Grid
from qcnet.core.progress import say
from qcnet.core.records import VERDICTS, PatchId
from qcnet.formats.table import read_table, unescaped, write_table
from qcnet.study.database import STORE
from qcnet.study.labels import KINDS, PATCH, Answer, Frame, LabelStore, Said, View
from qcnet.study.marks import Mark
from qcnet.study.sampling import chances, population
from qcnet.study.slide import TiledSlide
from qcnet.study.standing import label_code
from qcnet.study.study import Study

_ESSENTIAL = ("slide", "x", "y", "label")
_GRID = ("slide_width", "slide_height", "patch_width", "patch_height")
_FORMAT_1 = (*_ESSENTIAL, "audit", "source", "time", "patch_px", *_GRID)
_COLUMNS = (*_FORMAT_1, "who", "slide_identity", "offered", "audit_chance", "kind", "detail")
# "yes" and "no" are written, since spreadsheets translate TRUE and FALSE.
_AUDIT = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0", ""), False)
_WHOLE_NUMBER = re.compile(r"(\d{1,9})([.,]00?)?")  # 1.000 and 1,000 are ambiguous
_IDENTITY = "id:"
"""Before an identity, which a spreadsheet might otherwise take for a number."""


@dataclass(frozen=True)
class LabelRow:
    """One answer in a CSV file. All but its patch and label are None unless the file says.

    Attributes:
        where: Its file and line, for messages.
        patch_px, grid, identity, offered: What it was given on.
        chance: With which it was drawn for the audit.
    """

    where: str
    patch: PatchId
    label: str
    audit: bool
    patch_px: int | None
    grid: Grid | None
    who: str
    time: str
    identity: str | None
    offered: tuple[tuple[str, str | None], ...] | None
    chance: float | None
    kind: str
    detail: str | None


def export_labels(folder: Path, path: Path) -> int:
    """Write the latest answer to each question, and return how many. No slide is opened."""
    store = LabelStore(folder / STORE)
    require(store.revision(), f"{folder} holds no labels. Name the study's folder with --out.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            require(
                file.readline(1000).strip()
                in {",".join(c).encode() for c in (_FORMAT_1, _COLUMNS)},
                f"{path} exists, and is not an earlier export. Name another file.",
            )
    latest, patch_px = _latest(store.history(KINDS)), store.settings().get("patch_px")
    answers = sorted(latest.values(), key=lambda each: (each.said.kind != PATCH, each.patch))
    rows = (
        (
            answer.patch.slide.encode(errors="replace").decode(),
            *answer.patch[1:],
            answer.label,
            "yes" if answer.audit else "no",
            answer.source,
            answer.time,
            patch_px,
            *astuple((view := answer.said.view).grid),
            answer.who,
            view.identity and _IDENTITY + view.identity,
            None if view.offered is None else json.dumps(dict(view.offered), ensure_ascii=False),
            chance and f"{chance:.6e}",
            answer.said.kind,
            answer.said.detail,
        )
        for answer, chance in zip(answers, chances([each.said for each in answers]), strict=True)
    )
    write_table(path, _COLUMNS, rows)
    return len(answers)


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
    """Add the answers that the study lacks or has otherwise, and return how many.

    One bad row leaves the study as it was. Each person's answers are one action.
    """
    slides = {slide.id.strip().casefold(): slide for slide in study.slides}
    cohort = frozenset[str]().union(*map(population, study.slides))
    wanted: dict[object, tuple[LabelRow, Said]] = {}
    for row in rows:
        said = _said(study, row, slides, cohort)
        other, first = wanted.setdefault(_question(said), (row, said))
        renamed = other.patch.slide.casefold() != row.patch.slide.casefold()
        require(
            renamed or first.label == said.label,
            f"{row.where}: an earlier row calls this {row.kind} '{first.label}'. Keep one of them.",
        )
        if renamed and row.time > other.time:
            wanted[_question(said)] = row, said
        if drawn := next((each for each in (first, said) if each.audit), None):
            latest, said = wanted[_question(said)]
            wanted[_question(said)] = latest, _audited(said, drawn)
    held = _latest(study.labels.history(KINDS))
    new: dict[str, list[Said]] = {}
    for question, (row, said) in wanted.items():
        old = held.get(question)
        same = old and (old.label, old.said.view.offered) == (said.label, said.view.offered)
        if not (old and same) or (said.audit and not old.audit):
            new.setdefault(row.who, []).append(said)
    study.remember()
    if new:
        study.labels.append_each(new, source)
        study.note_shown()
        if study.task.candidates and (unsaid := sum(row.offered is None for row in rows)):
            say(f"{unsaid} rows do not say what was offered. Assumed: {', '.join(study.classes)}.")
    return sum(map(len, new.values()))


def _question(said: Said) -> object:
    place = said.view.slide, said.place, said.kind
    return place, said.detail and json.loads(said.detail).get("candidate")


def _latest(history: list[Answer]) -> dict[object, Answer]:
    """The last answer to each question, which keeps its place in the audit if corrected."""
    drawn = {_question(each.said): each.said for each in history if each.audit}
    latest = {_question(each.said): each for each in history if not each.undone}
    for question in latest.keys() & drawn.keys():
        answer = latest[question]
        latest[question] = answer._replace(audit=True, said=_audited(answer.said, drawn[question]))
    return latest


def _audited(said: Said, drawn: Said) -> Said:
    return said._replace(audit=True, draw=drawn.draw, frame=drawn.frame)


def _row(cells: dict[str, str], where: str) -> LabelRow:
    def number(column: str) -> int:
        match = _WHOLE_NUMBER.fullmatch(text := cells.get(column, ""))
        require(match, f"{where}: {column} is '{text}'. Give a whole number, such as 1024.")
        assert match is not None
        return int(match[1])

    def damaged(column: str) -> QcnetError:
        return QcnetError(f"{where}: {column} is not as qcnet wrote it. Restore or empty the cell.")

    audit, kind = cells.get("audit", ""), cells.get("kind", "").casefold() or PATCH
    require(audit.casefold() in _AUDIT, f"{where}: audit is '{audit}'. Use yes or no.")
    require(kind in KINDS, f"{where}: kind is '{kind}'. Use one of: {', '.join(KINDS)}.")
    offered: Any = None
    if text := cells.get("offered"):
        with suppress(ValueError, AttributeError, RecursionError):
            offered = tuple(json.loads(text).items())
        if offered is None or not all(isinstance(key, str | None) for _, key in offered):
            raise damaged("offered")
    chance = None
    if text := cells.get("audit_chance"):
        chance = math.nan
        with suppress(ValueError):
            chance = float(text.replace(",", "."))
        if not 0 < chance <= 1:
            raise damaged("audit_chance")
    return LabelRow(
        where,
        PatchId(unescaped(cells["slide"]), number("x"), number("y")),
        unescaped(cells["label"]),
        _AUDIT[audit.casefold()],
        number("patch_px") if cells.get("patch_px") else None,
        Grid(*map(number, _GRID)) if any(map(cells.get, _GRID)) else None,
        unescaped(cells.get("who", "")),
        cells.get("time", ""),
        cells.get("slide_identity", "").removeprefix(_IDENTITY) or None,
        offered,
        chance,
        kind,
        None if kind == PATCH else cells.get("detail", ""),
    )


def _said(
    study: Study, row: LabelRow, slides: dict[str, TiledSlide], cohort: frozenset[str]
) -> Said:
    """A row as the store keeps it, once it is known to fit one of the study's slides."""
    where, (name, x, y) = row.where, row.patch
    slide = slides.get(name.casefold())
    if row.identity:
        same = study.matcher.slide(View(name, row.identity, Grid(0, 0, 0, 0), None))
        require(
            same or not slide,
            f"{where}: this label was given on another image than slide '{name}' is now. Give "
            "that image, delete its rows, or empty their slide_identity to apply them to this one.",
        )
        slide = same
    if slide is None:
        raise QcnetError(
            f"{where}: slide '{name}' is not among the usable slides. Add it, delete its rows, or "
            "restore its name if a spreadsheet took it for a number or a date."
        )
    grid, view = slide.grid, study.matcher.view(slide)
    require(
        row.grid in (None, grid),
        f"{where}: this label was given on {row.grid}, but slide '{slide.id}' now has {grid}. "
        "Use the slide, --patch_px and mpp it was given with.",
    )
    require(
        x < grid.width and y < grid.height and (row.kind != PATCH or grid.box(x, y)[:2] == (x, y)),
        f"{where}: ({x}, {y}) is not the top left pixel of one of the {grid}. "
        "Correct it, or give the --patch_px it belongs to.",
    )
    if row.offered is not None:
        view = replace(view, offered=row.offered)
    # A patch's chance holds for its own slide. The others' are of one draw among them all.
    among_these = set(slide.identities.values()) <= {key for _, key in row.offered or ()}
    frame: Frame | None = (
        cohort if row.kind != PATCH and among_these else frozenset([slide.identity])
    )
    frame = frame if row.chance else None
    said = Said(view, x, y, row.label, row.audit, row.chance, frame, row.kind, row.detail)
    if row.kind != PATCH:
        try:
            Mark.of(said, slide.id)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise QcnetError(f"{where}: this {row.kind} is not as qcnet wrote it.") from error
        return said
    then = {name.casefold(): name for name, _ in row.offered or ()}
    label = then.get(row.label.casefold()) or study.answers[label_code(study, row.label, where)]
    require(
        not then or label in (*then.values(), *VERDICTS),
        f"{where}: '{label}' was not offered. Empty the offered cell to compare every candidate.",
    )
    return said._replace(label=label)

"""The label store: an append-only log of answers, and what the study remembers beside them.

An *action* is one thing a person did, which may answer many patches at once. Undoing one is a
further action, so no answer is ever overwritten.
"""

import getpass
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from qcnet.core.errors import require
from qcnet.core.files import digest, write_text
from qcnet.core.geometry import Grid
from qcnet.core.records import PatchId, SlideEntry
from qcnet.study.database import MARKER, emptied, transaction
from qcnet.study.identity import slide_identities

KINDS = PATCH, NUCLEUS, FIELD = "patch", "nucleus", "field"

type Frame = frozenset[str]
"""The identities of the slides that an audit question was drawn from, and of any candidates."""

type Sight = tuple[str, str, str]
"""The identities of a slide and a candidate, and a box as text."""

_UNDONE = "(SELECT undoes FROM actions WHERE undoes IS NOT NULL)"
_ANSWER = "view, x, y, label, audit, draw, frame, kind, detail"


@dataclass(frozen=True)
class View:
    """What a person was shown. None stands for what is not known yet.

    Attributes:
        slide: The slide's id at the time.
        identity: That of its contents.
        offered: The name and identity of each candidate on offer. Tiles have none.
    """

    slide: str
    identity: str | None
    grid: Grid
    offered: tuple[tuple[str, str | None], ...] | None


class Said(NamedTuple):
    """An answer, before it is stored.

    Attributes:
        audit: It was drawn at random to measure accuracy, and is kept out of training.
        draw, frame: How it was drawn, if that is known.
        kind: What it is about: a patch, a nucleus or a field.
        detail: JSON, for the last two.
    """

    view: View
    x: int
    y: int
    label: str
    audit: bool = False
    draw: float | None = None
    frame: Frame | None = None
    kind: str = PATCH
    detail: str | None = None

    @property
    def place(self) -> tuple[str, int, int]:
        """Where it is, whatever the slide was called."""
        return self.view.identity or self.view.slide, self.x, self.y


class Answer(NamedTuple):
    """A stored answer. `Matcher` restates it in terms of the slides and candidates of today.

    Attributes:
        offered: The candidates that it compares.
        counts: It says something about the study as it now is.
    """

    patch: PatchId
    label: str
    audit: bool
    offered: tuple[str, ...]
    said: Said
    action: int
    source: str
    who: str
    time: str
    undone: bool
    counts: bool = True


class LabelStore:
    """The labels of one study. Threads and processes may share it; a write returns once on disk."""

    def __init__(self, path: Path):
        self.path, self._marker = path, path.with_name(MARKER)
        answered = self._marker.exists()
        require(self.revision() or not answered, emptied(path))

    def append(self, answers: Sequence[Said], source: str, who: str | None = None) -> int:
        """Record answers as one action, and return its id."""
        return self.append_each({login() if who is None else who: answers}, source)[0]

    def append_each(self, answers: Mapping[str, Sequence[Said]], source: str) -> list[int]:
        """Record an action for each of several people, all or none."""
        with transaction(self.path, write=True) as db:
            actions = [_append(db, _act(db, source, who), said) for who, said in answers.items()]
        self.mark_answered()
        return actions

    def mark_answered(self) -> None:
        """Leave the sign by which the loss of this file would be noticed."""
        if not self._marker.exists():
            with suppress(OSError):  # the answers are safe, and must not seem to have failed
                write_text(self._marker, f"This study has answers, in {self.path.name}.\n")

    def undo(self, source: str, action: int | None = None, who: str | None = None) -> list[PatchId]:
        """Take back an action, by default the latest that stands. Returns its patches, if any."""
        with transaction(self.path, write=True) as db:
            (action,) = db.execute(
                f"SELECT max(action) FROM answers WHERE action NOT IN {_UNDONE} "
                "AND (:action IS NULL OR action = :action)",
                {"action": action},
            ).fetchone()
            if action is None:
                return []
            _act(db, source, who, undoes=action)
            found = "SELECT slide, x, y FROM answers JOIN views ON id = view WHERE action = ?"
            return [PatchId(os.fsdecode(s), x, y) for s, x, y in db.execute(found, (action,))]

    def redo(self, source: str, action: int, who: str | None = None) -> int:
        """Give an undone action's answers again, just as they were. Returns the new action."""
        with transaction(self.path, write=True) as db:
            undone = db.execute("SELECT 1 FROM actions WHERE undoes = ?", (action,)).fetchone()
            require(undone, f"Action {action} was not undone, so there is nothing to redo.")
            again = _act(db, source, who)
            db.execute(
                f"INSERT INTO answers (action, {_ANSWER}) "
                f"SELECT ?, {_ANSWER} FROM answers WHERE action = ? ORDER BY rowid",
                (again, action),
            )
        return again

    def rename(self, old: str, new: str, **settings: Any) -> None:
        """Have the answers so far that name one class name another, and change these settings."""
        with transaction(self.path, write=True) as db:
            earlier = _settings(db).get("renamed", [])
            _keep(db, settings | {"renamed": [*earlier, [_act(db, "renaming", None), old, new]]})

    def revision(self) -> int:
        """A number that grows with every action."""
        with transaction(self.path) as db:
            return db.execute("SELECT max(id) FROM actions").fetchone()[0] or 0

    def history(self, kinds: Collection[str] = (PATCH,)) -> list[Answer]:
        """Every answer ever given, oldest first and under the names of its day."""
        with transaction(self.path) as db:
            views, renamed = _views(db), _settings(db).get("renamed", [])
            found = db.execute("SELECT id, slides FROM frames")
            frames = {number: frozenset(json.loads(slides)) for number, slides in found}
            rows = db.execute(
                f"SELECT {_ANSWER}, action, source, who, time, action IN {_UNDONE} "
                "FROM answers JOIN actions ON id = action ORDER BY action, answers.rowid"
            ).fetchall()
        names = {number: tuple(dict(view.offered or ())) for number, view in views.items()}
        answers = []
        for view, x, y, label, audit, draw, frame, kind, detail, action, *by, undone in rows:
            if kind in kinds:
                for since, old, new in renamed:
                    label = new if label == old and action < since else label
                drawn = bool(audit), draw, frames.get(frame)
                said = Said(views[view], x, y, label, *drawn, kind, detail)
                about = PatchId(said.view.slide, x, y), label, said.audit, names[view], said
                answers.append(Answer(*about, action, by[0], by[1], by[2], bool(undone)))
        return answers

    def latest(self) -> dict[PatchId, Answer]:
        """The last answer not undone for each patch, by the slides' names at the time."""
        return {answer.patch: answer for answer in self.history() if not answer.undone}

    def keys(self, entries: Iterable[SlideEntry]) -> dict[str, str]:
        """For each slide's id, text that changes when its answers do. No slide is opened."""
        standing = defaultdict(list)
        for answer in self.history(KINDS):
            if not answer.undone:
                view = answer.said.view
                standing[view.identity or view.slide].append((answer.action, *answer.said[1:5]))
        return {
            each.id: digest(
                sorted(
                    answer
                    for name in (each.id, *(slide_identities(each.path) if standing else ()))
                    for answer in standing.get(name, ())
                )
            )
            for each in entries
        }

    def views(self) -> set[View]:
        with transaction(self.path) as db:
            return set(_views(db).values())

    def settle(self, views: Mapping[View, View]) -> None:
        """Fill in what was not known of some views."""
        with transaction(self.path, write=True) as db:
            db.executemany(
                "UPDATE views SET identity = ?, offered = ? WHERE id = ?",
                [
                    (views[view].identity, _offered(views[view]), number)
                    for number, view in _views(db).items()
                    if view in views
                ],
            )

    def shown(self, wanted: Iterable[Sight]) -> dict[Sight, bytes]:
        """The record of the nuclei in each of these places, where there is one."""
        query = "SELECT nuclei FROM shown WHERE slide = ? AND candidate = ? AND box = ?"
        with transaction(self.path) as db:
            return {key: row[0] for key in wanted if (row := db.execute(query, key).fetchone())}

    def keep_shown(self, nuclei: Mapping[Sight, bytes]) -> None:
        with transaction(self.path, write=True) as db:
            rows = [(*key, record) for key, record in nuclei.items()]
            db.executemany("INSERT OR IGNORE INTO shown VALUES (?, ?, ?, ?)", rows)

    def settings(self) -> dict[str, Any]:
        with transaction(self.path) as db:
            return _settings(db)

    def keep_settings(self, **values: Any) -> None:
        with transaction(self.path, write=True) as db:
            _keep(db, values)

    def slides(self) -> dict[tuple[str, str], dict[str, Any]]:
        """What is known of each slide, by its id and identity. The latest to change comes last."""
        with transaction(self.path) as db:
            rows = db.execute("SELECT * FROM slides ORDER BY rowid")
            return {(os.fsdecode(name), key): json.loads(entry) for name, key, entry in rows}

    def keep_slides(self, slides: Mapping[tuple[str, str], dict[str, Any] | None]) -> None:
        """Remember some slides, and forget those given as None."""
        with transaction(self.path, write=True) as db:
            for (name, identity), entry in slides.items():
                key = _name(name), identity
                db.execute("DELETE FROM slides WHERE name = ? AND identity = ?", key)
                if entry is not None:
                    db.execute("INSERT INTO slides VALUES (?, ?, ?)", (*key, json.dumps(entry)))


def _act(db: sqlite3.Connection, source: str, who: str | None, undoes: int | None = None) -> int:
    values = source, login() if who is None else who, undoes
    action = db.execute("INSERT INTO actions (source, who, undoes) VALUES (?, ?, ?)", values)
    assert action.lastrowid is not None
    return action.lastrowid


def _append(db: sqlite3.Connection, action: int, answers: Sequence[Said]) -> int:
    views = {view: _view_id(db, view) for view in dict.fromkeys(each.view for each in answers)}
    frames = {frame: _frame_id(db, frame) for frame in {each.frame for each in answers}}
    db.executemany(
        f"INSERT INTO answers (action, {_ANSWER}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (action, views[view], int(x), int(y), str(label), audit, draw, frames[frame], *rest)
            for view, x, y, label, audit, draw, frame, *rest in answers
        ],
    )
    return action


@cache
def login() -> str:
    """Who answers, unless they say."""
    with suppress(OSError):  # a container's user may have no name
        return getpass.getuser()
    return ""


def _name(slide: str) -> str | bytes:
    """A file's name may hold bytes that are not text."""
    return slide if slide.isprintable() else os.fsencode(slide)


def _offered(view: View) -> str | None:
    return None if view.offered is None else json.dumps(dict(view.offered))


def _views(db: sqlite3.Connection) -> dict[int, View]:
    return {
        number: View(
            os.fsdecode(slide),
            identity,
            Grid(*grid),
            offered and tuple(json.loads(offered).items()),
        )
        for number, slide, identity, *grid, offered in db.execute("SELECT * FROM views")
    }


def _view_id(db: sqlite3.Connection, view: View) -> int | None:
    values = _name(view.slide), view.identity, *map(int, astuple(view.grid)), _offered(view)
    for number, *stored in db.execute("SELECT * FROM views WHERE slide = ?", values[:1]):
        if tuple(stored) == values:
            return number
    standing = f"SELECT DISTINCT view FROM answers WHERE kind = ? AND action NOT IN {_UNDONE}"
    for _, _, identity, *grid, _ in db.execute(
        f"SELECT * FROM views WHERE slide = ? AND id IN ({standing})", (values[0], PATCH)
    ):
        require(  # as when two commands have it open with different patches
            identity != view.identity or Grid(*grid) == view.grid,
            f"Slide '{view.slide}' has labels on {Grid(*grid)}, but it now has {view.grid}. "
            "Give their --patch_px and mpp, or another --out.",
        )
    return db.execute("INSERT INTO views VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid


def _frame_id(db: sqlite3.Connection, frame: Frame | None) -> int | None:
    if frame is None:
        return None
    key = digest(slides := json.dumps(sorted(frame)))
    db.execute("INSERT OR IGNORE INTO frames VALUES (NULL, ?, ?)", (key, slides))
    return db.execute("SELECT id FROM frames WHERE key = ?", (key,)).fetchone()[0]


def _settings(db: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in db.execute("SELECT * FROM settings")}


def _keep(db: sqlite3.Connection, values: Mapping[str, Any]) -> None:
    rows = [(name, json.dumps(value)) for name, value in values.items()]
    db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

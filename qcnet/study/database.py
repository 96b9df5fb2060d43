"""A study's SQLite file: its schema, and opening it in any format that has been released."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from qcnet.core.errors import QcnetError, require
from qcnet.core.progress import say
from qcnet.study import format1

STUDY_FORMAT = 2
STORE = "labels.sqlite"
MARKER = "answered.txt"
"""Beside a store that has answers, since SQLite takes an emptied file for a new one."""

# Nothing newer than SQLite 3.34, which clusters have: so no STRICT, RETURNING or JSON functions.
_SCHEMA = [
    """CREATE TABLE actions (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, who TEXT NOT NULL DEFAULT '',
        undoes INTEGER UNIQUE REFERENCES actions,
        time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')))""",
    """CREATE TABLE views (
        id INTEGER PRIMARY KEY, slide TEXT NOT NULL, identity TEXT,
        width INTEGER NOT NULL, height INTEGER NOT NULL,
        patch_width INTEGER NOT NULL, patch_height INTEGER NOT NULL, offered TEXT)""",
    "CREATE INDEX views_by_slide ON views (slide)",
    "CREATE TABLE frames (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, slides TEXT NOT NULL)",
    """CREATE TABLE answers (
        action INTEGER NOT NULL REFERENCES actions, view INTEGER NOT NULL REFERENCES views,
        x INTEGER NOT NULL, y INTEGER NOT NULL, label TEXT NOT NULL, audit INTEGER NOT NULL,
        draw REAL, frame INTEGER REFERENCES frames,
        kind TEXT NOT NULL DEFAULT 'patch', detail TEXT)""",
    "CREATE INDEX answers_by_action ON answers (action)",
    """CREATE TABLE shown (
        slide TEXT NOT NULL, candidate TEXT NOT NULL, box TEXT NOT NULL, nuclei BLOB NOT NULL,
        PRIMARY KEY (slide, candidate, box))""",
    """CREATE TABLE slides (
        name TEXT NOT NULL, identity TEXT NOT NULL, entry TEXT NOT NULL,
        PRIMARY KEY (name, identity))""",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    *(
        f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END"
        for change in ("update", "delete")
        for table in ("actions", "answers")
    ),
    f"PRAGMA user_version = {STUDY_FORMAT}",
]


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """The store in the present format. Reading changes no file; writing makes or upgrades it."""
    try:
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        with closing(_connect(path if write or path.exists() else ":memory:")) as db:
            if (found := _format(db, path)) < STUDY_FORMAT:
                require(found or not path.with_name(MARKER).exists(), emptied(path))
                if not write:
                    with closing(_converted(db, path)) as converted:
                        yield converted
                    return
                _upgrade(db, path)
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise QcnetError(
            f"{path} cannot be used: {error}. Check that its disk is writable and has room, or "
            "restore it from a backup."
        ) from error


def emptied(path: Path) -> str:
    return (
        f"{path} is empty or missing, though answers were given. Restore it from a backup, or "
        f"delete {MARKER} to start without them."
    )


def _connect(path: Path | str) -> sqlite3.Connection:
    # By its plain path, since a URI cannot name a Windows share. And with the default rollback
    # journal, since WAL does not work on network file systems.
    db = sqlite3.connect(path, timeout=60, isolation_level=None)
    db.execute("PRAGMA foreign_keys = ON")
    return db


def _format(db: sqlite3.Connection, path: Path) -> int:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    require(
        found <= STUDY_FORMAT,
        f"{path} has study format {found}, and this qcnet reads up to {STUDY_FORMAT}. "
        "Upgrade qcnet.",
    )
    if found == STUDY_FORMAT:
        db.execute("PRAGMA synchronous = EXTRA")
    else:  # which lets a SQLite without STRICT read format 1's tables
        db.execute("PRAGMA writable_schema = ON")
    return found


def _converted(old: sqlite3.Connection, path: Path) -> sqlite3.Connection:
    """A store in memory with all that the file, and any side files of format 1, hold."""
    new = _connect(":memory:")
    try:
        for statement in _SCHEMA:
            new.execute(statement)
        format1.convert(old, path, new)
    except BaseException:
        new.close()
        raise
    return new


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    with FileLock(path.with_name(".upgrading.lock")):
        if (found := _format(db, path)) == STUDY_FORMAT:  # another process came first
            return
        side_files = format1.side_files(path.parent)
        with closing(_converted(db, path)) as converted:
            if found or side_files:
                names = (f"format1-{number}" if number > 1 else "format1" for number in count(1))
                backup = next(each for each in map(path.with_name, names) if not each.exists())
                backup.mkdir()
                with closing(_connect(backup / path.name)) as copy:
                    db.backup(copy)
                for file in side_files:
                    shutil.copyfile(file, backup / file.name)
                say(f"Upgraded {path} to format {STUDY_FORMAT}. The old files are in {backup}.")
            converted.backup(db)  # one transaction, so a crash leaves format 1 as it was
        for file in side_files:
            file.unlink()
    _format(db, path)

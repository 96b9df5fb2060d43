"""The label store: an append-only SQLite log in which the latest answer wins.

An *action* is one thing a person did, which may answer many patches at once. Undoing one is a
further action, so nothing is ever overwritten.
"""

import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from qcnet.core.errors import QcnetError
from qcnet.core.geometry import Grid
from qcnet.core.records import PatchId

STUDY_FORMAT = 1

_SCHEMA = [
    """CREATE TABLE grids (
        slide TEXT PRIMARY KEY, width INTEGER NOT NULL, height INTEGER NOT NULL,
        patch_width INTEGER NOT NULL, patch_height INTEGER NOT NULL) STRICT""",
    """CREATE TABLE actions (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, undoes INTEGER UNIQUE REFERENCES actions,
        time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ'))) STRICT""",
    """CREATE TABLE answers (
        action INTEGER NOT NULL REFERENCES actions, slide TEXT NOT NULL REFERENCES grids,
        x INTEGER NOT NULL, y INTEGER NOT NULL, label TEXT NOT NULL, audit INTEGER NOT NULL,
        PRIMARY KEY (action, slide, x, y)) STRICT""",
    *(
        f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END"
        for change in ("update", "delete")
        for table in ("actions", "answers")
    ),
    f"PRAGMA user_version = {STUDY_FORMAT}",
]
_UNDONE = "(SELECT undoes FROM actions WHERE undoes IS NOT NULL)"


@dataclass(frozen=True)
class Answer:
    """One answer for one patch.

    Attributes:
        audit: The patch was drawn at random to measure accuracy, and is kept out of training.
    """

    patch: PatchId
    label: str
    audit: bool
    action: int
    source: str
    time: str
    undone: bool


class LabelStore:
    """The labels of one study. Threads and processes may share it; a write returns once on disk."""

    def __init__(self, path: Path):
        self.path = path
        if path.exists():  # refuse a damaged or newer store before any work is done
            with self._transaction():
                pass

    def add(
        self,
        labels: Mapping[PatchId, str],
        grids: Mapping[str, Grid],
        source: str,
        audit: Collection[PatchId] = (),
    ) -> int:
        """Record answers as one action, and return its id.

        Args:
            grids: The grid of each slide answered, without which a patch id means nothing.
            audit: Which of the patches are audit questions.
        """
        used = {patch.slide: grids[patch.slide] for patch in labels}
        with self._transaction(write=True) as db:
            self._check_grids(db, used)
            db.executemany(
                "INSERT OR IGNORE INTO grids VALUES (?, ?, ?, ?, ?)",
                [(slide, *astuple(grid)) for slide, grid in used.items()],
            )
            action = db.execute("INSERT INTO actions (source) VALUES (?)", (source,)).lastrowid
            assert action is not None
            db.executemany(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)",
                [
                    (action, patch.slide, int(patch.x), int(patch.y), str(label), patch in audit)
                    for patch, label in labels.items()
                ],
            )
        return action

    def undo(self, source: str, action: int | None = None) -> list[PatchId]:
        """Take back an action, by default the latest that stands. Returns its patches, if any."""
        with self._transaction(write=True) as db:
            (action,) = db.execute(
                f"SELECT max(id) FROM actions WHERE undoes IS NULL AND id NOT IN {_UNDONE} "
                "AND (:action IS NULL OR id = :action)",
                {"action": action},
            ).fetchone()
            if action is None:
                return []
            db.execute("INSERT INTO actions (source, undoes) VALUES (?, ?)", (source, action))
            found = db.execute("SELECT slide, x, y FROM answers WHERE action = ?", (action,))
            return [PatchId(*row) for row in found]

    def revision(self) -> int:
        """A number that grows with every action."""
        if not self.path.exists():
            return 0
        with self._transaction() as db:
            return db.execute("SELECT max(id) FROM actions").fetchone()[0] or 0

    def history(self) -> list[Answer]:
        """Every answer ever given, oldest first."""
        if not self.path.exists():
            return []
        with self._transaction() as db:
            rows = db.execute(
                f"SELECT slide, x, y, label, audit, action, source, time, action IN {_UNDONE} "
                "FROM answers JOIN actions ON id = action ORDER BY action, answers.rowid"
            ).fetchall()
        return [
            Answer(PatchId(slide, x, y), label, bool(audit), action, source, time, bool(undone))
            for slide, x, y, label, audit, action, source, time, undone in rows
        ]

    def latest(self) -> dict[PatchId, Answer]:
        """The answer that stands for each patch."""
        return {answer.patch: answer for answer in self.history() if not answer.undone}

    def audited(self) -> set[PatchId]:
        """The patches ever answered as audit questions. A correction does not change that."""
        return {answer.patch for answer in self.history() if answer.audit}

    def grids(self) -> dict[str, Grid]:
        """The grid that each labelled slide's answers were given on."""
        if not self.path.exists():
            return {}
        with self._transaction() as db:
            return {slide: Grid(*numbers) for slide, *numbers in db.execute("SELECT * FROM grids")}

    def check_grids(self, grids: Mapping[str, Grid]) -> None:
        """Refuse grids on which the stored answers would name other tissue."""
        if self.path.exists():
            with self._transaction() as db:
                self._check_grids(db, grids)

    def _check_grids(self, db: sqlite3.Connection, grids: Mapping[str, Grid]) -> None:
        for slide, *numbers in db.execute("SELECT * FROM grids"):
            then = Grid(*numbers)
            if (now := grids.get(slide, then)) != then:
                raise QcnetError(
                    f"{self.path} has labels for slide '{slide}' on {then}, but it now has {now}. "
                    "Use the slide, --patch_px and mpp they were given with, or another --out."
                )

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        # The default rollback journal, since WAL does not work on network file systems.
        try:
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("PRAGMA synchronous = EXTRA")
                new = db.execute("PRAGMA user_version").fetchone()[0] == 0
                db.execute("BEGIN IMMEDIATE" if write or new else "BEGIN")
                self._ensure_schema(db)
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise QcnetError(
                f"{self.path} cannot be used: {error}. Check that its disk is writable and has "
                "room, or restore it from a backup."
            ) from error

    def _ensure_schema(self, db: sqlite3.Connection) -> None:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > STUDY_FORMAT:
            raise QcnetError(
                f"{self.path} has study format {found}, and this qcnet reads up to "
                f"{STUDY_FORMAT}. Upgrade qcnet."
            )
        if found == 0:
            for statement in _SCHEMA:
                db.execute(statement)

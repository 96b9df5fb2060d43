"""Reading a study of format 1, which kept only a slide's name and a word for each answer.

What was shown is taken from the best evidence in the folder. Where there is none it is left open,
and `Matcher.settle` fills it in, once, from the files that the study is next opened with.
"""

import json
import re
import sqlite3
import zipfile
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from qcnet.core.errors import QcnetError, require
from qcnet.core.records import VERDICTS
from qcnet.study.settings import StudySettings

SAMPLED = "sampled:"
"""Before a key of format 1, which covered a file's size and up to 1 MB of it."""

_SIDE_FILES = ("study.json", "resolutions.json", "labelled_files.json", "audit.json")
_GAIN = r"gain\d\.\d+"


def side_files(folder: Path) -> list[Path]:
    return [folder / name for name in _SIDE_FILES if (folder / name).exists()]


def convert(old: sqlite3.Connection, path: Path, new: sqlite3.Connection) -> None:
    """Copy the actions, answers, settings and resolutions into an empty store."""
    settings, actions = _settings(path.with_name("study.json")), []
    if old.execute("PRAGMA user_version").fetchone()[0] == 1:
        actions = old.execute("SELECT id, source, undoes, time FROM actions ORDER BY id").fetchall()
    if settings or actions:
        settings["metric"] = "dice"  # the only one that it knew
    new.executemany(
        "INSERT INTO settings VALUES (?, ?)", [(k, json.dumps(v)) for k, v in settings.items()]
    )
    versions: dict[str, list[tuple[int, dict[str, str]]]] = {}
    with suppress(FileNotFoundError, ValueError):
        versions = json.loads(path.with_name("labelled_files.json").read_text(encoding="utf-8"))
    require(
        actions or not versions,
        f"{path} is empty or missing, though answers were given. Restore it from a backup, or "
        "delete labelled_files.json to start without them.",
    )
    for slide, mpp in _mpps(path).items():
        known = SAMPLED + versions[slide][-1][1][""] if versions.get(slide) else ""
        record = slide, known, json.dumps({"default_mpp": mpp})
        new.execute("INSERT INTO slides VALUES (?, ?, ?)", record)
    if not actions:
        return
    new.executemany("INSERT INTO actions (id, source, undoes, time) VALUES (?, ?, ?, ?)", actions)
    times = {action: datetime.fromisoformat(time).timestamp() for action, _, _, time in actions}
    grids = {slide: grid for slide, *grid in old.execute("SELECT * FROM grids")}
    answers = old.execute("SELECT * FROM answers ORDER BY action, rowid").fetchall()
    rounds, views = _rounds(path.parent), dict[tuple[Any, ...], int]()
    chosen = defaultdict[int, list[str]](list)
    for action, _, _, _, label, _ in answers:
        if label not in VERDICTS and label not in chosen[action]:
            chosen[action].append(label)
    for action, slide, x, y, label, audit in answers:
        keys = next((k for first, k in reversed(versions.get(slide, [])) if first <= action), {})
        offered: dict[str, str | None] | None = {n: SAMPLED + k for n, k in keys.items() if n}
        if not offered and not settings.get("classes"):
            gains = next((each for saved, each in rounds if saved >= times[action]), None)
            gains = gains or [f"gain{float(gain)}" for gain in settings.get("gains") or ()]
            built_in = gains and all(re.fullmatch(_GAIN, name) for name in chosen[action])
            offered = dict.fromkeys([*gains, *chosen[action]]) if built_in else None
        identity = SAMPLED + keys[""] if keys else None
        view = slide, identity, *grids[slide], None if offered is None else json.dumps(offered)
        if view not in views:
            views[view] = len(views) + 1
            new.execute("INSERT INTO views VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (views[view], *view))
        new.execute(
            "INSERT INTO answers (action, view, x, y, label, audit) VALUES (?, ?, ?, ?, ?, ?)",
            (action, views[view], x, y, label, audit),
        )


def _rounds(folder: Path) -> list[tuple[float, list[str]]]:
    """When each round was saved, and the gains that it names. No model is loaded."""
    found = []
    for path in sorted(folder.glob("checkpoints/round_*")):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            cards = [name for name in archive.namelist() if name.endswith((".pkl", ".json"))]
            text = b"".join(map(archive.read, cards)).decode("latin-1")
            found.append((path.stat().st_mtime, list(dict.fromkeys(re.findall(_GAIN, text)))))
    return found


def _settings(path: Path) -> dict[str, Any]:
    try:
        stored = {**json.loads(path.read_text(encoding="utf-8"))} if path.exists() else {}
        stored.pop("format", None)
        StudySettings(**stored)
    except (ValueError, TypeError, AttributeError, QcnetError) as error:
        raise QcnetError(
            f"{path} is damaged. Delete it, and give any --patch_px, --gains or --classes again."
        ) from error
    return stored


def _mpps(store: Path) -> dict[str, float]:
    path = store.with_name("resolutions.json")
    try:
        known = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        for mpp in set(known.values()):
            StudySettings(mpp=mpp)
    except (ValueError, TypeError, AttributeError, QcnetError) as error:
        raise QcnetError(f"{path} is damaged. Delete it, and give any --mpp again.") from error
    return known

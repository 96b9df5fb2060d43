"""Noticing that a slide or a candidate was replaced after it was labelled.

The labels are kept and still used, since only their owner knows whether the new file is a mended
copy or another segmentation. They are told which slides to look at again.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.files import contents, digest, write_text
from qcnet.core.progress import say
from qcnet.core.records import SlideEntry
from qcnet.study.labels import LabelStore

_Versions = dict[str, list[tuple[int, dict[str, str]]]]
"""For each slide: the first action on each version of its files, and the keys of their contents."""

_say_once = cache(say)


def note_files(store: LabelStore, action: int, entries: Iterable[SlideEntry]) -> None:
    """Record the files that an action's answers were given on."""
    with suppress(OSError):  # the answers are safe, and must not seem to have failed
        versions, changed = _versions(store), False
        for entry in entries:
            known, keys = versions.setdefault(entry.id, []), _keys(entry)
            if not known or known[-1][1] != keys:
                known.append((action, keys))
                changed = True
        if changed:
            write_text(_path(store), json.dumps(versions))


def warn_of_replacements(store: LabelStore, entries: Sequence[SlideEntry]) -> None:
    """Name each slide with labels that were given on other files than it now has.

    Raises:
        QcnetError: The labels themselves have gone. SQLite takes an emptied file for a new one.
    """
    versions = _versions(store)
    require(
        not versions or store.revision(),
        f"{store.path} is empty or missing, though answers were given. Restore it from a backup, "
        f"or delete {_path(store).name} to start without them.",
    )
    by_id = {entry.id: entry for entry in entries if entry.id in versions}
    if not by_id:
        return
    now = {slide: _keys(entry) for slide, entry in by_id.items()}
    answers = Counter((patch.slide, each.action) for patch, each in store.latest().items())
    stale = Counter[tuple[str, str]]()
    for (slide, action), count in answers.items():
        earlier = [keys for first, keys in versions.get(slide, []) if first <= action]
        if slide in by_id and earlier:
            for name, key in now[slide].items():
                if earlier[-1].get(name, key) != key:
                    stale[slide, name] += count
    for (slide, name), count in stale.items():
        _say_once(
            f"{_files(by_id[slide])[name]} has changed since {count} of slide {slide}'s labels "
            "were given. They are still used. Put the old file back, or answer them again."
        )


def _files(entry: SlideEntry) -> dict[str, Path]:
    candidates = {name: each for name, each in entry.candidates.items() if isinstance(each, Path)}
    return {"": entry.path, **candidates}


def _keys(entry: SlideEntry) -> dict[str, str]:
    return {name: digest(contents(path)) for name, path in _files(entry).items()}


def _path(store: LabelStore) -> Path:
    return store.path.with_name("labelled_files.json")


def _versions(store: LabelStore) -> _Versions:
    try:
        return json.loads(_path(store).read_text(encoding="utf-8"))
    except FileNotFoundError, ValueError:
        return {}

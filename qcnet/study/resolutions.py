"""The `--mpp` that each of a study's slides was given, so that it need be given only once.

It is kept by slide, or a slide added later would take another's resolution without a word.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import QcnetError
from qcnet.core.files import write_text
from qcnet.core.records import SlideEntry
from qcnet.study.settings import StudySettings

_FILE = "resolutions.json"


def with_known_mpp(entries: Sequence[SlideEntry], folder: Path) -> list[SlideEntry]:
    """The slides, each with its earlier `--mpp` unless it has been given one now."""
    known = _known(folder)
    return [replace(each, default_mpp=each.default_mpp or known.get(each.id)) for each in entries]


def remember_mpp(entries: Sequence[SlideEntry], folder: Path) -> None:
    """Keep any `--mpp` that these slides were given."""
    known = _known(folder)
    given = {entry.id: entry.default_mpp for entry in entries if entry.default_mpp}
    if known | given != known:
        write_text(folder / _FILE, json.dumps(known | given, indent=2))


def _known(folder: Path) -> dict[str, float]:
    path = folder / _FILE
    try:
        known = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        for mpp in set(known.values()):
            StudySettings(mpp=mpp)
    except (ValueError, TypeError, AttributeError, QcnetError) as error:
        raise QcnetError(f"{path} is damaged. Delete it, and give any --mpp again.") from error
    return known

"""Admitting imported candidates: reading them in, and refusing those that do not line up."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import SlideError
from qcnet.core.files import digest
from qcnet.core.parallel import Workers, parallel_map
from qcnet.core.records import SlideEntry, Source
from qcnet.slides.alignment import VERSION, Alignment, check_alignment
from qcnet.study.slide import OpenSources, Sources

_BYTES_WORTH_PROCESSES = 100 << 20
_seen: set[tuple[Source, Path]] = set()
"""Files already offered to a cache, since the page opens its study again as it grows."""


def alignment(entry: SlideEntry, name: str, cache: Path) -> Alignment | None:
    """The verdict on one of a slide's candidates, or None for the built-in segmenter's."""
    if not isinstance(entry.candidates[name], Path):
        return None
    alone = Sources.of(_alone(entry, name), cache)

    def measure() -> object:
        opened = alone.open()
        return asdict(check_alignment(opened.slide, opened.candidates[0]))

    path = cache / "alignment" / f"{digest(VERSION, alone.key)}.json"
    return Alignment(**recall_json(path, measure))


def misalignment(entry: SlideEntry, cache: Path, workers: Workers) -> str | None:
    """Why a slide is refused, if one of its candidates does not line up."""
    check = partial(alignment, entry, cache=cache)
    verdicts = list(parallel_map(check, list(entry.candidates), None, workers, threads=True))
    for (name, source), verdict in zip(entry.candidates.items(), verdicts, strict=True):
        if verdict and not verdict.ok:
            return (
                f"{source} (candidate '{name}') {verdict.message}. "
                "If it is right as it is, pass --check_alignment false."
            )
    return None


def import_ahead(entries: Sequence[SlideEntry], cache: Path, workers: Workers) -> None:
    """Import large files on every core. A study would use threads, which take turns at parsing."""
    files = {
        (index, name): source.stat().st_size
        for index, entry in enumerate(entries)
        for name, source in entry.candidates.items()
        if isinstance(source, Path) and source.is_file() and (source, cache) not in _seen
    }
    _seen.update((entries[index].candidates[name], cache) for index, name in files)
    if sum(files.values()) - max(files.values(), default=0) > _BYTES_WORTH_PROCESSES:
        alone = [_alone(entries[index], name) for index, name in files]
        list(parallel_map(partial(_import, cache), alone, "Importing", workers))


def _import(cache: Path, entry: SlideEntry) -> None:
    with suppress(SlideError):  # the study will meet it again, and report it
        OpenSources(entry, cache).candidates  # noqa: B018


def _alone(entry: SlideEntry, name: str) -> SlideEntry:
    return replace(entry, candidates={name: entry.candidates[name]})

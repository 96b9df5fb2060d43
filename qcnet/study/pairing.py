"""Pairing the files that a segmenter wrote with the slides, by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.progress import a_few, say
from qcnet.core.records import MAX_CLASSES, VERDICTS, SlideEntry
from qcnet.formats.names import is_candidate

_WORD = re.compile(r"[^\W_]+|.")
_MOST_FILES = 2_000_000
_PAIRS_SHOWN = 50


@dataclass(frozen=True)
class CandidateFolder:
    """One `--candidate NAME=FOLDER`.

    Attributes:
        pattern: What follows the folder, if that has wildcards, as in `masks/*_seg.npy`.
    """

    name: str
    root: Path
    pattern: str | None = None

    @classmethod
    def parse(cls, text: str) -> CandidateFolder:
        name, _, place = (part.strip() for part in text.partition("="))
        require(name and place, f"--candidate is '{text}'. Give NAME=FOLDER, as in stardist=masks.")
        require(
            name.casefold() not in VERDICTS,
            f"--candidate {text} uses a word kept for labels. Rename the candidate.",
        )
        path = Path(place).expanduser()  # which a shell does not do after '='
        root = path if path.exists() else Path(*takewhile(lambda p: "*" not in p, path.parts))
        require(root.exists(), f"{root} does not exist. Check --candidate {text}.")
        return cls(name, root.absolute(), None if root == path else str(path.relative_to(root)))

    def files(self) -> Iterator[Path]:
        """All that could be a segmentation, in the folder and its subfolders."""
        if self.pattern:
            yield from (path for path in sorted(self.root.glob(self.pattern)) if _shown(path))
            return
        paths, seen = visible(self.root) if self.root.is_dir() else [self.root], set()
        for path in paths:  # which grows as it is walked
            require(len(paths) <= _MOST_FILES, f"{self.root} holds too many files. Name a part.")
            if is_candidate(path):
                yield path
            elif path.is_dir() and (real := path.resolve()) not in seen:
                seen.add(real)
                paths += visible(path)

    def beside(self, files: Sequence[Path], images: Sequence[Path]) -> set[Path]:
        """Those files that are this candidate's, where it shares a folder with the slides."""
        if self.pattern:
            return {file for file in files if file.match(self.pattern)}
        ids = {_folded(image.stem) for image in images}
        return {
            file
            for file in files
            if is_candidate(file) or is_candidate(file.with_stem("mask"))  # or a tool's side file
            if _ids_in(file.stem if file in images else file.name, ids, but=file in images)
        }


def paired(entries: list[SlideEntry], folders: Sequence[CandidateFolder]) -> list[SlideEntry]:
    """The slides, each with its file from every folder. The pairs are printed."""
    names = {name.casefold() for entry in entries for name in entry.candidates}
    for folder in folders:
        require(
            folder.name.casefold() not in names,
            f"Two candidates are called '{folder.name}'. Give --candidate another name.",
        )
        names.add(folder.name.casefold())
        require(len(names) <= MAX_CLASSES, f"Give at most {MAX_CLASSES} candidates.")
        files = _pairs(folder, entries)
        entries = [
            replace(each, candidates={**each.candidates, folder.name: files[each.id]})
            if each.id in files
            else each
            for each in entries
        ]
    return entries


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, less the files that a system hides there."""
    return sorted(filter(_shown, folder.iterdir()))


def _shown(path: Path) -> bool:
    return not path.name.startswith(".") and path.name not in ("Thumbs.db", "desktop.ini")


def _pairs(folder: CandidateFolder, entries: list[SlideEntry]) -> dict[str, Path]:
    """For each slide's id, the one file named for it that lies least deep."""
    if len(entries) == 1 and not folder.pattern and is_candidate(folder.root):
        found, spare = {entries[0].id: [folder.root]}, list[Path]()
    else:
        found, spare = _named(folder, entries)
    where = f"--candidate {folder.name}"

    def shown(path: Path) -> Path:
        return path.relative_to(folder.root) if path != folder.root else Path(path.name)

    require(
        found,
        f"{where}: nothing in {folder.root / (folder.pattern or '')} is named for a slide, as "
        f"{entries[0].id}.geojson or {entries[0].id}_mask.png would be. Check the folder, or pair "
        "them in a manifest.",
    )
    pairs: dict[str, Path] = {}
    for slide in (entry.id for entry in entries if entry.id in found):
        depth = min(len(path.parts) for path in found[slide])
        pairs[slide], *more = (path for path in found[slide] if len(path.parts) == depth)
        require(
            not more,
            f"{where} is ambiguous: slide {slide} could have any of "
            f"{a_few([*map(shown, [pairs[slide], *more])], 4)}. Choose with a pattern, as in "
            f"'{folder.name}={folder.root / _pattern(shown(pairs[slide]), slide)}', "
            "or pair them in a manifest.",
        )
    # s1_2.png may be slide s1's, or belong to a slide s1_2 that was not given.
    patterns = {_pattern(shown(path), slide): slide for slide, path in pairs.items()}
    for pattern, slide in patterns.items():
        require(
            folder.pattern or len(patterns) == 1 or not re.search(r"\*[\W_]+\d+[\W_]", pattern),
            f"{where} is ambiguous: {shown(pairs[slide])} is not named like the other files, and "
            f"may not be slide {slide}'s. Rename it, or pair them in a manifest.",
        )
    say(f"Candidate {folder.name}, from {folder.root}:")
    for slide, path in list(pairs.items())[:_PAIRS_SHOWN]:
        say(f"  {slide}: {shown(path)}")
    if len(pairs) > _PAIRS_SHOWN:
        say(f"  and {len(pairs) - _PAIRS_SHOWN:,} more, all named {a_few([*patterns])}")
    if lacking := [entry.id for entry in entries if entry.id not in pairs]:
        say(f"  no file for: {a_few(lacking)}")
    if spare:
        say(f"  no slide for: {a_few([*map(shown, spare)])}")
    return pairs


def _named(
    folder: CandidateFolder, entries: list[SlideEntry]
) -> tuple[dict[str, list[Path]], list[Path]]:
    """The files whose own name, or else whose folder's, holds each slide's id; and the rest."""
    ids = {_folded(entry.id): entry.id for entry in entries}
    # Exports from slide.ome.tif are usually named for `slide`.
    ids = {key.removesuffix(".ome"): slide for key, slide in ids.items()} | ids
    slides = {entry.path.resolve() for entry in entries}
    found, spare = defaultdict[str, list[Path]](list), list[Path]()
    for path in folder.files():
        if path.resolve() in slides:
            continue
        parts = path.relative_to(folder.root).parts or (path.name,)
        owners = next(filter(None, (_ids_in(part, ids) for part in reversed(parts))), [])
        require(
            len(owners) <= 1,
            f"--candidate {folder.name} is ambiguous: {path} could belong to any of "
            f"{a_few([ids[each] for each in owners])}. Rename it, or pair them in a manifest.",
        )
        (found[ids[owners[0]]] if owners else spare).append(path)
    return found, spare


def _ids_in(name: str, ids: Container[str], but: bool = False) -> list[str]:
    """The ids that a name holds as whole words, less those inside a longer one.

    One that starts the name is the only one. With `but`, the whole name does not count.
    """
    words = _WORD.findall(_folded(name))
    found, reached = [], 0
    for start in range(len(words)):
        for stop in range(len(words) - (but and not start), max(start, reached), -1):
            if (text := "".join(words[start:stop])) in ids:
                if not start:
                    return [text]
                found.append(text)
                reached = stop
                break
    return list(dict.fromkeys(found))


def _folded(name: str) -> str:
    """As file systems compare names: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


def _pattern(path: Path, slide: str) -> str:
    word = rf"(?<![^\W_]){re.escape(slide.removesuffix('.ome'))}(?![^\W_])"
    return re.sub(word, "*", str(path), flags=re.IGNORECASE)

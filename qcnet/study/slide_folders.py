"""Finding the slides in a folder, each once, however many files it has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.progress import a_few, say
from qcnet.core.records import SlideEntry
from qcnet.slides.files import SUFFIXES, accessories, dicom_series
from qcnet.study.pairing import CandidateFolder, visible

_STUDY_MARKS = ("labels.sqlite", "*.config.yaml", "cache/tissue", "cache/alignment")


def slides_in(
    folder: Path, candidates: Sequence[CandidateFolder], recursive: bool
) -> list[SlideEntry]:
    """The slides in a folder, never those of a candidate or a study. What is skipped is named."""
    root = folder.absolute()
    masks = {each.root.resolve() for each in candidates}
    slides: list[Path] = []
    others: list[Path] = []
    unopened: list[Path] = []
    studies: list[Path] = []
    folders, seen = [root], {root.resolve()}
    for here in folders:  # which grows as it is walked
        children = visible(here)
        files = [each for each in children if not each.is_dir()]
        found = [each for each in files if each.suffix.lower() in SUFFIXES]
        taken = _parts(found)
        for candidate in candidates:
            if candidate.root.resolve() == here.resolve():
                taken |= candidate.beside(files, [each for each in found if each not in taken])
        slides += [each for each in found if each not in taken]
        others += sorted({*files} - {*found} - taken)
        for child in sorted({*children} - {*files} - taken):
            if (real := child.resolve()) in masks or real in seen:
                continue
            seen.add(real)  # since a link may lead back up
            if _is_study(child) or (recursive and _is_study(here)):
                studies.append(child)
            else:
                (folders if recursive and child.suffix != ".zarr" else unopened).append(child)

    def named(paths: list[Path]) -> str:
        return a_few([each.relative_to(root) for each in paths])

    deeper = " Pass --recursive true to look in subfolders." if unopened and not recursive else ""
    require(
        slides, f"{folder} holds no slides. Name the folder they are in, or a manifest.{deeper}"
    )
    if others:
        say(f"{folder}: skipped files that are not slides: {named(others)}.")
    if unopened:
        say(f"{folder}: skipped subfolders: {named(unopened)}.{deeper}")
    if studies:
        say(f"{folder}: skipped the folders of a study: {named(studies)}.")
    return [SlideEntry(each) for each in slides]


def one_for_each_series(entries: Sequence[SlideEntry]) -> list[SlideEntry]:
    """The slides, with the files of a DICOM series as one, which its largest level stands for.

    Such files are seldom named for the slide, so a series with a folder to itself takes its name.
    """
    entries = [_in_folder(entry) if entry.path.is_dir() else entry for entry in entries]
    dicom = {entry.path: entry for entry in entries if entry.path.suffix.lower() == ".dcm"}
    merged: dict[Path, SlideEntry | None] = {}
    for base, *rest in dicom_series(dicom):
        if rest:
            alone = len(_dicom_files(base.parent)) == 1 + len(rest)
            merged[base] = replace(dicom[base], name=base.parent.resolve().name if alone else None)
            merged |= dict.fromkeys(rest)
    return [kept for entry in entries if (kept := merged.get(entry.path, entry))]


def _in_folder(entry: SlideEntry) -> SlideEntry:
    """A manifest may name the folder of a DICOM series."""
    series = dicom_series(_dicom_files(entry.path))
    if len(series) != 1:
        return entry
    return replace(entry, path=series[0][0], name=entry.path.resolve().name)


def _dicom_files(folder: Path) -> list[Path]:
    return [each for each in visible(folder) if each.suffix.lower() == ".dcm"]


def _parts(files: list[Path]) -> set[Path]:
    """What belongs to one of these slides, other than a DICOM series."""
    parts: set[Path] = set()
    for file in files:
        if file not in parts and file.suffix.lower() != ".dcm":
            parts.update(accessories(file))
    return parts


def _is_study(folder: Path) -> bool:
    return any(any(folder.glob(mark)) for mark in _STUDY_MARKS)

"""The slides that a command is given: manifests, slide files and folders of slides."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import SlideError, require
from qcnet.core.progress import a_few, say
from qcnet.core.records import SlideEntry, Source
from qcnet.study.manifest_table import MAX_SLIDES, MPP_RANGE, read_manifest
from qcnet.study.pairing import CandidateFolder, paired
from qcnet.study.slide_folders import one_for_each_series, slides_in

__all__ = ["MPP_RANGE", "candidates_of", "has_imports", "listed_slides", "read_inputs"]

DEFAULT_GAINS = (0.7, 1.0)

_MANIFEST_SUFFIXES = {".csv", ".tsv", ".txt"}
_SAME_MPP = 0.06  # what one scanner calls 40×, such as 0.263 µm/px, against the nominal 0.25


def listed_slides(
    inputs: Iterable[str | Path],
    mpp: float | None = None,
    *,
    candidate: Sequence[str] | None = None,
    recursive: bool = False,
) -> list[SlideEntry]:
    """The slides in the inputs, with the candidates that are files. Whatever is unused is named.

    Args:
        mpp: For slides whose manifest and file give no resolution.
        candidate: Folders to pair with the slides by name, each as NAME=FOLDER.
        recursive: Also look in the subfolders of folders.
    """
    folders = [CandidateFolder.parse(each) for each in candidate or ()]
    entries = [entry for path in inputs for entry in _read_input(Path(path), folders, recursive)]
    require(entries, "No slides were given. Name a manifest, slide files or a folder of slides.")
    require(len(entries) <= MAX_SLIDES, f"Over {MAX_SLIDES:,} slides were given. Give fewer.")
    entries = one_for_each_series(entries)
    _refuse_namesakes(entries)
    entries = paired(entries, folders)
    if mpp:
        _name_unused_mpp(entries, mpp)
    return [replace(entry, default_mpp=mpp) for entry in entries]


def read_inputs(
    inputs: Iterable[str | Path],
    mpp: float | None = None,
    gains: Sequence[float] | None = None,
    *,
    candidate: Sequence[str] | None = None,
    recursive: bool = False,
) -> list[SlideEntry]:
    """`listed_slides`, with the built-in segmenter at these gains if there are no candidates."""
    entries = listed_slides(inputs, mpp, candidate=candidate, recursive=recursive)
    if any(entry.candidates for entry in entries):
        return entries
    built_in = {f"gain{float(gain)}": float(gain) for gain in gains or DEFAULT_GAINS}
    return [replace(entry, candidates=built_in) for entry in entries]


def candidates_of(entries: Sequence[SlideEntry]) -> dict[str, Source]:
    """Every candidate's name, in the order of the columns, with one slide's source of it."""
    fullest = max(entries, key=lambda entry: len(entry.candidates))
    return {
        name: source for each in (fullest, *entries) for name, source in each.candidates.items()
    }


def has_imports(entries: Iterable[SlideEntry]) -> bool:
    """Whether any slide has a candidate from a file."""
    return any(isinstance(each, Path) for entry in entries for each in entry.candidates.values())


def _read_input(path: Path, folders: list[CandidateFolder], recursive: bool) -> list[SlideEntry]:
    if path.is_dir():
        return slides_in(path, folders, recursive)
    require(path.exists(), f"{path} does not exist. Check the path.")
    require(
        path.suffix.lower() not in {".xls", ".xlsx", ".ods"},
        f"{path} is a workbook. Save the manifest as 'CSV UTF-8'.",
    )
    if path.suffix.lower() in _MANIFEST_SUFFIXES:
        return read_manifest(path)
    return [SlideEntry(path.absolute())]


def _name_unused_mpp(entries: list[SlideEntry], mpp: float) -> None:
    """Whoever gives `--mpp` may mean to correct a file, such as one saved at 9,600 dpi."""
    from qcnet.slides.reader import Slide  # not at the top, where it would slow a config error

    recorded: dict[str, float] = {}
    for entry in entries:
        with suppress(SlideError):  # it records none, or will fail by name
            if not entry.mpp:
                recorded[entry.id] = Slide(entry.path).mpp[0]
    overridden = [entry.id for entry in entries if entry.mpp]
    if recorded:
        differing = [i for i in recorded if not math.isclose(recorded[i], mpp, rel_tol=_SAME_MPP)]
        slides = a_few(
            [f"{i} ({recorded[i]:.4g} µm/px)" for i in dict.fromkeys(differing) | recorded]
        )
        remedy = "To override a file's resolution, list it in a manifest with an mpp column."
        require(
            not differing or len(recorded) + len(overridden) < len(entries),
            f"--mpp {mpp:g} applies to no slide, since each has a resolution of its own: "
            f"{slides}. Leave it out. {remedy}",
        )
        say(f"--mpp is not used for slides that record their own resolution: {slides}. {remedy}")
    if overridden:
        say(f"--mpp is not used for slides with an mpp in the manifest: {a_few(overridden)}.")


def _refuse_namesakes(entries: list[SlideEntry]) -> None:
    """Labels and outputs go by a slide's id, on file systems that may ignore letter case."""
    seen: dict[str, SlideEntry] = {}
    for entry in entries:
        require(entry.id.strip("."), f"{entry.path} has no usable name. Rename it.")
        first = seen.setdefault(entry.id.casefold(), entry)
        require(
            first is entry,
            f"{first.path} and {entry.path} would both be slide '{entry.id}'. "
            "List each slide once, and rename one if they differ.",
        )

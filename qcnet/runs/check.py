"""`qcnet check`: can each slide and its files be read, and do they line up?"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from qcnet.core.errors import SlideError
from qcnet.core.geometry import DEFAULT_PATCH_PX
from qcnet.core.parallel import parallel_map
from qcnet.core.records import VERDICTS, SlideEntry
from qcnet.prediction.isolation import failure
from qcnet.prediction.settings import CheckSettings
from qcnet.prediction.slide_export import tissue_mm2
from qcnet.slides.regions import region_labels
from qcnet.slides.scale import resolution_doubt
from qcnet.study.candidate_checks import alignment
from qcnet.study.manifest import candidates_of
from qcnet.study.memory import named_classes, recalled, remembered, study_entries
from qcnet.study.slide import Sources, TiledSlide

_FINE, _DOUBT, _FAULT = " ", "?", "!"


def check(inputs: list[Path], settings: CheckSettings) -> int:
    """Print what is found for each slide. Returns 1 if any slide has a fault, else 0."""
    with TemporaryDirectory() as nothing:
        folder = Path(settings.out or nothing)
        entries = study_entries(inputs, folder, settings)
        patch_px = settings.patch_px or remembered(folder).get("patch_px")
        classes = named_classes(settings, folder)
        settings = replace(recalled(settings, folder), patch_px=patch_px)
    candidates = tuple(candidates_of(entries))
    answers = classes or candidates + VERDICTS
    examine = partial(_examine, settings, candidates, answers)
    found = parallel_map(examine, entries, "Checking", settings.pool, threads=True)
    failed = 0
    for entry, findings in zip(entries, found, strict=True):
        faulty = any(mark == _FAULT for mark, _ in findings)
        failed += faulty
        lines = (f"  {mark} {text}" for mark, text in findings)
        _show("\n".join([f"{entry.id}: {'failed' if faulty else 'ok'}", *lines]))
    _show(f"Passed: {len(entries) - failed} of {len(entries)} slides.")
    return 1 if failed else 0


def _show(text: str) -> None:
    """Print, escaping what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _examine(
    settings: CheckSettings,
    candidates: tuple[str, ...],
    answers: tuple[str, ...],
    entry: SlideEntry,
) -> list[tuple[str, str]]:
    """Each file is tried alone, so that one run shows all that is wrong."""
    findings: list[tuple[str, str]] = []

    @contextmanager
    def noting_faults(subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            findings.append((_FAULT, f"{subject}{failure(error, entry)}"))

    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, noting_faults(""):
        cache = Path(settings.out or scratch).absolute() / "cache"
        patch_px = settings.patch_px or DEFAULT_PATCH_PX
        # The built-in segmenter stands in for the candidates, as it costs nothing until asked.
        slide = TiledSlide.of(replace(entry, candidates={"": 1.0}), cache, patch_px)
        findings.append(_describe(slide))
        if doubt := resolution_doubt(slide.sources.open().slide, slide.corners):
            findings.append((_DOUBT, doubt))
        for name in candidates:
            with noting_faults(f"candidate {name}: "):
                findings += _candidate(entry, name, cache, settings.check_alignment)
        with noting_faults("regions: "):
            findings += _labels(slide, answers, settings.region_field)
    return findings


def _describe(slide: TiledSlide) -> tuple[str, str]:
    mpp = " × ".join(dict.fromkeys(f"{axis:.4g}" for axis in slide.mpp))
    scan = f"{slide.grid.width:,} × {slide.grid.height:,} px at {mpp} µm/px"
    if not len(slide):
        return _DOUBT, f"{scan}, with no tissue"
    return _FINE, f"{scan}, with {tissue_mm2(slide):.4g} mm² of tissue in {len(slide):,} patches"


def _candidate(entry: SlideEntry, name: str, cache: Path, align: bool) -> Iterator[tuple[str, str]]:
    if name not in entry.candidates:
        raise SlideError("has no file. Add it to the manifest or to its --candidate folder.")
    if not align and isinstance(source := entry.candidates[name], Path):
        Sources.of(replace(entry, candidates={name: source}), cache).open().candidates  # noqa: B018
        yield _FINE, f"candidate {name} can be read; its alignment was not checked"
    elif verdict := alignment(entry, name, cache):
        mark = _FINE if verdict.ok else _FAULT
        yield mark, f"candidate {name} {verdict.message} (score {verdict.score:.2f})"


def _labels(
    slide: TiledSlide, answers: tuple[str, ...], field: str | None
) -> Iterator[tuple[str, str]]:
    entry, known = slide.entry, ", ".join(answers)
    if entry.label and entry.label.casefold() not in map(str.casefold, answers):
        yield _DOUBT, f"the label '{entry.label}' matches none of: {known}"
    if entry.regions:
        reader = slide.sources.open().slide
        regions = region_labels(entry.regions, reader, slide.grid, answers, field)
        count = sum(slide.index(x, y) is not None for x, y in regions.labels)
        yield _FINE if count else _DOUBT, f"regions label {count:,} patches of tissue"
        if regions.unmatched:
            names = ", ".join(f"'{name}' ({count})" for name, count in regions.unmatched.items())
            yield _DOUBT, f"regions named {names} match none of: {known}"

"""Keeping out slides whose imported candidates do not line up with the tissue."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from qcnet.core.errors import SlideError
from qcnet.core.files import write_text
from qcnet.core.parallel import parallel_map
from qcnet.core.records import SlideEntry
from qcnet.slides.alignment import Alignment, check_alignment
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.study import Study


def alignment(entry: SlideEntry, name: str, cache: Path) -> Alignment | None:
    """The verdict on one of a slide's candidates, or None for the built-in segmenter's."""
    source = entry.candidates[name]
    if not isinstance(source, Path):
        return None
    alone = Sources.of(replace(entry, candidates={name: source}), cache)
    path = cache / "alignment" / f"{alone.key}.json"
    if not path.exists():
        opened = alone.open()
        write_text(path, json.dumps(asdict(check_alignment(opened.slide, opened.candidates[0]))))
    return Alignment(**json.loads(path.read_text(encoding="utf-8")))


def refuse_misaligned(study: Study) -> None:
    """Fail each slide that has a misaligned candidate.

    Their patches stay among the study's rows, so callers must leave out `study.failures`.
    """
    workers = study.settings.workers
    problems = parallel_map(_problem, study.slides, "Checking alignment", workers, threads=True)
    for slide, problem in zip(study.slides, problems, strict=True):
        if problem:
            study.fail(slide.id, problem)


def _problem(slide: TiledSlide) -> str | None:
    for name, source in slide.entry.candidates.items():
        try:
            verdict = alignment(slide.entry, name, slide.sources.cache)
        except SlideError as error:
            return str(error)
        if verdict and not verdict.ok:
            return (
                f"{source} (candidate '{name}') {verdict.message}. "
                "If it is right as it is, pass --check_alignment false."
            )
    return None

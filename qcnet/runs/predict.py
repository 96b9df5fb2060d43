"""`qcnet predict`: choices, heatmaps and merged nuclei for a cohort, a few slides at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from qcnet.core.background import in_background
from qcnet.core.errors import SlideError, require
from qcnet.core.files import digest
from qcnet.core.locks import exclusive
from qcnet.core.parallel import parallel_map, worker_count
from qcnet.core.progress import bar, say
from qcnet.core.records import SlideEntry, Status
from qcnet.prediction.cohort import write_cohort
from qcnet.prediction.decisions import Decisions
from qcnet.prediction.finishing import Finishing, outcome
from qcnet.prediction.isolation import isolating
from qcnet.prediction.judging import Judge
from qcnet.prediction.matching import Match, match
from qcnet.prediction.merging import NucleiPart, nuclei_parts
from qcnet.prediction.overrides import Overrides
from qcnet.prediction.results import (
    COHORT_FILES,
    FAILED,
    SLIDE_FILES,
    SlideResults,
    Summary,
    remove,
)
from qcnet.prediction.settings import PredictSettings
from qcnet.study.manifest_labels import Codes
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.study import Study

# Enough at a time to keep every core busy, whether the slides are huge or single patches.
_GROUP_SLIDES = 128
_BATCH_PATCHES = 5000
"""One batch of slides is merged and written while the next is read and scored."""
_PATCHES_WORTH_PROCESSES = 300


def predict(inputs: list[Path], out: Path, settings: PredictSettings) -> int:
    """Write every slide's outputs, then the cohort's tables and report. Returns the exit status.

    Slides whose outputs are up to date are skipped.
    """
    out = out.absolute()
    with exclusive(out, "predicting"):
        matched = match(inputs, out, settings)
        _protect(inputs, matched.entries, out)
        settings = replace(settings, patch_px=matched.patch_px, classes=[])
        if matched.saved.card.tiles:
            settings = replace(settings, classes=list(matched.classes), nuclei=False)
        summaries = _Prediction(matched, out, settings).run()
        write_cohort(out, matched, settings, summaries)
    counts = Counter(summary.status for summary in summaries)
    say(
        f"Slides: {', '.join(f'{count} {status}' for status, count in counts.items())}. "
        f"The report is {out / 'report.html'}"
    )
    return 1 if counts[FAILED] else 0


class _Prediction:
    """One run over a cohort."""

    def __init__(self, matched: Match, out: Path, settings: PredictSettings):
        self._match, self._out, self._settings = matched, out, settings
        self._overrides = Overrides(out, matched.home)
        self._keys = {entry.id: self._key(entry) for entry in matched.entries}
        found = (SlideResults(out, slide).finished(key) for slide, key in self._keys.items())
        self._summaries = {summary.slide: summary for summary in found if summary}
        self._stale = [slide for slide in self._keys if slide not in self._summaries]
        self._advance: Callable[[int], None]

    def run(self) -> list[Summary]:
        """Each slide's outcome, in the order given."""
        entries = self._match.entries
        if self._summaries:
            say(f"Up to date already: {len(self._summaries)} of {len(entries)} slides.")
        pending = self._pending(entries)
        with bar("Slides", len(pending)) as self._advance:
            for entry in () if self._settings.classes else pending:
                if problem := entry.lacks(self._match.classes):
                    self._fail(entry, problem)
            for start in range(0, len(pending), _GROUP_SLIDES):
                isolating(self._predict, pending[start : start + _GROUP_SLIDES], self._fail)
        return [self._summaries[entry.id] for entry in entries]

    def _key(self, entry: SlideEntry) -> str:
        """Covers all that a slide's outputs are made from."""
        try:
            sources = Sources.of(entry, self._out).key
        except SlideError, OSError:
            sources = None  # the slide is about to fail, so no record will hold this
        settings = asdict(self._settings)
        for irrelevant in ("checkpoint", "gains", "mpp", "learner", "seed", "workers", "scheduler"):
            del settings[irrelevant]
        model = self._match.saved.key, self._match.classes
        return digest(version("qcnet"), sources, model, settings, self._overrides.key(entry))

    def _pending(self, entries: Sequence[SlideEntry]) -> list[SlideEntry]:
        return [entry for entry in entries if entry.id not in self._summaries]

    def _predict(self, entries: Sequence[SlideEntry]) -> None:
        if not (entries := self._pending(entries)):
            return
        model = self._match.saved.model
        study = Study(entries, self._out, self._settings)
        judge = Judge(model.fitted_to(study), study.classes, self._match.saved.key)
        labels = self._overrides.codes(study)
        if self._settings.checkpoint is None:  # the page then opens on what was predicted
            study.remember()
        self._withdraw_stale()
        self._record_failures(study)
        with in_background(worker_count(self._settings.pool)) as behind:
            for slides in _batches([s for s in study.slides if s.id not in study.failures]):
                decided = list(self._decide(study, judge, labels, slides))
                self._record_failures(study)
                behind(partial(self._write, decided))

    def _decide(
        self, study: Study, judge: Judge, labels: Codes, slides: Sequence[TiledSlide]
    ) -> Iterator[tuple[TiledSlide, Decisions]]:
        for slide, status, scores in judge(study, slides):
            if len(slide) and Status.OK not in status:
                study.fail(slide.id, f"{slide.entry.path}: {outcome(status)[1]}")
                continue
            label = labels[study.rows(slide.id)]
            decisions = Decisions.of(
                study.classes, slide.grid, slide.corners, status, scores, label, study.tiles
            )
            if self._settings.choose_per == "slide":
                decisions = decisions.unanimous(slide.tissue)
            yield slide, decisions

    def _write(self, decided: Sequence[tuple[TiledSlide, Decisions]]) -> None:
        settings = self._settings
        brief = sum(len(slide) for slide, _ in decided) < _PATCHES_WORTH_PROCESSES
        results = {slide.id: SlideResults(self._out, slide.id) for slide, _ in decided}
        parts = [
            part
            for slide, decisions in (decided if settings.nuclei else ())
            for part in nuclei_parts(slide.sources, decisions, results[slide.id].folder)
        ]
        counts = parallel_map(NucleiPart.write, parts, "Merging nuclei", settings.pool, brief)
        written: dict[str, dict[Path, int]] = defaultdict(dict)
        for part, count in zip(parts, counts, strict=True):
            written[part.sources.entry.id][part.path] = count
        steps = [
            Finishing(
                slide,
                decisions,
                results[slide.id],
                self._keys[slide.id],
                settings.uncertain_above,
                written[slide.id],
                self._match.background,
            )
            for slide, decisions in decided
        ]
        for summary in parallel_map(Finishing.run, steps, "Writing", settings.pool, brief):
            if summary.message:
                say(f"Slide {summary.slide} is {summary.status}: {summary.message}")
            self._record(summary)

    def _withdraw_stale(self) -> None:
        """Remove all that is out of date. This waits until the call is known to be sound."""
        if self._stale:
            remove(self._out, COHORT_FILES)
        while self._stale:
            SlideResults(self._out, self._stale.pop()).withdraw()

    def _fail(self, entry: SlideEntry, message: str) -> None:
        say(f"Slide {entry.id} failed: {message}")
        self._record(Summary(entry.id, FAILED, message))

    def _record_failures(self, study: Study) -> None:
        for slide, message in study.failures.items():
            if slide not in self._summaries:
                self._record(Summary(slide, FAILED, message))

    def _record(self, summary: Summary) -> None:
        if summary.status == FAILED:
            self._withdraw_stale()
            SlideResults(self._out, summary.slide).withdraw()
        self._summaries[summary.slide] = summary
        self._advance(1)


def _batches(slides: Sequence[TiledSlide]) -> Iterator[Sequence[TiledSlide]]:
    start = patches = 0
    for stop, slide in enumerate(slides, 1):
        patches += len(slide)
        if patches >= _BATCH_PATCHES or stop == len(slides):
            yield slides[start:stop]
            start, patches = stop, 0


def _protect(inputs: Sequence[Path], entries: Sequence[SlideEntry], out: Path) -> None:
    """Refuse to write over a file that this run reads."""
    written = {(out / name).resolve() for name in COHORT_FILES}
    for entry in entries:
        folder = SlideResults(out, entry.id).folder.resolve()
        written.update(folder / name for name in SLIDE_FILES)
    files = [(each.path, each.regions, each.truth, *each.candidates.values()) for each in entries]
    for path in (path for paths in (inputs, *files) for path in paths if isinstance(path, Path)):
        require(
            path.resolve() not in written,
            f"{path} is an input, and predict would write over it. Use another --out.",
        )

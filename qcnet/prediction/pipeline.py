"""A cohort's slides, a few at a time: score, decide, select the nuclei and export."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from operator import call
from typing import Any, NamedTuple

import numpy as np

from qcnet.active.accuracy import Evidence
from qcnet.core.background import in_background
from qcnet.core.errors import SlideError
from qcnet.core.files import digest, fingerprint
from qcnet.core.parallel import parallel_map, too_brief, worker_count
from qcnet.core.progress import bar, say
from qcnet.core.records import SlideEntry, Status
from qcnet.learn.model import Model
from qcnet.learn.scoring import score_slides
from qcnet.prediction import estimates
from qcnet.prediction.decisions import Decisions, decide
from qcnet.prediction.isolation import isolating
from qcnet.prediction.nuclei_export import (
    BlockExport,
    Destination,
    joins,
    judged_blocks,
    patchwise_blocks,
    write_missed,
)
from qcnet.prediction.plan import Plan
from qcnet.prediction.results import COHORT_FILES, SlideResults, remove
from qcnet.prediction.selection import select
from qcnet.prediction.slide_export import SlideExport, outcome
from qcnet.prediction.summary import FAILED, Summary
from qcnet.prediction.truth import Reference
from qcnet.study.marks import Mark, marks
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.standing import Standing, standing
from qcnet.study.study import Study

# Enough at a time to keep every core busy, whether the slides are huge or single patches.
_GROUP_SLIDES = 128
_BATCH_PATCHES = 5000
"""One batch of slides is merged and written while the next is read and scored."""
_PATCHES_WORTH_PROCESSES = 4000

_SHAPING = ("patch_px", "metric", "region_field", "check_alignment", "nuclei")
"""The settings that change a slide's outputs, besides the policy and those behind its sources."""


class _Decided(NamedTuple):
    slide: TiledSlide
    decisions: Decisions
    marks: list[Mark]


class Pipeline:
    """Brings each slide's outputs up to date. Those that are so already are skipped."""

    def __init__(self, plan: Plan):
        self._plan, self._out = plan, plan.out
        self._keys = self._keys_now(plan.entries)
        found = (SlideResults(plan.out, slide).finished(key) for slide, key in self._keys.items())
        self._summaries = {summary.slide: summary for summary in found if summary}
        self._stale = [slide for slide in self._keys if slide not in self._summaries]
        self._advance: Callable[[int], None]

    def run(self) -> list[Summary]:
        """Each slide's outcome, in the order given."""
        entries = self._plan.entries
        if self._summaries:
            say(f"Up to date already: {len(self._summaries)} of {len(entries)} slides.")
        pending = self._pending(entries)
        with bar("Slides", len(pending)) as self._advance:
            for entry in pending:
                if problem := entry.lacks(self._plan.task.candidates):
                    self._fail(entry, problem)
            for start in range(0, len(pending), _GROUP_SLIDES):
                isolating(self._predict, pending[start : start + _GROUP_SLIDES], self._fail)
        return [self._summaries[entry.id] for entry in entries]

    def overtaken(self) -> bool:
        """Whether an answer or a file has changed since this began."""
        return self._keys_now(self._plan.entries) != self._keys

    def _predict(self, entries: Sequence[SlideEntry]) -> None:
        if not (entries := self._pending(entries)):
            return
        settings = self._plan.settings
        study = Study(entries, self._out, settings)
        model = self._plan.saved.model.fitted_to(study)
        labels, marked = standing(study, *self._plan.stores), defaultdict(list)
        for mark in marks(study, self._plan.marks_store):
            marked[mark.probe.slide].append(mark)
        for slide, key in self._keys_now(entries).items():
            if key != self._keys[slide]:  # so which of the two these labels are is not known
                self._keys[slide] = ""
        if settings.checkpoint is None:  # the page then opens on what was predicted
            study.remember()
        self._withdraw_stale()
        self._record_failures(study)
        with in_background(worker_count(settings.pool)) as behind:
            for slides in _batches([s for s in study.slides if s.id not in study.failures]):
                decided = [
                    _Decided(slide, decisions, marked[slide.id])
                    for slide, decisions in self._decide(study, model, labels, slides)
                ]
                self._record_failures(study)
                behind(partial(self._export, model, decided))

    def _decide(
        self, study: Study, model: Model, labels: Standing, slides: Sequence[TiledSlide]
    ) -> Iterator[tuple[TiledSlide, Decisions]]:
        policy = self._plan.policy
        for scored in score_slides(model, study, slides, self._plan.saved.key):
            slide, rows = scored.slide, study.rows(scored.slide.id)
            if len(slide) and Status.OK not in scored.status:
                study.fail(slide.id, f"{slide.entry.path}: {outcome(scored.status)[1]}")
            if slide.id in study.failures:
                continue
            label = labels.codes[rows]
            allowed = np.ones((len(rows), len(study.classes)), bool)
            allowed[label >= 0] = labels[np.searchsorted(labels.rows, rows[label >= 0])].allowed
            decisions = decide(study.task, scored, label, allowed, policy.exclude_unusable)
            if policy.choose_per == "slide":
                decisions = decisions.unanimous(slide.tissue)
            yield slide, decisions

    def _export(self, model: Model, batch: Sequence[_Decided]) -> None:
        settings, policy = self._plan.settings, self._plan.policy
        brief = too_brief(sum(len(e.slide) for e in batch), _PATCHES_WORTH_PROCESSES, settings.pool)
        choose = partial(self._select, model)
        selected = list(parallel_map(choose, batch, "Selecting", settings.workers, threads=True))
        blocks = [block for _, blocks in selected for block in blocks]
        exports = [
            SlideExport(
                slide,
                decisions,
                estimated,
                policy,
                SlideResults(self._out, slide.id),
                self._keys[slide.id],
            )
            for (slide, decisions, _), (estimated, _) in zip(batch, selected, strict=True)
        ]
        tasks: list[Callable[[], Any]] = [each.doubt for each in exports]
        tasks += [*(each.draw for each in exports), *(each.write for each in blocks)]
        done = list(parallel_map(call, tasks, "Merging nuclei", settings.pool, brief))
        totals = defaultdict(list)
        for block, each in zip(blocks, done[2 * len(exports) :], strict=True):
            totals[block.to.sources.entry.id].append(each)
        tasks = [join for e in exports for join in joins(totals[e.slide.id], e.results.folder)]
        list(parallel_map(call, tasks, "Writing", settings.pool, threads=True))
        for export, doubt in zip(exports, done, strict=False):
            summary = export.finish(totals[export.slide.id], doubt)
            if summary.message:
                say(f"Slide {summary.slide} is {summary.status}: {summary.message}")
            if summary.resolution_doubt:
                say(f"Slide {summary.slide}: {summary.resolution_doubt}")
            self._record(summary)

    def _select(
        self, model: Model, decided: _Decided
    ) -> tuple[estimates.Estimated, list[BlockExport]]:
        """A slide's estimates, and the blocks in which its nuclei are to be read."""
        (slide, decisions, marked), plan = decided, self._plan
        folder = SlideResults(self._out, slide.id).folder if plan.settings.nuclei else None
        to = Destination(slide.sources, plan.policy, folder, Reference.of(slide, decisions))
        if (judged := model.for_slide(slide).judged(slide)) is None:
            estimated = estimates.from_patches(slide, decisions)
            blocks = patchwise_blocks(to, decisions)
        else:
            verdicts = judged.verdicts
            kept = select(verdicts, decisions, plan.policy, marked)
            estimated = estimates.from_nuclei(slide, decisions, verdicts, kept)
            estimated.evidence = Evidence.of(slide, verdicts, kept, marked, decisions.usable)
            blocks = judged_blocks(to, judged.blocks, verdicts, kept)
            if folder:
                write_missed(folder / "missed.parquet", decisions, verdicts)
        return estimated, list(blocks) if folder or to.reference else []

    def _keys_now(self, entries: Sequence[SlideEntry]) -> dict[str, str]:
        """For each slide, a key that covers all that its outputs are made from."""
        plan, answers = self._plan, [store.keys(entries) for store in self._plan.stores]
        settings = [getattr(plan.settings, name) for name in _SHAPING]
        policy = asdict(plan.policy) | {"advice": None}
        shared = version("qcnet"), plan.saved.key, plan.task.classes, settings, policy

        def files(entry: SlideEntry) -> object:
            try:
                sources = Sources.of(entry, self._out)
                return sources.key, sources.truth_key, entry.regions and fingerprint(entry.regions)
            except SlideError, OSError:
                return None  # the slide is about to fail, so no record will hold this

        return {
            entry.id: digest(shared, files(entry), entry.label, [a.get(entry.id) for a in answers])
            for entry in entries
        }

    def _pending(self, entries: Sequence[SlideEntry]) -> list[SlideEntry]:
        return [entry for entry in entries if entry.id not in self._summaries]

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

"""Preparing slides a few at a time, so that labelling can begin with the first."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import NoSlidesError, require
from qcnet.core.progress import say
from qcnet.core.records import SlideEntry
from qcnet.prediction.isolation import isolating
from qcnet.study.study import Study
from qcnet.web.settings import LabelSettings

_BATCH_SECONDS = 3
"""Batches double while they take less than this, so that small images keep every core busy."""


class Preparation:
    """Fills the study's cache for each slide. One thread runs it, and any may read its state.

    Attributes:
        ready: The slides that have tissue and may be labelled, in the order they were finished.
        empty: The ids of those without tissue.
        failures: A message for the id of each that cannot be used.
        current: The ids of those in hand.
    """

    def __init__(self, entries: Sequence[SlideEntry], folder: Path, settings: LabelSettings):
        # Those labelled on earlier days come first, so that no round is fitted without them.
        self.entries = sorted(entries, key=lambda entry: not entry.earlier)
        self._folder, self.settings = folder, settings
        self.ready: list[SlideEntry] = []
        self.empty: set[str] = set()
        self.failures: dict[str, str] = {}
        self.current: set[str] = set()
        self.finished = False

    def batches(self) -> Iterator[None]:
        """Prepare every slide, pausing after each batch."""
        done, size = 0, 1
        while batch := self.entries[done : done + size]:
            start = time.monotonic()
            self.current = {entry.id for entry in batch}
            isolating(self._prepare, batch, self._fail)
            done += len(batch)
            self.current, self.finished = set(), done == len(self.entries)
            size = size * 2 if time.monotonic() - start < _BATCH_SECONDS else max(1, size // 2)
            yield
        if all(entry.earlier or entry.id in self.failures for entry in self.entries):
            raise NoSlidesError(next(iter(self.failures.values())))
        require(self.ready, "No slide has any tissue, so the pool is empty. Check the slides.")

    def study_of(self, admitted: Sequence[SlideEntry]) -> Study:
        """A study of slides whose alignment has been checked already."""
        return Study(admitted, self._folder, replace(self.settings, check_alignment=False))

    def _prepare(self, batch: Sequence[SlideEntry]) -> None:
        # A study takes its classes from its entries, so one that lacks some needs company.
        widest = max(self.entries, key=lambda entry: len(entry.candidates))
        alike = all(list(entry.candidates) == list(widest.candidates) for entry in batch)
        company = [] if alike or widest in batch else [widest]
        study = Study([*company, *batch], self._folder, self.settings)
        self.failures.update(study.failures)
        wanted = {entry.id for entry in batch} - self.failures.keys()
        slides = [slide for slide in study.slides if slide.id in wanted]
        self.empty.update(slide.id for slide in slides if not len(slide))
        if entries := [slide.entry for slide in slides if len(slide)]:
            study = self.study_of(entries)
            study.table(self.settings.learner.encoder(study))
            for slide in study.slides:
                slide.identities  # noqa: B018 (or the first answer would wait for them)
            self.failures.update(study.failures)
            self.ready.extend(entry for entry in entries if entry.id not in study.failures)

    def _fail(self, entry: SlideEntry, message: str) -> None:
        self.failures[entry.id] = message
        say(f"Slide {entry.id} failed: {message}")

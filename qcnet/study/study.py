"""A study: the patches of a cohort, and the folder that holds its labels, caches and models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.core.device import request_device
from qcnet.core.errors import NoSlidesError, QcnetError, SlideError, require
from qcnet.core.files import digest
from qcnet.core.geometry import DEFAULT_PATCH_PX, Grid
from qcnet.core.parallel import parallel_map
from qcnet.core.progress import say
from qcnet.core.records import OWN, Patches, PatchId, SlideEntry
from qcnet.study.cache import Extractor, PatchTable, Rows
from qcnet.study.candidate_checks import import_ahead, misalignment
from qcnet.study.database import STORE
from qcnet.study.identity import slide_identities
from qcnet.study.labels import Frame, LabelStore, Said
from qcnet.study.manifest import candidates_of, has_imports
from qcnet.study.matcher import SHOWN_AT_ONCE, Matcher, say_once
from qcnet.study.memory import (
    named_classes,
    recalled,
    remember,
    remember_slides,
    remembered,
    study_entries,
    task_classes,
    with_earlier,
)
from qcnet.study.settings import Metric, StudySettings
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Choosing, Classifying, Task

type Draws = Mapping[PatchId, tuple[float, Frame]]
"""How some audit questions were drawn: each one's place in the sample, and among which slides."""


class Study:
    """The patches of tissue in some slides. Opening one again is cheap, as its work is cached.

    A slide that cannot be used is named at once, left out, and listed in `failures`.

    Attributes:
        classes: The task's, in the order of every mask and probability.
        gains: The built-in segmenter's gains, if it supplies the candidates.
        entries: Every slide that was given, whether or not it can be used.
        slide_of: For each row, its slide's position in `slides`.
        failures: A message for the id of each slide that failed.
    """

    def __init__(
        self,
        entries: Sequence[SlideEntry],
        folder: str | Path,
        settings: StudySettings | None = None,
    ):
        self.folder = Path(folder).absolute()
        self.labels = LabelStore(self.folder / STORE)
        self.settings = settings = recalled(settings or StudySettings(), self.folder)
        request_device(settings.device)
        self.patch_px: int = (
            settings.patch_px or remembered(self.folder).get("patch_px") or DEFAULT_PATCH_PX
        )
        self.metric: Metric = settings.metric or "pq"
        if named := named_classes(settings, self.folder):
            if has_imports(entries):
                say_once("The candidate columns are not used, since tiles are being classified.")
            entries = [replace(each, candidates={}) for each in entries]
        sources = candidates_of(entries)
        self.task: Task = Classifying(named) if named else Choosing(tuple(sources))
        self.classes, self.answers = self.task.classes, self.task.answers
        self.gains = tuple(each for each in sources.values() if isinstance(each, float | int))
        self.entries = entries
        self.failures: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

        cache = self.folder / "cache"
        import_ahead(entries, cache, settings.pool)
        labelled = {(view.identity or view.slide, view.grid) for view in self.labels.views()}
        options = cache, self.patch_px, settings, labelled
        tile = partial(_tile, tuple(sources), *options)
        self.slides: list[TiledSlide] = []
        found = parallel_map(tile, entries, "Finding tissue", settings.pool, threads=True)
        for entry, slide in zip(entries, found, strict=True):
            if isinstance(slide, str):
                self.fail(entry.id, slide)
            else:
                self.slides.append(slide)
        counts = [len(slide) for slide in self.slides]
        self.slide_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._starts: list[int] = np.cumsum([0, *counts]).tolist()
        self._positions = {slide.id: position for position, slide in enumerate(self.slides)}
        self._tables: dict[str, PatchTable] = {}

        self.matcher = Matcher(self.slides, self.task, self.labels)
        self.matcher.settle()
        for notice in self.matcher.notices():
            say_once(notice)
        remember_slides(self.labels, self.slides)

    @classmethod
    def open(
        cls,
        inputs: str | Path | Iterable[str | Path],
        folder: str | Path,
        settings: StudySettings | None = None,
        own: bool = False,
        earlier: bool = True,
        beside: Sequence[float] = (),
    ) -> Study:
        """Open manifests, slides or folders of slides for learning, which needs some tissue.

        The study remembers its settings, so they need be given only once.

        Args:
            own, beside: As for `study_entries`.
            earlier: Also learn from the study's labelled slides that are not among these.
        """
        settings, folder = settings or StudySettings(), Path(folder).absolute()
        paths = [inputs] if isinstance(inputs, str | Path) else inputs
        task_classes(settings, folder)
        entries = study_entries(paths, folder, settings, own=own, beside=beside)
        study = cls(
            with_earlier(entries, folder, settings) if earlier else entries, folder, settings
        )
        if all(slide.entry.earlier for slide in study.slides):
            raise NoSlidesError(next(iter(study.failures.values())))
        require(len(study), "No slide has any tissue, so the pool is empty. Check the slides.")
        study.remember()
        return study

    def remember(self) -> None:
        """Make these settings the folder's defaults, bar any that its answers depend on.

        Otherwise one mistyped command would shut their owner out of them.
        """
        settings, known = self.settings, remembered(self.folder)
        history = self.labels.history()
        labels = {each.label for each in history if not each.undone}
        values: dict[str, Any] = {"metric": settings.metric, "region_field": settings.region_field}
        if not (labels and "patch_px" in known):
            values["patch_px"] = self.patch_px
        if not any(each.said.draw for each in history):
            values["audit_seed"] = settings.seed
        if labels <= set(self.answers):
            own = (
                str(Path(settings.own).absolute())
                if isinstance(settings.own, str)
                else settings.own
            )
            values |= {"own": own, "threshold": settings.threshold}
            values["classes"] = [] if self.task.candidates else list(self.classes)
            if not has_imports(self.entries):
                values |= {"gains": list(self.gains), "own_if_bare": OWN in self.task.candidates}
        remember(self.folder, **values)
        self.note_shown()

    def record(
        self,
        labels: Mapping[PatchId, str],
        source: str,
        audit: Collection[PatchId] | Draws = (),
        who: str | None = None,
        offered: Collection[str] | None = None,
        defer: bool = False,
    ) -> int:
        """Store answers as one action, with what was shown. Returns its id.

        Args:
            audit: Which of the patches are audit questions.
            offered: The candidates that were shown, if not all.
            defer: Leave the slower record of their nuclei to the next `note_shown`.
        """
        slides = {patch.slide for patch in labels}
        views = {each: self.matcher.view(self.slide(each), offered) for each in slides}
        draws = audit if isinstance(audit, Mapping) else {}
        said = [
            Said(views[p.slide], p.x, p.y, label, p in audit, *draws.get(p, (None, None)))
            for p, label in labels.items()
        ]
        action = self.labels.append(said, source, who)
        if not defer:
            with suppress(QcnetError, OSError):  # they are safe, and must not seem to have failed
                self.matcher.note_shown(said)
        return action

    def note_shown(self, most: int = SHOWN_AT_ONCE) -> None:
        """Record the nuclei behind the latest answers that lack them."""
        history = self.labels.history() if self.task.candidates else []
        self.matcher.note_shown((each.said for each in history if not each.undone), most)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": {}}  # a worker reads them from the cache

    def __len__(self) -> int:
        return len(self.slide_of)

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {slide.id: slide.grid for slide in self.slides}

    @cached_property
    def askable(self) -> NDArray[np.bool_]:
        """The rows of the slides that were given, which alone are asked about."""
        return np.array([not slide.entry.earlier for slide in self.slides], bool)[self.slide_of]

    @cached_property
    def key(self) -> str:
        """Changes whenever the patches, their masks or their grouping do."""
        return digest(
            self.classes,
            [(s.id, s.sources.key, s.grid, s.entry.patient, s.entry.split) for s in self.slides],
        )

    def fail(self, slide: str, message: str) -> None:
        """Record, and say once, that a slide cannot be used."""
        require(
            not any(each.id == slide and each.earlier for each in self.entries),
            f"Slide {slide} was labelled earlier, and cannot be learnt from: {message} Give it "
            f"again, or drop it with: qcnet labels --out {self.folder} --forget {slide}",
        )
        if slide not in self.failures:
            self.failures[slide] = message
            say(f"Slide {slide} failed: {message}")

    def slide(self, name: str) -> TiledSlide:
        return self.slides[self._positions[name]]

    def rows(self, slide: str) -> Rows:
        """The rows of one slide's patches, in the order of its `corners`."""
        position = self._positions[slide]
        return np.arange(self._starts[position], self._starts[position + 1])

    def row(self, patch: PatchId) -> int | None:
        """A patch's row, or None if it is not among this study's patches of tissue."""
        position = self._positions.get(patch.slide)
        if position is None or (index := self.slides[position].index(patch.x, patch.y)) is None:
            return None
        return self._starts[position] + index

    def patch(self, row: int) -> PatchId:
        """The lasting name of a row."""
        position = self.slide_of[row]
        slide = self.slides[position]
        return PatchId(slide.id, *slide.corners[row - self._starts[position]].tolist())

    def read(self, patch: PatchId) -> Patches:
        """One patch, straight from its slide."""
        slide = self.slide(patch.slide)
        return slide.sources.open().read([slide.grid.window(patch.x, patch.y)])[1]

    def table(self, extractor: Extractor) -> PatchTable:
        """An extractor's value for every row, computed on first need."""
        require(
            self.task.candidates or not getattr(extractor, "reads_masks", True),
            f"{self.folder} classifies tiles, so it has no candidates to compute {extractor.name} "
            "from. Pass --learner TileForest or --config tissue; to simulate, use qcnet sampling.",
        )
        key = digest(extractor.name, [extractor.key(slide.sources) for slide in self.slides])
        if key not in self._tables:
            self._tables[key] = PatchTable(self.slides, extractor, self.fail, self.settings.pool)
        return self._tables[key]


def _tile(
    classes: tuple[str, ...],
    cache: Path,
    patch_px: int,
    settings: StudySettings,
    labelled: set[tuple[str, Grid]],
    entry: SlideEntry,
) -> TiledSlide | str:
    if problem := entry.lacks(classes):
        return problem
    ordered = replace(entry, candidates={name: entry.candidates[name] for name in classes})
    try:
        slide = TiledSlide.of(ordered, cache, patch_px)
        if (mpp := entry.default_mpp) and not entry.mpp and labelled:
            # It was labelled at its --mpp by a release that did not read the file's own.
            then = Grid.at_scale((slide.grid.width, slide.grid.height), (mpp, mpp), patch_px)
            names = entry.id, *slide_identities(entry.path)
            if then != slide.grid and any((name, then) in labelled for name in names):
                slide = TiledSlide.of(ordered := replace(ordered, mpp=mpp), cache, patch_px)
        if settings.check_alignment and not entry.earlier:
            problem = misalignment(ordered, cache, settings.workers)
    except SlideError as error:
        return str(error)
    return problem or slide

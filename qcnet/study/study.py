"""A study: the patches of a cohort, and the folder that holds its labels, caches and models."""

import json
import pkgutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from qcnet.core.errors import NoSlidesError, QcnetError, SlideError, require
from qcnet.core.files import digest, write_text
from qcnet.core.geometry import DEFAULT_PATCH_PX, Grid
from qcnet.core.parallel import parallel_map
from qcnet.core.progress import say
from qcnet.core.records import OWN, Patches, PatchId, SlideEntry
from qcnet.study.cache import Extractor, PatchTable, Rows
from qcnet.study.candidate_checks import import_ahead, misalignment
from qcnet.study.labels import STUDY_FORMAT, LabelStore
from qcnet.study.manifest import candidates_of, has_imports, read_inputs
from qcnet.study.provenance import note_files, warn_of_replacements
from qcnet.study.resolutions import remember_mpp, with_known_mpp
from qcnet.study.settings import Metric, StudySettings
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Choosing, Classifying, Task


class Study:
    """The patches of tissue in some slides. Opening one again is cheap, as its work is cached.

    A slide that cannot be used is named at once, left out, and listed in `failures`.

    Attributes:
        classes: The candidates' names, in the order of every mask and probability.
        tiles: The classes are kinds of tissue instead. There are no candidates, and every patch
            of the scanned area is in the study.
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
        self.settings = settings = settings or StudySettings()
        self.patch_px: int = (
            settings.patch_px or remembered(self.folder).get("patch_px") or DEFAULT_PATCH_PX
        )
        named = named_classes(settings, self.folder)
        self.tiles = bool(named)
        if self.tiles:
            if has_imports(entries):
                say("The candidate columns are not used, since tiles are being classified.")
            entries = [replace(each, candidates={}) for each in entries]
        sources = candidates_of(entries)
        self.task: Task = Classifying(named) if named else Choosing(tuple(sources))
        self.classes = self.task.classes
        self.metric: Metric = settings.metric or remembered(self.folder).get("metric") or "pq"
        self.gains = tuple(each for each in sources.values() if isinstance(each, float | int))
        self.entries = entries
        self.failures: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.labels = LabelStore(self.folder / "labels.sqlite")

        cache = self.folder / "cache"
        import_ahead(entries, cache, settings.pool)
        tile = partial(_tile, tuple(sources), cache, self.patch_px, settings.check_alignment)
        self.slides: list[TiledSlide] = []
        found = parallel_map(tile, entries, "Finding tissue", settings.pool, threads=True)
        for entry, slide in zip(entries, found, strict=True):
            if isinstance(slide, str):
                self.fail(entry.id, slide)
            else:
                self.slides.append(slide)
        self.labels.check_grids(self.grids)
        remember_mpp([slide.entry for slide in self.slides], self.folder)
        warn_of_replacements(self.labels, [slide.entry for slide in self.slides])
        counts = [len(slide) for slide in self.slides]
        self.slide_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._starts: list[int] = np.cumsum([0, *counts]).tolist()
        self._positions = {slide.id: position for position, slide in enumerate(self.slides)}
        self._tables: dict[str, PatchTable] = {}

    @classmethod
    def open(
        cls,
        inputs: str | Path | Iterable[str | Path],
        folder: str | Path,
        settings: StudySettings | None = None,
        own: bool = False,
    ) -> Study:
        """Open manifests, slides or folders of slides for learning, which needs some tissue.

        The study remembers its `patch_px`, `gains` and `classes`, so they need be given only once.
        """
        settings = settings or StudySettings()
        paths = [inputs] if isinstance(inputs, str | Path) else inputs
        study = cls(study_entries(paths, Path(folder), settings, own=own), folder, settings)
        if not study.slides:
            raise NoSlidesError(next(iter(study.failures.values())))
        require(len(study), "No slide has any tissue, so the pool is empty. Check the slides.")
        study.remember()
        return study

    def remember(self) -> None:
        """Make this patch size and these gains or classes the folder's defaults.

        Nothing changes if the folder's labels name other candidates, or one mistyped command would
        shut its owner out of them.
        """
        if any(answer.label not in self.answers for answer in self.labels.latest().values()):
            return
        classes = self.classes if self.tiles else ()
        defaults = {"patch_px": self.patch_px, "gains": self.gains, "classes": classes}
        defaults |= {"metric": self.metric, "own": OWN in self.classes}
        write_text(self.folder / "study.json", json.dumps({"format": STUDY_FORMAT} | defaults))

    def record(
        self, labels: Mapping[PatchId, str], source: str, audit: Collection[PatchId] = ()
    ) -> int:
        """Store answers as one action, noting the files they were given on. Returns its id."""
        action = self.labels.add(labels, self.grids, source, audit)
        answered = {self._positions[patch.slide] for patch in labels}
        note_files(self.labels, action, [self.slides[position].entry for position in answered])
        return action

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": {}}  # a worker reads them from the cache

    def __len__(self) -> int:
        return len(self.slide_of)

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {slide.id: slide.grid for slide in self.slides}

    @cached_property
    def key(self) -> str:
        """Changes whenever the patches, their masks or their grouping do."""
        return digest(
            self.classes,
            [(s.id, s.sources.key, s.grid, s.entry.patient, s.entry.split) for s in self.slides],
        )

    def fail(self, slide: str, message: str) -> None:
        """Record, and say once, that a slide cannot be used."""
        if slide not in self.failures:
            self.failures[slide] = message
            say(f"Slide {slide} failed: {message}")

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
        slide = self.slides[self._positions[patch.slide]]
        return slide.sources.open().read([slide.grid.window(patch.x, patch.y)])[1]

    def table(self, extractor: Extractor) -> PatchTable:
        """An extractor's value for every row, computed on first need."""
        require(
            not (self.tiles and getattr(extractor, "reads_masks", True)),
            f"{self.folder} classifies tiles, so it has no candidates to compute {extractor.name} "
            "from. Pass --learner TileForest or --config tissue; to simulate, use qcnet sampling.",
        )
        key = digest(extractor.name, [extractor.key(slide.sources) for slide in self.slides])
        if key not in self._tables:
            self._tables[key] = PatchTable(self.slides, extractor, self.fail, self.settings.pool)
        return self._tables[key]

    @property
    def answers(self) -> tuple[str, ...]:
        """Everything that a label may say: the classes, then any verdicts on candidates."""
        return self.task.answers


def remembered(folder: Path) -> dict[str, Any]:
    """The `patch_px`, `gains` and `classes` that a study was last opened with, if it exists."""
    path = folder / "study.json"
    try:
        stored = {**json.loads(path.read_text(encoding="utf-8"))} if path.exists() else {}
        if newer := stored.pop("format", STUDY_FORMAT) > STUDY_FORMAT:
            stored = {}
        StudySettings(**stored)
    except (ValueError, TypeError, AttributeError, QcnetError) as error:
        raise QcnetError(
            f"{path} is damaged. Delete it, and give any --patch_px, --gains or --classes again."
        ) from error
    require(not newer, f"{path} was written by a newer qcnet. Upgrade qcnet.")
    return stored


def study_entries(
    inputs: Iterable[str | Path],
    folder: Path,
    settings: StudySettings,
    gains: Sequence[float] = (),
    own: bool = False,
) -> list[SlideEntry]:
    """The slides given, at the gains of the settings, else `gains`, else the study's."""
    known = remembered(folder)
    gains = settings.gains or gains or known.get("gains", ())
    entries = with_known_mpp(read_inputs(inputs, settings.mpp, gains), folder)
    bare = not gains and not has_imports(entries)
    wanted = known.get("own", own and bare) if settings.own is None else settings.own
    ours = {OWN: pkgutil.resolve_name("qcnet.scorer.own:OwnNuclei")()} if wanted else {}
    return [
        replace(
            each,
            candidates={**({} if bare and wanted else each.candidates), **ours},
            threshold=settings.threshold,
        )
        for each in entries
    ]


def named_classes(settings: StudySettings, folder: Path) -> tuple[str, ...]:
    """The kinds of tissue that the settings, or else the study, name. Empty for candidates."""
    if settings.classes is None and not settings.gains:
        return tuple(remembered(folder).get("classes", ()))
    return tuple(settings.classes or ())


def _tile(
    classes: tuple[str, ...], cache: Path, patch_px: int, check_alignment: bool, entry: SlideEntry
) -> TiledSlide | str:
    if problem := entry.lacks(classes):
        return problem
    ordered = replace(entry, candidates={name: entry.candidates[name] for name in classes})
    try:
        slide = TiledSlide.of(ordered, cache, patch_px)
        problem = misalignment(ordered, cache) if check_alignment else None
    except SlideError as error:
        return str(error)
    return problem or slide

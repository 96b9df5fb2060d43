"""What stored answers say about the slides and candidates that a study has today.

An answer belongs to a slide's contents, and compares the candidates that were on offer. One of
those still takes part if its file is the same, or if its nuclei on that patch are.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from qcnet.core.errors import QcnetError, SlideError
from qcnet.core.geometry import Box
from qcnet.core.progress import say, track
from qcnet.core.records import ARTEFACT, NONE, TIE, PatchId
from qcnet.slides.files import named_files
from qcnet.study.format1 import SAMPLED
from qcnet.study.identity import nuclei_shown, same_nuclei, sampled_identity, slide_identities
from qcnet.study.labels import Answer, LabelStore, Said, Sight, View
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Task

_ROUNDING_PX = 0.3
"""A file's nuclei are the same only to within the rounding of another format."""
_COMPUTED_UM, _COMPUTED_SHARE = 1.0, 0.9
"""Computed ones may move further, or any new release or device would void every answer."""

SHOWN_AT_ONCE = 2000
"""Patches times candidates. Each takes a few milliseconds, and a table may bring a million."""
_WORTH_A_BAR = 200

say_once = cache(say)


class Matcher:
    """Matches the answers in a store, the study's own or another's, to a study's slides."""

    def __init__(self, slides: Sequence[TiledSlide], task: Task, store: LabelStore):
        self._task, self._store = task, store
        self._named = {slide.id: slide for slide in slides}
        self._known: dict[str, list[TiledSlide]] = defaultdict(list)
        for slide in slides:
            for identity in {slide.identity, *slide_identities(slide.entry.path)[1:]}:
                self._known[identity].append(slide)
            if slide.entry.path.suffix.lower() == ".dcm":  # format 1 had a slide for each file
                for file in named_files(slide.entry.path):
                    self._named.setdefault(file.stem, slide)
        self._same: dict[tuple[Sight, str], bool] = {}
        self._files: dict[View, dict[str, str]] = {}

    def view(self, slide: TiledSlide, offered: Collection[str] | None = None) -> View:
        """A slide as it is now, with these candidates or all."""
        shown = (each for each in slide.identities.items() if offered is None or each[0] in offered)
        return View(slide.id, slide.identity, slide.grid, tuple(shown))

    def slide(self, view: View) -> TiledSlide | None:
        """The slide with those contents. Among copies, it is the one that has kept its name."""
        named = self._named.get(view.slide)
        if view.identity is None:
            size = view.grid.width, view.grid.height
            return named if named and (named.grid.width, named.grid.height) == size else None
        copies = self._known.get(view.identity, [])
        return named if named in copies else next(iter(copies), None)

    def restate(self, store: LabelStore) -> list[Answer]:
        """A store's history under today's names, with what each answer still compares.

        Raises:
            QcnetError: The study's own answers are for another grid, or a class that it lacks.
        """
        history, own = store.history(), store.path == self._store.path
        slides = {view: self.slide(view) for view in {each.said.view for each in history}}
        for view in {each.said.view for each in history if not each.undone}:
            if (slide := slides[view]) and slide.grid != view.grid:
                problem = f"{store.path} has labels for slide '{slide.id}' on {view.grid}, but it "
                problem += f"now has {slide.grid}."
                if own:
                    raise QcnetError(f"{problem} Give their --patch_px and mpp, or another --out.")
                say_once(f"{problem} They are not used.")
        found = [(each, slides[each.said.view]) for each in history]
        pairs = [(a.said, slide) for a, slide in found if slide and slide.grid == a.said.view.grid]
        self._compare(store, pairs)
        return [
            self._restated(answer, slide, store if own else None)
            if slide and slide.grid == answer.said.view.grid
            else answer._replace(counts=False)
            for answer, slide in found
        ]

    def note_shown(self, answers: Iterable[Said], most: int = SHOWN_AT_ONCE) -> None:
        """Record the nuclei behind some more answers, while their files are still at hand."""
        wanted = {}
        for said in answers:
            if (slide := self.slide(said.view)) and slide.grid == said.view.grid:
                box = slide.grid.window(said.x, said.y)
                for name in self._same_files(said.view, slide).values():
                    wanted[_sight(slide, slide.identities[name], box)] = slide, name, box
        self._shown(wanted, most)

    def settle(self) -> None:
        """Tie answers that do not say what was shown, as format 1's, to the files now given."""
        open_views = {view for view in self._store.views() if _is_open(view) and self.slide(view)}
        history = self._store.history() if open_views else []
        answers = [each for each in history if each.said.view in open_views]
        if any(
            each.label not in self._task.answers and not each.undone
            for each in answers
            if each.said.view.offered is None
        ):
            return  # these are not the candidates that the answers speak of
        settled = {view: now for view in open_views if (now := self._settled(view)) != view}
        if not settled:
            return
        self._store.settle(settled)
        self._store.mark_answered()
        views = [each.said.view for each in answers if each.said.view in settled]
        if count := sum(view.identity is None for view in views):
            say(f"{count} labels did not record their slide's contents. Assumed: the files given.")
        guessed = [view for view in views if view.offered is None or not all(_keys(view))]
        if names := {name: None for view in guessed for name, _ in settled[view].offered or ()}:
            say(
                f"{len(guessed)} labels did not record what was offered. Assumed: "
                f"{', '.join(names)}, with the nuclei that they have now."
            )
        self.note_shown(each.said for each in self._store.history() if not each.undone)

    def notices(self) -> list[str]:
        """What a person should know of the answers that no longer count in full."""
        latest = {
            (answer.patch, self.slide(answer.said.view)): answer
            for answer in self.restate(self._store)
            if not answer.undone
        }
        found = Counter[str]()
        for (_, slide), answer in latest.items():
            view = answer.said.view
            if slide is None and (namesake := self._named.get(view.slide)):
                found[
                    f"were given on another image than {namesake.entry.path}, and are not used"
                ] += 1
            elif slide and answer.label != ARTEFACT:
                then = self._candidates(answer.said, slide)
                for name in dict(view.offered or ()).keys() - then.keys():
                    if (source := slide.entry.candidates.get(name)) is None:
                        found[f"were given with candidate '{name}', which is not here"] += 1
                    else:
                        what = source if isinstance(source, Path) else f"'{name}' on {slide.id}"
                        found[f"are on patches where {what} has changed, and ignore it"] += 1
                if view.offered is None and not answer.counts:
                    found[f"name '{answer.label}', which is not here, and are not used"] += 1
        return [f"{count} labels in {self._store.path} {text}." for text, count in found.items()]

    def _settled(self, view: View) -> View:
        slide = self.slide(view)
        if slide is None or slide.grid != view.grid:
            return view
        if view.offered is None:
            return replace(self.view(slide), slide=view.slide)
        now = {then: slide.identities[name] for then, name in self._same_files(view, slide).items()}
        offered = tuple((name, now.get(name, identity)) for name, identity in view.offered)
        return replace(view, identity=slide.identity, offered=offered)

    def _same_files(self, view: View, slide: TiledSlide) -> dict[str, str]:
        """For each candidate offered whose source is still here, its name today."""
        if view.offered is None:
            return {name: name for name in slide.entry.candidates}
        if view not in self._files:
            keys = {name: {identity} for name, identity in slide.identities.items()}
            for name, source in slide.entry.candidates.items() if _is_open(view) else ():
                keys[name] |= {sampled_identity(source)} if isinstance(source, Path) else set()
            found = {n: n for n, key in view.offered if n in keys and key in {None, *keys[n]}}
            for then, key in view.offered:  # a column may have been renamed
                free = (name for name in keys if key in keys[name] and name not in found.values())
                if then not in found and (today := next(free, None)):
                    found[then] = today
            self._files[view] = found
        return self._files[view]

    def _replaced(self, said: Said, slide: TiledSlide) -> list[tuple[str, Sight, str]]:
        """Each candidate offered whose name now has another source: where, and its new identity."""
        same = self._same_files(said.view, slide)
        return [
            (name, _sight(slide, key, slide.grid.window(said.x, said.y)), slide.identities[name])
            for name, key in said.view.offered or ()
            if key and name not in same and name not in same.values() and name in slide.identities
        ]

    def _compare(self, store: LabelStore, answers: Iterable[tuple[Said, TiledSlide]]) -> None:
        """Find out where replaced candidates have kept their nuclei."""
        asked = {
            (sight, now): (slide, name, slide.grid.window(said.x, said.y))
            for said, slide in answers
            for name, sight, now in self._replaced(said, slide)
            if (sight, now) not in self._same
        }
        then = store.shown(sight for sight, _ in asked) if asked else {}
        sights = {key: _sight(at[0], key[1], at[2]) for key, at in asked.items() if key[0] in then}
        today = self._shown({sight: asked[key] for key, sight in sights.items()})
        for key, (slide, name, _) in asked.items():
            limits = _COMPUTED_UM / slide.mpp[0], _COMPUTED_SHARE
            if isinstance(slide.entry.candidates[name], Path):
                limits = _ROUNDING_PX, 1
            known = key in sights and sights[key] in today
            self._same[key] = known and same_nuclei(then[key[0]], today[sights[key]], *limits)

    def _shown(
        self, wanted: dict[Sight, tuple[TiledSlide, str, Box]], most: int | None = None
    ) -> dict[Sight, bytes]:
        known, new = self._store.shown(wanted) if wanted else {}, {}
        missing = sorted([each for each in wanted if each not in known][-(most or 0) :])
        for sight in track(missing, "Noting nuclei") if len(missing) > _WORTH_A_BAR else missing:
            slide, name, box = wanted[sight]
            with suppress(SlideError):
                candidate = slide.sources.open().candidates[self._task.classes.index(name)]
                new[sight] = nuclei_shown(candidate, box)
        if new:
            self._store.keep_shown(new)
        return known | new

    def _candidates(self, said: Said, slide: TiledSlide) -> dict[str, str]:
        """For each candidate offered that still takes part, its name today."""
        kept = (name for name, then, now in self._replaced(said, slide) if self._same[then, now])
        return self._same_files(said.view, slide) | {name: name for name in kept}

    def _restated(self, answer: Answer, slide: TiledSlide, own: LabelStore | None) -> Answer:
        task, said, label = self._task, answer.said, answer.label
        names = self._candidates(said, slide)
        if not task.candidates:
            counts = not said.view.offered and label in task.classes
            if own and not (counts or answer.undone or said.view.offered):
                raise QcnetError(
                    f"{own.path} has labels for '{label}', which is not among the classes "
                    f"({', '.join(task.classes)}). Add it back, or use another --out."
                )
        elif label in (ARTEFACT, NONE):
            counts = bool(names) if label == NONE else said.view.offered != ()
        else:
            counts = label in (TIE, *names) and len(names) >= min(2, len(task.classes))
        return answer._replace(
            patch=PatchId(slide.id, said.x, said.y),
            label=names.get(label, label),
            offered=tuple(names.values()),
            counts=counts,
        )


def _sight(slide: TiledSlide, candidate: str, box: Box) -> Sight:
    return slide.identity, candidate, " ".join(map(str, box))


def _keys(view: View) -> list[str | None]:
    return [view.identity, *(key for _, key in view.offered or ())]


def _is_open(view: View) -> bool:
    return view.offered is None or any(not key or key.startswith(SAMPLED) for key in _keys(view))

"""What a study remembers, so that it need be given only once: its settings, classes and slides."""

import os
import pkgutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from qcnet.core.errors import require
from qcnet.core.records import OWN, SlideEntry, Source
from qcnet.study.database import STORE
from qcnet.study.identity import slide_identities
from qcnet.study.labels import KINDS, LabelStore
from qcnet.study.manifest import DEFAULT_GAINS, has_imports, listed_slides
from qcnet.study.matcher import say_once
from qcnet.study.settings import StudySettings
from qcnet.study.slide import TiledSlide

_WEIGHED = {"patch_px", "gains", "classes"}
"""A checkpoint has its own, which come before the study's."""
_PLAIN = ("patient", "split", "mpp", "default_mpp", "label")


def remembered(folder: Path) -> dict[str, Any]:
    """The settings that a study has kept, if it exists."""
    return LabelStore(folder / STORE).settings()


def remember(folder: Path, **values: Any) -> None:
    """Keep those of these settings that are not None."""
    store = LabelStore(folder / STORE)
    known = store.settings()
    if new := {k: v for k, v in values.items() if v is not None and known.get(k) != v}:
        store.keep_settings(**new)


def recalled[S: StudySettings](settings: S, folder: Path) -> S:
    """The settings, with the study's wherever they are None, bar the patches, gains and classes."""
    known = remembered(folder)
    unset = {each.name for each in fields(settings) if getattr(settings, each.name) is None}
    unset -= _WEIGHED | ({"own"} if settings.classes else set())
    return replace(settings, **{name: known[name] for name in unset & known.keys()})


def named_classes(settings: StudySettings, folder: Path) -> tuple[str, ...]:
    """The kinds of tissue that the settings, or else the study, name. Empty for candidates."""
    if settings.classes is None and not settings.gains:
        return tuple(remembered(folder).get("classes", ()))
    return tuple(settings.classes or ())


def task_classes(settings: StudySettings, folder: Path) -> tuple[str, ...]:
    """`named_classes`, unless the study's answers are for other classes or another patch size."""
    store, classes = LabelStore(folder / STORE), named_classes(settings, folder)
    known, labels = store.settings(), {each.label for each in store.latest().values()}
    before, patch_px = known.get("classes", []), known.get("patch_px")
    require(
        not (labels and patch_px) or settings.patch_px in (None, patch_px),
        f"{folder} has labels for patches of {patch_px} px, not {settings.patch_px}. Leave out "
        "--patch_px, or use another --out.",
    )
    require(
        before or not (classes and labels - set(classes)),
        f"{folder} has labels that choose between candidates, so it cannot classify tiles. Leave "
        "out --classes, or use another --out.",
    )
    lost = [name for name in before if name not in classes]
    require(
        not labels.intersection(lost),
        f"{folder} has labels for {', '.join(name for name in lost if name in labels)}, which the "
        f"classes given ({', '.join(classes) or 'none'}) leave out. Give --classes "
        f"{' '.join(before)}, leave the setting out, or use another --out.",
    )
    if lost:
        say_once(f"{folder} no longer has the classes {', '.join(lost)}, which had no labels.")
    return classes


def add_class(folder: Path, name: str) -> None:
    classes = remembered(folder).get("classes")
    require(classes, f"{folder} does not classify tiles, so it takes no classes.")
    remember(folder, classes=StudySettings(classes=[*(classes or ()), name]).classes)


def rename_class(folder: Path, old: str, new: str) -> None:
    """Its answers follow, and so does its being background."""
    known = remembered(folder)
    classes = known.get("classes", [])
    require(old in classes, f"{folder} has no class '{old}'.")
    background = known.get("background", ["background"] if old.casefold() == "background" else None)
    changes = {
        setting: [new if name.casefold() == old.casefold() else name for name in names]
        for setting, names in {"classes": classes, "background": background}.items()
        if names
    }
    StudySettings(classes=changes["classes"])
    LabelStore(folder / STORE).rename(old, new, **changes)


def study_entries(
    inputs: Iterable[str | Path],
    folder: Path,
    settings: StudySettings,
    gains: Sequence[float] = (),
    own: bool = False,
    beside: Sequence[float] = (),
) -> list[SlideEntry]:
    """The slides given, with the candidates that qcnet computes for them.

    Args:
        gains: A checkpoint's, which come after the settings' and before the study's.
        own: Slides with no candidate files and no gains get the scorer's own nuclei.
        beside: The gains that those are then compared with.
    """
    store, settings = LabelStore(folder / STORE), recalled(settings, folder)
    entries = listed_slides(
        inputs, settings.mpp, candidate=settings.candidate, recursive=settings.recursive
    )
    known, bare = store.settings(), not has_imports(entries)
    gains = settings.gains or gains or known.get("gains", ())
    if (wanted := settings.own) is None:
        wanted = bare and (known.get("own_if_bare", False) or (own and not gains))
    wanted = wanted and not named_classes(settings, folder)
    computed: dict[str, Source] = {}
    if bare:
        gains = gains or (beside if wanted else DEFAULT_GAINS)
        computed = {f"gain{float(gain)}": float(gain) for gain in gains}
    elif settings.gains:
        say_once("The slides come with their candidates, so --gains is not used.")
    if wanted:
        require(
            all(name.casefold() != OWN for each in entries for name in each.candidates),
            f"A candidate is called '{OWN}', as the scorer's own nuclei are. Rename it, or pass "
            "--own false.",
        )
        weights = wanted if isinstance(wanted, str) else None
        computed[OWN] = pkgutil.resolve_name("qcnet.scorer.own:OwnNuclei")(weights)
    # By contents, or a slide added later would take another's resolution without a word.
    slides = store.slides().items()
    mpps = {
        key[1] or key[0]: each["default_mpp"] for key, each in slides if each.get("default_mpp")
    }

    def mpp(entry: SlideEntry) -> float | None:
        keys = (*slide_identities(entry.path), entry.id) if mpps else ()
        return entry.default_mpp or next((mpps[key] for key in keys if key in mpps), None)

    return [
        replace(
            each,
            candidates={**each.candidates, **computed},
            threshold=settings.threshold,
            default_mpp=mpp(each),
        )
        for each in entries
    ]


def remember_slides(store: LabelStore, slides: Sequence[TiledSlide]) -> None:
    """Keep where slides and their candidates are, and their resolutions."""
    known, folder = store.slides(), store.path.parent
    changes: dict[tuple[str, str], dict[str, Any] | None] = {}
    for slide in slides:
        entry, old = slide.entry, known.get(key := (slide.id, slide.identity), {})
        files = {n: _places(f, folder) for n, f in entry.candidates.items() if isinstance(f, Path)}
        record = {"patient": entry.patient, "split": entry.split} | old
        record |= {"mpp": entry.mpp, "default_mpp": entry.default_mpp}
        record["path"] = _places(entry.path, folder)
        record["candidates"] = old.get("candidates", {}) | files
        if not entry.earlier and old != record:
            changes |= {(slide.id, ""): None, key: record}  # format 1 knew it by name alone
    if changes:
        store.keep_slides(changes)
    given = {slide.identity for slide in slides}
    if given.intersection(forgotten := store.settings().get("forgotten", [])):
        store.keep_settings(forgotten=sorted(set(forgotten) - given))


def forget_slide(folder: Path, name: str) -> None:
    """Stop bringing a slide back. Its answers stay, and count whenever it is given."""
    store = LabelStore(folder / STORE)
    known = [*store.slides(), *((view.slide, view.identity or "") for view in store.views())]
    found = {key or each for each, key in known if name in (each, f"{each}~{key[:6]}")}
    require(found, f"{folder} remembers no slide '{name}'. Check the name.")
    store.keep_settings(forgotten=sorted({*store.settings().get("forgotten", []), *found}))


def with_earlier(
    entries: Sequence[SlideEntry], folder: Path, settings: StudySettings
) -> list[SlideEntry]:
    """These slides, then the study's others that have labels, which are there to be learnt from."""
    store, tiles = LabelStore(folder / STORE), bool(named_classes(settings, folder))
    given = _remember_rows(store, entries)
    history = store.history(KINDS)
    views = {each.said.view for each in history if not each.undone}
    forgotten = store.settings().get("forgotten", [])
    views = {view for view in views if (view.identity or view.slide) not in forgotten}
    answered = {view.identity for view in views}
    latest = {
        identity: (name, record)
        for (name, identity), record in store.slides().items()
        if "path" in record
        and (identity in answered or (tiles and (record.get("regions") or record.get("label"))))
    }
    names, found = {each.id.casefold() for each in entries}, list(entries)
    widest = max(entries, key=lambda each: len(each.candidates))
    for identity, (name, record) in latest.items():
        if identity in given or identity in forgotten:
            continue
        entry = _entry(record, identity, folder, widest, tiles)
        there = identity in slide_identities(entry.path)
        if there and entry.candidates.keys() != set(() if tiles else widest.candidates):
            say_once(f"The labels of slide {name} are not used, as it lacks some candidates.")
        elif there or (tiles and name.casefold() not in names):  # its features may be cached
            name += f"~{identity[:6]}" if name.casefold() in names else ""
            names.add(name.casefold())
            given.add(identity)
            found.append(replace(entry, name=name))
    if earlier := [each.id for each in found[len(entries) :]]:
        say_once(
            f"Also learning from {len(earlier)} slides labelled earlier, such as {earlier[0]}. "
            f"To drop one: qcnet labels --out {folder} --forget NAME"
        )
    for name in sorted({v.slide for v in views if v.identity not in given}):
        if name.casefold() not in names:
            require(
                not tiles,  # each sample shapes the whole model, which has no other knowledge
                f"{folder} has labels for slide {name}, and does not know where it is. Give it "
                f"too, or drop it with: qcnet labels --out {folder} --forget {name}",
            )
            say_once(f"The labels of slide {name} are kept but not used, as it is not here.")
    return found


def _remember_rows(store: LabelStore, entries: Sequence[SlideEntry]) -> set[str]:
    """Keep what the manifest says of slides given for learning, and return their identities.

    That of slides only predicted is not kept, or a test set's labels might be learnt from.
    """
    known, changes, given = store.slides(), {}, set[str]()
    for entry in entries:
        if identities := slide_identities(entry.path):
            given.update(identities)
            old = known.get(key := (entry.id, identities[0]), {})
            row = {"patient": entry.patient, "split": entry.split, "label": entry.label}
            regions = _places(entry.regions, store.path.parent) if entry.regions else None
            if (record := old | row | {"regions": regions, "groups": dict(entry.groups)}) != old:
                changes[key] = record
    if changes:
        store.keep_slides(changes)
    return given


def _entry(
    record: dict[str, Any], identity: str, folder: Path, like: SlideEntry, tiles: bool
) -> SlideEntry:
    """A remembered slide, with those that it has of another's candidates."""

    def file(places: list[str] | None) -> Path | None:
        return next((path for path in _paths(places or [], folder) if path.exists()), None)

    paths = _paths(record["path"], folder)
    sources = {
        name: file(record["candidates"].get(name)) if isinstance(source, Path) else source
        for name, source in ({} if tiles else like.candidates).items()
    }
    entry = SlideEntry(
        next((path for path in paths if identity in slide_identities(path)), paths[-1]),
        **{name: record.get(name) for name in _PLAIN},
        candidates={name: source for name, source in sources.items() if source is not None},
        regions=file(record.get("regions")),
        groups=record.get("groups", {}),
        threshold=like.threshold,
        earlier=identity,
    )
    # Today's manifest may hold its patient out, which is no contradiction.
    return replace(entry, split=None) if entry.split == "train" else entry


def _places(path: Path, folder: Path) -> list[str]:
    """From the study, in case they move together, and from the root, in case it moves alone."""
    with suppress(ValueError):  # another drive
        return [Path(os.path.relpath(path, folder)).as_posix(), str(path.absolute())]
    return [str(path.absolute())]


def _paths(places: list[str], folder: Path) -> list[Path]:
    return [Path(os.path.normpath(folder.absolute() / place)) for place in places]

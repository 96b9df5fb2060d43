"""Finding the model that a prediction is to use, and giving it the candidates it knows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from qcnet.core.errors import QcnetError, require
from qcnet.core.geometry import DEFAULT_PATCH_PX
from qcnet.core.progress import say
from qcnet.core.records import SlideEntry
from qcnet.prediction.saved import SavedModel
from qcnet.prediction.settings import PredictSettings
from qcnet.study.manifest import candidates_of, has_imports
from qcnet.study.study import named_classes, remembered, study_entries


@dataclass(frozen=True)
class Match:
    """A model, and slides whose candidates are named and ordered as it expects.

    Attributes:
        home: The study whose round the model is, if its labels speak of these same candidates.
        background: If the model classifies tiles, the classes that are not tissue.
    """

    saved: SavedModel
    home: Path | None
    entries: list[SlideEntry]
    classes: tuple[str, ...]
    patch_px: int
    background: tuple[str, ...] = ()


def match(inputs: Sequence[Path], out: Path, settings: PredictSettings) -> Match:
    """Settle the model, patch size and candidates. No slide is opened."""
    saved = SavedModel(out, settings)
    checkpoint, card, study = saved.checkpoint, saved.card, remembered(out)
    patch_px = settings.patch_px or card.patch_px or study.get("patch_px") or DEFAULT_PATCH_PX
    if card.tiles:
        return _match_tiles(inputs, out, settings, saved, patch_px)
    require(
        not named_classes(settings, out),
        f"Tiles are to be classified, but {checkpoint or 'the shipped scorer'} chooses between "
        f"candidates. Label tiles of two classes in {out} first, or give another --checkpoint.",
    )
    entries = study_entries(inputs, out, settings, card.gains)
    found, built_in = candidates_of(entries), not has_imports(entries)
    if settings.gains and not built_in:
        say("The manifest names its candidates, so --gains is not used.")

    names = {name: name for name in found}
    home = saved.study
    if not saved.any_candidates:
        names = _names(saved, list(found), built_in, bool(settings.gains))
    if built_in != bool(card.gains):
        home = None
    entries = [_renamed(entry, names) for entry in entries]
    return Match(saved, home, entries, tuple(names), patch_px)


def _match_tiles(
    inputs: Sequence[Path], out: Path, settings: PredictSettings, saved: SavedModel, patch_px: int
) -> Match:
    classes = saved.card.classes
    task = f"{saved.checkpoint} classifies tiles as {', '.join(classes)}."
    require(tuple(settings.classes or classes) == classes, f"{task} Leave out --classes.")
    require(not settings.gains, f"{task} Leave out --gains.")
    require(settings.choose_per == "patch", f"{task} Leave out --choose_per.")
    entries = [replace(entry, candidates={}) for entry in study_entries(inputs, out, settings)]
    return Match(saved, saved.study, entries, classes, patch_px, settings.not_tissue(classes))


def _renamed(entry: SlideEntry, names: dict[str, str]) -> SlideEntry:
    own = entry.candidates
    return replace(entry, candidates={new: own[old] for new, old in names.items() if old in own})


def _names(saved: SavedModel, found: list[str], built_in: bool, asked: bool) -> dict[str, str]:
    """For each of the model's classes, the candidate that stands for it.

    Args:
        built_in: The candidates are the built-in segmenter's.
        asked: Its gains were given outright.
    """
    checkpoint, classes, gains = saved.checkpoint, saved.card.classes, saved.card.gains
    if set(classes) <= set(found) and (gains or asked or not built_in):
        if spare := [name for name in found if name not in classes]:
            say(f"Left out, as the model does not know them: {', '.join(spare)}.")
        return {name: name for name in classes}
    if built_in and asked and not gains and len(found) == len(classes):
        names = dict(zip(classes, found, strict=True))
        say(f"Taking {', '.join(f'{gain} for {name}' for name, gain in names.items())}.")
        return names
    columns = ", ".join(f"candidate:{name}" for name in classes)
    if gains and built_in:
        remedy = "Leave out --gains"
    elif gains:
        remedy = f"Give slides without candidates, or a manifest with the columns {columns}"
    else:
        remedy = f"Give a manifest with the columns {columns}, or slides and {len(classes)} --gains"
    given = f"the candidates are {', '.join(found)}"
    if built_in and not asked:
        given = "those were files, and none are given"
    raise QcnetError(f"{checkpoint} chooses among {', '.join(classes)}, but {given}. {remedy}.")

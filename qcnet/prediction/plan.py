"""What a prediction is to do: its model, task, candidates and policy. No slide is opened."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from qcnet.core.card import Card, unreadable
from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import QcnetError, require
from qcnet.core.geometry import DEFAULT_PATCH_PX
from qcnet.core.progress import say
from qcnet.core.records import OWN, SlideEntry
from qcnet.learn import checkpoints
from qcnet.learn.model import Model
from qcnet.prediction.settings import Policy, PredictSettings
from qcnet.study.database import STORE
from qcnet.study.labels import FIELD, NUCLEUS, LabelStore
from qcnet.study.manifest import candidates_of, has_imports
from qcnet.study.memory import named_classes, remembered, study_entries
from qcnet.study.task import Choosing, Classifying, Task


class SavedModel:
    """A model that is loaded only when it is needed, so that a rerun need not import torch.

    Attributes:
        checkpoint: The model's file, unless it is the shipped scorer.
        key: Changes when the model does.
        any_candidates, judges_nuclei, pq_error: As the model's own.
    """

    def __init__(self, out: Path, named: str | None):
        self.checkpoint = next(reversed(checkpoints.round_checkpoints(out)), None)
        if named is not None:
            self.checkpoint = checkpoints.resolve(Path(named).absolute())
        self._path = self.checkpoint or checkpoints.shipped_scorer()
        self.key = self._hashed()
        known = recall_json(out / "cache" / "models" / f"{self.key}.json", self._described)
        self.card = Card.of(known, self._path)
        self.any_candidates: bool = known["any_candidates"]
        self.judges_nuclei: bool = known["judges_nuclei"]
        self.pq_error: float = known["pq_error"]

    @cached_property
    def model(self) -> Model:
        model = checkpoints.load(self._path)
        require(self._hashed() == self.key, f"{self._path} has just changed. Run this again.")
        return model

    @property
    def study(self) -> Path | None:
        """The folder of the study whose round this is."""
        if self.checkpoint is None or len(self.checkpoint.parents) < 2:
            return None
        study = self.checkpoint.parents[1]
        return study if self.checkpoint in checkpoints.round_checkpoints(study) else None

    def _described(self) -> object:
        names = "any_candidates", "judges_nuclei", "pq_error"
        return {"qcnet": self.model.card.stored()} | {n: getattr(self.model, n) for n in names}

    def _hashed(self) -> str:
        if not self._path.is_file():
            raise unreadable(self._path)
        with self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Plan:
    """One call of `qcnet predict`, with every default settled.

    Attributes:
        entries: The slides, with their candidates named and ordered as the model expects.
    """

    out: Path
    saved: SavedModel
    task: Task
    entries: list[SlideEntry]
    settings: PredictSettings
    policy: Policy

    @property
    def patch_px(self) -> int:
        return self.settings.patch_px or DEFAULT_PATCH_PX

    @cached_property
    def stores(self) -> list[LabelStore]:
        """The answers of the model's study, then those in `out`, which win."""
        folders = dict.fromkeys(each.resolve() for each in (self.saved.study, self.out) if each)
        return [LabelStore(folder / STORE) for folder in folders]

    @cached_property
    def marks_store(self) -> LabelStore:
        """The one whose answers about nuclei count, since two audits do not make one sample."""
        return next((s for s in self.stores[::-1] if s.history((NUCLEUS, FIELD))), self.stores[-1])

    @classmethod
    def of(cls, inputs: Sequence[Path], out: Path, settings: PredictSettings) -> Plan:
        """What is not given comes from the checkpoint, or else from the study in `out`."""
        saved, study = SavedModel(out, settings.checkpoint), remembered(out)
        card, home = saved.card, remembered(saved.study) if saved.study else {}
        settings = replace(
            settings,
            patch_px=settings.patch_px or card.patch_px or study.get("patch_px", DEFAULT_PATCH_PX),
            metric=settings.metric or home.get("metric") or study.get("metric") or "pq",
        )
        policy = Policy.of(settings, study, saved.judges_nuclei)
        fit = _for_tiles if card.tiles else _for_candidates
        return fit(cls(out, saved, Task.of(card.classes, card.tiles), [], settings, policy), inputs)


def _for_tiles(plan: Plan, inputs: Sequence[Path]) -> Plan:
    settings, classes = plan.settings, plan.task.classes
    task = f"{plan.saved.checkpoint} classifies tiles as {', '.join(classes)}."
    require(tuple(settings.classes or classes) == classes, f"{task} Leave out --classes.")
    require(not settings.gains, f"{task} Leave out --gains.")
    require(settings.choose_per in (None, "patch"), f"{task} Leave out --choose_per.")
    background = plan.policy.not_tissue(classes)
    entries = study_entries(inputs, plan.out, replace(settings, own=False))
    return replace(
        plan,
        task=Classifying(classes),
        entries=[replace(entry, candidates={}) for entry in entries],
        settings=replace(settings, classes=list(classes), nuclei=False),
        policy=replace(plan.policy, choose_per="patch", background=background),
    )


def _for_candidates(plan: Plan, inputs: Sequence[Path]) -> Plan:
    saved, settings, policy = plan.saved, plan.settings, plan.policy
    model = saved.checkpoint or "the shipped scorer"
    require(
        not named_classes(settings, plan.out),
        f"Tiles are to be classified, but {model} chooses between candidates. "
        f"Label tiles of two classes in {plan.out} first, or give another --checkpoint.",
    )
    if not saved.judges_nuclei:
        whole = f"{model} judges whole patches, not single nuclei. Leave out"
        require(settings.choose_per != "nucleus", f"{whole} --choose_per nucleus.")
        require(settings.min_confidence in (None, "auto"), f"{whole} --min_confidence.")
    if settings.own is None and OWN in saved.card.classes:
        settings = replace(settings, own=True)
    entries = study_entries(inputs, plan.out, settings, saved.card.gains, saved.judges_nuclei)
    found, built_in = candidates_of(entries), not has_imports(entries)
    names = {name: name for name in found}
    if not saved.any_candidates:
        names = _stand_ins(saved, list(found), built_in, bool(settings.gains))
    for name in filter(None, [*(settings.cell_types or ()), policy.types_from]):
        require(
            name in names,
            f"Cell types are to come from '{name}', but the candidates are {', '.join(names)}. "
            "Correct cell_types or types_from; --types_from '' turns that off.",
        )
    entries = [_renamed(entry, names) for entry in entries]
    return Plan(
        plan.out, saved, Choosing(tuple(names)), entries, replace(settings, classes=[]), policy
    )


def _renamed(entry: SlideEntry, names: dict[str, str]) -> SlideEntry:
    own = entry.candidates
    return replace(entry, candidates={new: own[old] for new, old in names.items() if old in own})


def _stand_ins(saved: SavedModel, found: list[str], built_in: bool, asked: bool) -> dict[str, str]:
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

"""The labels that count now, as arrays: the manifest's, with people's answers laid over them.

The manifest's are read afresh each time rather than copied into the store, so editing the manifest
or a region file changes them.
"""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import SlideError, require
from qcnet.core.progress import say
from qcnet.core.records import ARTEFACT, NONE, TIE, VERDICTS, PatchId
from qcnet.slides.regions import region_labels
from qcnet.study.cache import Rows
from qcnet.study.labels import Answer, LabelStore
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

UNLABELLED = -1
MANIFEST = -1
"""In place of an action."""

type Codes = NDArray[np.int16]
"""Labels as positions in `Study.answers`, or `UNLABELLED`."""


@dataclass(frozen=True, eq=False)
class Standing:
    """The M labelled patches of a study of `size` patches and K classes, in the order of the rows.

    Attributes:
        offered: (M, K), the classes that each label compares.
        actions: The one that gave each label, or `MANIFEST`.
        audit: It was drawn at random to measure accuracy, and must never be trained on.
    """

    size: int
    rows: Rows
    labels: Codes
    offered: NDArray[np.bool_]
    actions: NDArray[np.int64]
    audit: NDArray[np.bool_]

    @classmethod
    def of(cls, study: Study, codes: Codes) -> Self:
        """Labels for some rows, each with every class on offer."""
        rows = np.flatnonzero(codes != UNLABELLED)
        offered = np.ones((len(rows), len(study.classes)), bool)
        actions, audit = np.full(len(rows), MANIFEST), np.zeros(len(rows), bool)
        return cls(len(study), rows, codes[rows], offered, actions, audit)

    @classmethod
    def empty(cls, study: Study) -> Self:
        return cls.of(study, np.empty(0, np.int16))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return type(self)(self.size, *(column[which] for column in self._columns))

    @cached_property
    def codes(self) -> Codes:
        """The label of every row of the study."""
        codes = np.full(self.size, UNLABELLED, np.int16)
        codes[self.rows] = self.labels
        codes.flags.writeable = False
        return codes

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Every class was on offer."""
        return np.asarray(self.offered.all(axis=1))

    @property
    def allowed(self) -> NDArray[np.bool_]:
        """(M, K), the classes that may still be best. A label says nothing of those not offered."""
        count, labels = self.offered.shape[1], self.labels[:, None]
        tie, none = (labels == count + VERDICTS.index(name) for name in (TIE, NONE))
        return tie | (labels == np.arange(count)) | (((labels < count) | none) & ~self.offered)

    @property
    def key(self) -> str:
        """Changes when any label, or what it compares, does."""
        columns = self.rows.astype(np.int64), self.labels, self.offered, self.audit
        return hashlib.sha256(b"".join(each.tobytes() for each in columns)).hexdigest()[:20]

    def under(self, later: Self) -> Self:
        """These labels, where there is no later one."""
        kept = self[~np.isin(self.rows, later.rows)]
        columns = map(np.concatenate, zip(kept._columns, later._columns, strict=True))
        joined = type(self)(self.size, *columns)
        return joined[np.argsort(joined.rows)]

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [getattr(self, each.name) for each in fields(self)[1:]]


def standing(study: Study, *stores: LabelStore, base: Standing | None = None) -> Standing:
    """The labels that count.

    Args:
        stores: Later ones win. By default, the study's own.
        base: The labels beneath theirs. By default, the manifest's.
    """
    found = given(study) if base is None else base
    codes = {name: code for code, name in enumerate(study.answers)}
    for store in stores or [study.labels]:
        latest = standing_answers(study, store)
        answers = latest.values()
        sets = {each.offered for each in answers}
        flags = {names: [not names or name in names for name in study.classes] for names in sets}
        offered = np.array([flags[each.offered] for each in answers], bool)
        later = Standing(
            len(study),
            np.array(list(latest), np.intp),
            np.array([codes[each.label] for each in answers], np.int16),
            offered.reshape(len(latest), len(study.classes)),
            np.array([each.action for each in answers], np.int64),
            np.array([each.audit for each in answers], bool),
        )
        found = found.under(later)
    return found


def standing_answers(study: Study, store: LabelStore) -> dict[int, Answer]:
    """The answer that counts for each row. A patch that was drawn for the audit stays in it."""
    latest: dict[PatchId, Answer] = {}
    drawn = {}
    for answer in study.matcher.restate(store):
        slide = study.matcher.slide(answer.said.view)
        if slide and slide.grid == answer.said.view.grid:
            if answer.audit:
                drawn[answer.patch] = answer.said
            if not answer.undone and (answer.counts or not _intact(latest.get(answer.patch))):
                latest[answer.patch] = answer
    return {
        row: answer._replace(audit=True, said=drawn[patch]) if patch in drawn else answer
        for patch, answer in latest.items()
        if answer.counts and (row := study.row(patch)) is not None
    }


def _intact(answer: Answer | None) -> bool:
    """All that it compared is here, so a later answer that does not count was no correction."""
    if answer is None or not answer.counts or answer.label == ARTEFACT:
        return False
    return len(answer.offered) == len(answer.said.view.offered or ())


def history(study: Study) -> list[Answer]:
    """Every answer about a patch, oldest first and under today's names."""
    return study.matcher.restate(study.labels)


def given(study: Study) -> Standing:
    """The manifest's labels. Where an image has both a label and regions, its regions win."""
    codes = np.full(len(study), UNLABELLED, np.int16)
    for slide in study.slides:
        entry, rows = slide.entry, study.rows(slide.id)
        if entry.label is not None:
            codes[rows] = label_code(study, entry.label, f"The manifest's row for {entry.path}")
        if entry.regions is None:
            continue
        try:
            drawn = drawn_labels(study, slide, entry.regions)
        except SlideError as error:
            study.fail(slide.id, str(error))
            continue
        codes[rows] = np.where(drawn == UNLABELLED, codes[rows], drawn)
    return Standing.of(study, codes)


def label_code(study: Study, cell: str, where: str) -> int:
    """The label that a table's cell names, in any letter case."""
    require(
        cell != "None" or cell in study.answers or NONE not in study.task.verdicts,
        f"{where}: the label 'None' may be a script's missing value, or mean that no candidate is "
        "acceptable. Leave the cell empty, or write none in lower case.",
    )
    folded = [name.casefold() for name in study.answers]
    require(
        cell.casefold() in folded,
        f"{where}: the label '{cell}' is not one of: {', '.join(study.answers)}. Correct it, or "
        "give the candidates, --gains or --classes it belongs to.",
    )
    return folded.index(cell.casefold())


def drawn_labels(study: Study, slide: TiledSlide, path: Path) -> Codes:
    """The labels that a file of regions gives to one slide's patches."""
    reader, field = slide.sources.open().slide, study.settings.region_field
    regions = region_labels(path, reader, slide.grid, study.answers, field)
    if regions.unmatched:
        names = ", ".join(f"'{name}' ({count})" for name, count in regions.unmatched.items())
        say(f"{path}: regions named {names} match none of: {', '.join(study.answers)}.")
    codes = np.full(len(slide), UNLABELLED, np.int16)
    for (x, y), label in regions.labels.items():
        if (index := slide.index(x, y)) is not None:
            codes[index] = study.answers.index(label)
    return codes

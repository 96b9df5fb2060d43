"""The cohort's tables. Add a column to a row here, and to `REPORT_COLUMNS` to show it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qcnet.active.accuracy import Measured
from qcnet.core.records import Status
from qcnet.formats.table import write_table
from qcnet.learn.model import PROBABILITY
from qcnet.prediction.advice import ACTIONS
from qcnet.prediction.cell_types import UNTYPED
from qcnet.prediction.cohort import COUNTS, Cohort
from qcnet.prediction.decisions import NOTHING, SOURCES, Decisions
from qcnet.prediction.results import SlideResults, folder_name
from qcnet.prediction.summary import AREA, DENSITY, DISAGREEMENT, FAILED, Summary

type Row = dict[str, Any]

REPORT_COLUMNS = {
    "usable_mm2": ("Usable mm²", "area"),
    "lost_share": ("Left out", "percent"),
    "nuclei": ("Nuclei", "counted"),
    "pq": ("Est. PQ", "score"),
    "quality": ("Est. Dice", "score"),
    "true_pq": ("True PQ", "score"),
    "rejected_share": ("None acceptable", "percent"),
    "uncertain_share": ("Uncertain", "percent"),
}
"""The columns of `slide_rows` that the report shows, each with its heading and its format."""

_TRUE = ("true_pq", "true_dice", "true_aji")
_TRAITS = {AREA: "median_area_um2", DENSITY: "nuclei_per_mm2", DISAGREEMENT: "disagreement"}
_PATCH_COLUMNS = ("slide", "x", "y", "width", "height", "status", "choice", "uncertainty", "source")


def write_tables(cohort: Cohort) -> None:
    """Write each table. `slides.csv` comes last, so a folder that has it holds a finished run."""
    out = cohort.plan.out
    _write_patches(out / "patches.csv", cohort)
    tables = {"candidates": candidate_rows, "groups": group_rows, "slides": slide_rows}
    for name, make in tables.items():
        if rows := list(make(cohort)):
            cells = (map(_legible, row.values()) for row in rows)
            write_table(out / f"{name}.csv", list(map(_legible, rows[0])), cells)
        else:
            (out / f"{name}.csv").unlink(missing_ok=True)


def slide_rows(cohort: Cohort) -> Iterator[Row]:
    """The rows of `slides.csv`."""
    task, policy = cohort.plan.task, cohort.plan.policy
    types = cohort.totals("types")
    typed = sorted(types.keys() - {UNTYPED})
    columns = {column: None for entry in cohort.plan.entries for column in entry.groups}
    true = _TRUE if "true_pq" in cohort.result else ()
    for slide in cohort.slides:
        advice, patches, usable = cohort.advice[slide.slide], slide.patches, slide.usable_mm2
        row: Row = {
            "slide": slide.slide,
            "status": slide.status,
            "patches": patches,
            "message": slide.message,
            "mpp": slide.mpp,
            "tissue_mm2": slide.tissue_mm2,
            "nuclei": slide.nuclei,
            "labelled": slide.labelled,
            "uncertain": slide.uncertain,
            "rejected": slide.rejected,
            "quality": slide.figure("dice"),
            **{f"share:{name}": share for name, share in shares(cohort, slide).items()},
        }
        if not task.candidates:
            row |= {f"mm2:{name}": slide.class_mm2.get(name) for name in task.classes}
            kinds = [name for name in task.classes if name not in (policy.background or ())]
            row |= {f"tissue_share:{n}": _ratio(slide.class_mm2.get(n), usable) for n in kinds}
        row |= {
            "folder": "" if slide.status == FAILED else folder_name(slide.slide),
            "advice": advice.action,
            "reason": advice.reason,
            "uncertain_share": _ratio(slide.uncertain, patches),
        }
        if task.candidates:
            row |= {
                "rejected_share": _ratio(slide.rejected, patches),
                "usable_mm2": usable,
                "lost_share": slide.lost_share if patches else None,
                "pq": slide.pq,
                **{f"pq:{name}": slide.figure("pq", name) for name in task.classes},
                **{column: slide.traits.get(trait) for trait, column in _TRAITS.items()},
                "unfamiliar_share": slide.unfamiliar,
                "untyped_share": _ratio(slide.types.get(UNTYPED, 0), sum(slide.types.values())),
            }
        for name in typed:
            count = slide.types.get(name, 0) if slide.kept else None
            row |= {f"count:{name}": count, f"per_mm2:{name}": _ratio(count, usable)}
        row |= {key: slide.figure(key) for key in true}
        row |= {f"true_pq:{name}": slide.figure("true_pq", name) for name in task.classes if true}
        yield row | {f"group:{c}": cohort.entries[slide.slide].groups.get(c) for c in columns}


def candidate_rows(cohort: Cohort) -> Iterator[Row]:
    """The rows of `candidates.csv`, best first."""
    true = _TRUE if any(entry.truth for entry in cohort.plan.entries) else ()
    for name, figures in cohort.leaderboard.items():
        yield {
            "candidate": name,
            **{key: figures.get(key) for key in ("pq", "pq_low", "pq_high", "dice")},
            **{key: round(figures[key]) if key in figures else None for key in COUNTS},
            **{key: figures.get(key) for key in (*true, "median_area_um2")},
            **(_audited(cohort.accuracy.sets[name]) if cohort.accuracy else {}),
        }


def group_rows(cohort: Cohort) -> Iterator[Row]:
    """The rows of `groups.csv`. Advice is that of the whole cohort."""
    traits = {name: None for slide in cohort.slides for name in slide.traits}
    for column, groups in cohort.groups.items():
        for value, group in groups.items():
            advice = Counter(cohort.advice[slide.slide].action for slide in group.slides)
            usable, lost = group.total("usable_mm2"), sum(group.totals("lost_mm2").values())
            board = group.leaderboard
            yield {
                "column": column,
                "value": value,
                "slides": len(group.slides),
                **{action: advice[action] for action in ACTIONS},
                "usable_mm2": usable,
                "lost_share": _ratio(lost, lost + usable),
                **{key: group.result.get(key) for key in ("pq", "pq_low", "pq_high")},
                "best": next(iter(board), None) if usable else None,
                **{f"pq:{name}": board[name].get("pq") for name in cohort.plan.task.candidates},
                **{trait_column(name): group.trait(name) for name in traits},
            }


def shares(cohort: Cohort, slide: Summary) -> dict[str, float | None]:
    """Each class's share of the kept nuclei when choosing per nucleus, and else of the patches."""
    parts, whole = slide.chosen, slide.patches
    if cohort.plan.policy.choose_per == "nucleus":
        parts, whole = slide.kept, slide.nuclei or 0
    return {name: _ratio(parts.get(name, 0), whole) for name in cohort.plan.task.classes}


def trait_column(trait: str) -> str:
    return _TRAITS.get(trait, trait.replace(" ", "_"))


def _write_patches(path: Path, cohort: Cohort) -> None:
    """A row for every patch, in reading order. One slide's are held at a time."""
    plan = cohort.plan

    def decisions(slide: Summary) -> Decisions:
        return Decisions.load(SlideResults(plan.out, slide.slide).decisions, plan.task)

    slides = [slide for slide in cohort.slides if slide.patches]
    scores = list(decisions(slides[0]).scores) if slides else []
    scores = scores or [PROBABILITY + name for name in plan.task.classes]
    rows = (row for s in slides for row in _patch_rows(_legible(s.slide), decisions(s), scores))
    write_table(path, [*_PATCH_COLUMNS, *scores, "label", "unusable"], rows)


def _patch_rows(slide: str, decisions: Decisions, scores: Sequence[str]) -> Iterator[list[object]]:
    answers = [*decisions.task.answers, ""]  # `NOTHING` picks the last
    statuses = [status.name.lower() for status in Status]
    numbers = np.column_stack([decisions.uncertainty, *(decisions.scores[each] for each in scores)])
    order = np.lexsort(decisions.corners.T)
    columns = decisions.corners, decisions.status, decisions.choice, decisions.source
    for corner, status, choice, source, label, unusable, (uncertainty, *rest) in zip(
        *(
            each[order].tolist()
            for each in (*columns, decisions.label, decisions.unusable, numbers)
        ),
        strict=True,
    ):
        yield [
            slide,
            *decisions.grid.box(*corner),
            statuses[status],
            answers[choice],
            uncertainty,
            "" if choice == NOTHING else SOURCES[source],
            *rest,
            answers[label],
            unusable,
        ]


def _audited(measured: Measured) -> Row:
    return {
        f"audit_{name}{end}": found and found[part]
        for name, found in measured._asdict().items()
        for part, end in enumerate(("", "_low", "_high"))
    }


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def _legible[T](cell: T) -> T | str:
    """A file's name may hold bytes that are not text."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell

"""A cohort's tables and report, made from the records of its slides."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from qcnet.core.progress import say
from qcnet.formats.table import write_table
from qcnet.prediction.decisions import PROBABILITY, Decisions
from qcnet.prediction.exports import write_patch_table
from qcnet.prediction.matching import Match
from qcnet.prediction.report import write_report
from qcnet.prediction.results import FAILED, SlideResults, Summary, folder_name
from qcnet.prediction.settings import PredictSettings

T = TypeVar("T")

_FIELDS = (
    "slide", "status", "patches", "message", "mpp", "tissue_mm2", "nuclei", "labelled",
    "uncertain", "rejected", "quality",
)  # fmt: skip


def write_cohort(
    out: Path, matched: Match, settings: PredictSettings, summaries: Sequence[Summary]
) -> None:
    """Write `patches.csv`, `report.html` and, last of all, `slides.csv`."""
    done = [SlideResults(out, each.slide) for each in summaries if each.status != FAILED]
    scores = [PROBABILITY + name for name in matched.classes]
    if done:
        scores = list(Decisions.load(done[0].decisions).scores)
    slides = ((_legible(each.slide), Decisions.load(each.decisions)) for each in done)
    write_patch_table(out / "patches.csv", scores, slides)
    write_report(out, matched, settings, summaries)
    rows = [_row(summary, matched) for summary in summaries]
    write_table(out / "slides.csv", list(rows[0]), (map(_legible, row.values()) for row in rows))
    listed = {each.folder.name for each in done}
    if others := {path.parent.name for path in out.glob("*/patches.geojson")} - listed:
        say(
            f"{out} also holds an earlier run's outputs for {len(others)} other slides, such as "
            f"{min(others)}. They are left as they were, and are not in the tables."
        )


def _legible[T](cell: T) -> T | str:
    """A file's name may hold bytes that are not text."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell


def _row(summary: Summary, matched: Match) -> dict[str, object]:
    row = {name: getattr(summary, name) for name in _FIELDS}
    for name in matched.classes:
        row[f"share:{name}"] = summary.chosen[name] / summary.patches if summary.patches else None
    if matched.saved.card.tiles:
        areas, tissue = summary.areas, summary.tissue_mm2
        row |= {f"mm2:{name}": areas.get(name) for name in matched.classes}
        kinds = [name for name in matched.classes if name not in matched.background]
        row |= {f"tissue_share:{name}": areas[name] / tissue if tissue else None for name in kinds}
    return row | {"folder": "" if summary.status == FAILED else folder_name(summary.slide)}

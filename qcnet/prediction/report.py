"""`report.html`: a cohort's results as one self-contained page."""

import base64
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from qcnet.active.audit import audit_of
from qcnet.core.files import atomic
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.records import ARTEFACT, NONE
from qcnet.imaging.heatmap import EXCLUDED, UNJUDGED, patch_colours
from qcnet.imaging.overlay import colour
from qcnet.prediction import tables, wording
from qcnet.prediction.advice import ACTIONS, EXCLUDE, stated
from qcnet.prediction.cell_types import type_colour
from qcnet.prediction.cohort import CLOSE, Cohort
from qcnet.prediction.galleries import galleries
from qcnet.prediction.methods import methods, model_name
from qcnet.prediction.results import SlideResults
from qcnet.prediction.summary import AREA_BINS_UM2, FAILED, RESULT, Summary
from qcnet.study.manifest import has_imports

MOST_ROWS = 1000
"""A larger cohort's table has the slides that most need a look. Any to exclude are all named."""

_PAGE = "http://127.0.0.1:8470/#slide/"
"""Where `qcnet label` shows a slide. It puts in its own address when it serves the report."""

_FOLDERS = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/'"]+[\\/]+)+""")


class _Part(NamedTuple):
    """Of a bar: a class's patches, nuclei or mm², and their share."""

    name: str
    colour: tuple[int, ...]
    amount: float
    share: float


def write_report(cohort: Cohort) -> None:
    """Write the page. Thumbnails are read one at a time as it is written."""
    plan = cohort.plan
    audit = _audit(cohort)
    rows = dict(zip((s.slide for s in cohort.slides), tables.slide_rows(cohort), strict=True))
    worst_first = sorted(cohort.slides, key=lambda slide: _urgency(cohort, slide))
    shades = patch_colours(np.zeros(2, int), 1, uncertain=[1, 0], rejected=[0, 1]).tolist()
    page = (
        _pages()
        .get_template(f"{plan.task.name}.html")
        .stream(
            cohort=cohort,
            plan=plan,
            rows=rows,
            colour=colour,
            type_colour=lambda name: type_colour(name, plan.policy),
            thumbnails=lambda slide: SlideResults(plan.out, slide).thumbnails,
            parts=lambda slides: _parts(Cohort(plan, slides)),
            message=lambda slide: _without_folders(cohort, slide),
            made=datetime.now().astimezone(),
            version=version("qcnet"),
            model=model_name(plan),
            patch_um=plan.patch_px * REFERENCE_MPP,
            built_in=not has_imports(plan.entries),
            advised={
                a: [s for s in worst_first if cohort.advice[s.slide].action == a] for a in ACTIONS
            },
            listed=worst_first[:MOST_ROWS],
            columns=_columns(cohort, rows),
            groups=list(tables.group_rows(cohort)),
            trait_column=tables.trait_column,
            galleries=galleries(cohort),
            curves=dict(_size_curves(cohort)),
            shades={"uncertain": shades[0], "rejected": shades[1], "excluded": EXCLUDED},
            close=CLOSE,
            audit=audit,
            methods=methods(cohort, audit),
            rules=stated(plan.policy.advice),
        )
    )
    with atomic(plan.out / "report.html") as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")


@cache
def _pages() -> Environment:
    pages = Environment(
        loader=PackageLoader("qcnet.prediction"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "area": wording.area,
        "counted": wording.counted,
        "percent": wording.percent,
        "roughly": wording.roughly,
        "score": "{:.2f}".format,
        "css": lambda rgb: f"#{bytes(rgb).hex()}",
        "embedded": _embedded,
        "address": lambda slide: _PAGE + quote(slide, safe="", errors="replace"),
    }
    pages.globals |= {"shown": lambda value, form: pages.filters[form](value), "zip": zip}
    return pages


def _audit(cohort: Cohort) -> list[str]:
    """What an audit found, if it measured this model's choices on these slides and candidates."""
    plan = cohort.plan
    if plan.policy.choose_per == "slide":
        return []
    for folder in filter(None, (plan.out, plan.saved.study)):
        if audit := audit_of(folder, plan.saved.checkpoint, plan.entries, plan.settings.metric):
            return audit.sentences() if plan.task.candidates[1:] else audit.sentences()[:1]
    return []


def _urgency(cohort: Cohort, slide: Summary) -> tuple[object, ...]:
    action, rejected = cohort.advice[slide.slide].action, slide.rejected / (slide.patches or 1)
    worst = -slide.lost_share if action == EXCLUDE else 0
    return ACTIONS.index(action), slide.status != FAILED, worst, slide.pq or 0, -rejected


def _columns(cohort: Cohort, rows: dict[str, tables.Row]) -> dict[str, tuple[str, str]]:
    """Those of the slides' columns that say something in this run."""
    unsaid = {"quality" if cohort.metric == "pq" else "pq"}
    if cohort.plan.policy.choose_per == "nucleus":
        unsaid.add("uncertain_share")
    said = {
        name: column
        for name, column in tables.REPORT_COLUMNS.items()
        if name not in unsaid and any(row.get(name) for row in rows.values())
    }
    if cohort.plan.task.candidates:
        return said
    kinds = {f"tissue_share:{part.name}": (part.name, "percent") for part in _parts(cohort)}
    return kinds | {"tissue_mm2": ("Tissue mm²", "area")} | said


def _parts(cohort: Cohort) -> list[_Part]:
    """What went to each class: tissue by its area, and else the kept nuclei or the patches."""
    task, policy = cohort.plan.task, cohort.plan.policy
    by_patch = task.candidates and policy.choose_per != "nucleus"
    amounts = cohort.totals("chosen" if by_patch else "kept" if task.candidates else "class_mm2")
    parts = [
        (name, colour(index), amounts.get(name, 0))
        for index, name in enumerate(task.classes)
        if task.candidates or name not in (policy.background or ())
    ]
    if by_patch:
        left_out = "left out", EXCLUDED, amounts.get(NONE, 0) + amounts.get(ARTEFACT, 0)
        unjudged = cohort.total("patches") - sum(amounts.values())
        parts += [p for p in (left_out, ("unreadable or unprocessed", UNJUDGED, unjudged)) if p[2]]
    total = sum(amount for _, _, amount in parts) or 1
    return [_Part(name, rgb, amount, amount / total) for name, rgb, amount in parts]


def _size_curves(cohort: Cohort) -> Iterator[tuple[str, str]]:
    """Each set's distribution of nuclear area, as points in a box of 80 by 1."""
    window = np.hanning(7)
    inner = {name: np.pad(each[1:-1], 1) / sum(each) for name, each in cohort.sizes.items()}
    smooth = {name: np.convolve(each, window, "same") for name, each in inner.items()}
    top = max(map(np.max, smooth.values()), default=0) or 1
    for name in sorted(smooth, key=lambda name: name == RESULT):
        points = zip(np.arange(len(AREA_BINS_UM2) - 1) + 0.5, 1 - smooth[name] / top, strict=True)
        yield name, " ".join(f"{x},{y:.3f}" for x, y in points)


def _without_folders(cohort: Cohort, slide: Summary) -> str:
    """A slide's message, with files by name alone, since the report will be passed around."""
    entry, message = cohort.entries[slide.slide], slide.message
    files = entry.path, entry.regions, entry.truth, *entry.candidates.values(), cohort.plan.out
    paths = [each for each in files if isinstance(each, Path)]
    folders = {str(p.parent) for each in paths for p in (each.absolute(), each.resolve())}
    for folder in sorted(folders, key=len, reverse=True):  # these may have spaces in them
        message = re.sub(rf"{re.escape(folder)}[\\/]", "", message)
    return _FOLDERS.sub("", message)


def _embedded(image: bytes | Path) -> str:
    kind, data = ("webp", image.read_bytes()) if isinstance(image, Path) else ("jpeg", image)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

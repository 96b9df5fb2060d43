"""`report.html`: a cohort's results as one self-contained page."""

import base64
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from qcnet.active.audit import audit_of
from qcnet.core.errors import SlideError
from qcnet.core.files import atomic
from qcnet.core.geometry import Grid
from qcnet.core.records import ARTEFACT, NONE, SlideEntry
from qcnet.imaging.heatmap import EXCLUDED, UNJUDGED, patch_colours
from qcnet.imaging.overlay import colour, jpeg, outlined
from qcnet.prediction.finishing import EXAMPLES
from qcnet.prediction.matching import Match
from qcnet.prediction.results import FAILED, SlideResults, Summary
from qcnet.prediction.settings import PredictSettings
from qcnet.study.manifest import has_imports
from qcnet.study.slide import Sources

MOST_ROWS = 1000
"""A larger cohort's report lists the slides that most need a look. `slides.csv` has them all."""

_URGENCY = (FAILED, "partial", "empty", "ok")


class _Share(NamedTuple):
    name: str
    colour: tuple[int, ...]
    patches: int
    share: float


class _Area(NamedTuple):
    """A kind of tissue's area, and its share of the tissue."""

    name: str
    colour: tuple[int, ...]
    mm2: float
    share: float


def write_report(
    out: Path, matched: Match, settings: PredictSettings, summaries: Sequence[Summary]
) -> None:
    """Write the page. Pictures are read one at a time as it is written."""
    pages = Environment(
        loader=PackageLoader("qcnet.prediction"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "count": "{:,}".format,
        "percent": _percent,
        "css": lambda rgb: f"#{bytes(rgb).hex()}",
    }
    classes, audit = matched.classes, audit_of(matched.home) if matched.home else None
    listed = sorted(summaries, key=lambda each: _URGENCY.index(each.status))[:MOST_ROWS]
    entries = {entry.id: entry for entry in matched.entries}
    shades = patch_colours(np.zeros(2, int), 1, uncertain=[1, 0], rejected=[0, 1]).tolist()
    sentences = audit.sentences() if audit else []
    if matched.saved.card.tiles:
        del sentences[1:2]  # on mixing candidates
    page = pages.get_template("report.html").stream(
        name=out.name,
        made=datetime.now().astimezone(),
        version=version("qcnet"),
        checkpoint=matched.saved.checkpoint,
        card=matched.saved.card,
        settings=settings,
        classes=classes,
        built_in=not (matched.saved.card.tiles or has_imports(matched.entries)),
        colour=colour,
        shades=dict(zip(("uncertain", "rejected"), shades, strict=True)),
        summaries=summaries,
        statuses=Counter(each.status for each in summaries),
        totals=_totals(summaries),
        shares=_shares(matched, summaries),
        audit=sentences,
        audited_elsewhere=matched.home if matched.home != out else None,
        listed=len(listed),
        rows=(_row(out, matched, each) for each in listed),
        worst=list(_examples(out, matched, entries, summaries, "worst")),
        least_certain=list(_examples(out, matched, entries, summaries, "least_certain")),
    )
    with atomic(out / "report.html") as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")


def _totals(summaries: Sequence[Summary]) -> dict[str, float | None]:
    names = "patches", "tissue_mm2", "nuclei", "labelled", "uncertain", "rejected"
    totals: dict[str, float | None] = {
        name: sum(getattr(each, name) or 0 for each in summaries) for name in names
    }
    rated = [(each.quality, each.patches) for each in summaries if each.quality is not None]
    qualities, weights = np.reshape(rated, (-1, 2)).T
    return totals | {"quality": float(np.average(qualities, weights=weights)) if rated else None}


def _areas(matched: Match, summaries: Sequence[Summary]) -> list[_Area]:
    tissue = sum(each.tissue_mm2 or 0 for each in summaries)
    areas = {name: sum(each.areas.get(name, 0) for each in summaries) for name in matched.classes}
    return [
        _Area(name, colour(index), mm2, mm2 / (tissue or 1))
        for index, (name, mm2) in enumerate(areas.items())
        if name not in matched.background
    ]


def _shares(matched: Match, summaries: Sequence[Summary]) -> list[_Share] | list[_Area]:
    """The patches that went to each class, and to no class where there are any such.

    Kinds of tissue are measured by area instead.
    """
    if matched.saved.card.tiles:
        return _areas(matched, summaries)
    classes = matched.classes
    chosen = sum((Counter(each.chosen) for each in summaries), Counter[str]())
    total = sum(each.patches for each in summaries)
    parts = [(name, colour(index), chosen[name]) for index, name in enumerate(classes)]
    others = [
        ("labelled none or artefact", EXCLUDED, chosen[NONE] + chosen[ARTEFACT]),
        ("unreadable or unprocessed", UNJUDGED, total - chosen.total()),
    ]
    parts += [part for part in others if part[2]]
    return [_Share(name, rgb, count, count / max(total, 1)) for name, rgb, count in parts]


def _row(out: Path, matched: Match, summary: Summary) -> dict[str, Any]:
    thumbnail = SlideResults(out, summary.slide).thumbnail
    return {
        "summary": summary,
        "shares": _shares(matched, [summary]),
        "thumbnail": None if summary.status == FAILED else _address(thumbnail.read_bytes()),
    }


def _examples(
    out: Path,
    matched: Match,
    entries: dict[str, SlideEntry],
    summaries: Sequence[Summary],
    kind: str,
) -> Iterator[dict[str, Any]]:
    """The cohort's highest ranking patches of one kind, no slide taking more than its turn."""
    offering = [each for each in summaries if getattr(each, kind)]
    most = max(2, -(-EXAMPLES // max(1, len(offering))))
    offered = ((each.slide, patch) for each in offering for patch in getattr(each, kind)[:most])
    for slide, patch in heapq.nlargest(EXAMPLES, offered, key=lambda offer: offer[1]["rank"]):
        try:
            opened = Sources.of(entries[slide], out / "cache").open()
            grid = Grid.at_scale(opened.slide.size, opened.slide.mpp, matched.patch_px)
            _, read = opened.read([grid.window(patch["x"], patch["y"])])
        except SlideError:
            continue  # its file has gone since it was judged, which the next run will report
        masks = read.masks[0]
        if kind == "worst":
            shown = np.arange(len(masks)) == patch["choice"]
        else:
            shown = np.isin(np.arange(len(masks)), patch["likeliest"])
        drawn = outlined(read.rgb[0], masks & shown[:, None, None])
        yield patch | {"slide": slide, "picture": _address(jpeg(drawn), "jpeg")}


def _address(image: bytes, kind: str = "webp") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _percent(share: float) -> str:
    """Rounded, but never so that some reads as none or as all."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"

"""`qcnet labels`: a study's labels to a CSV file, or from one."""

import re
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.progress import say
from qcnet.core.records import OWN
from qcnet.runs.labels_settings import LabelsSettings
from qcnet.study.label_table import export_labels, import_labels, read_labels
from qcnet.study.memory import forget_slide, remembered, study_entries, task_classes
from qcnet.study.study import Study


def labels(inputs: list[Path], settings: LabelsSettings) -> int:
    """Import, export, or one and then the other. Returns the exit status."""
    require(settings.out, "Name the study's folder with --out.")
    require(
        settings.to_csv or settings.from_csv or settings.forget,
        "Give --to_csv FILE, --from_csv FILE or --forget SLIDE.",
    )
    out, status = Path(settings.out or ""), 0
    if settings.forget:
        forget_slide(out, settings.forget)
        say(f"{out} no longer learns from slide {settings.forget} unless it is given.")
    if settings.from_csv:
        status = _import(inputs, out, Path(settings.from_csv), settings)
    if settings.to_csv:
        say(f"Wrote {export_labels(out, Path(settings.to_csv))} labels to {settings.to_csv}.")
    return status


def _import(inputs: list[Path], out: Path, path: Path, settings: LabelsSettings) -> int:
    rows, known = read_labels(path), remembered(out)
    task_classes(settings, out)
    patch_px = settings.patch_px or known.get("patch_px") or rows[0].patch_px
    offered = {name for row in rows for name, _ in row.offered or ()}
    gains = sorted(float(name[4:]) for name in offered if re.fullmatch(r"gain\d\.\d+", name))
    gains = [] if known.get("gains") else gains  # those that the rows were given with
    if OWN in offered and settings.own is None:
        settings = replace(settings, own=True)
    study = Study(
        study_entries(inputs, out, settings, gains),
        out,
        replace(settings, patch_px=patch_px),
    )
    added = import_labels(study, rows, f"imported from {path.name}")
    say(f"Read {len(rows)} labels from {path}, of which {added} were new to {out} or changed.")
    return 1 if study.failures else 0

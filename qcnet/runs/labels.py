"""`qcnet labels`: a study's labels to a CSV file, or from one."""

from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.progress import say
from qcnet.runs.labels_settings import LabelsSettings
from qcnet.study.label_table import export_labels, import_labels, read_labels
from qcnet.study.study import Study, remembered, study_entries


def labels(inputs: list[Path], settings: LabelsSettings) -> int:
    """Import, export, or one and then the other. Returns the exit status."""
    require(settings.out, "Name the study's folder with --out.")
    require(settings.to_csv or settings.from_csv, "Give --to_csv FILE or --from_csv FILE.")
    out, status = Path(settings.out or ""), 0
    if settings.from_csv:
        status = _import(inputs, out, Path(settings.from_csv), settings)
    if settings.to_csv:
        say(f"Wrote {export_labels(out, Path(settings.to_csv))} labels to {settings.to_csv}.")
    return status


def _import(inputs: list[Path], out: Path, path: Path, settings: LabelsSettings) -> int:
    rows, known = read_labels(path), remembered(out)
    patch_px = settings.patch_px or known.get("patch_px") or rows[0].patch_px
    study = Study(
        study_entries(inputs, out, settings),
        out,
        replace(settings, patch_px=patch_px, check_alignment=False),
    )
    added = import_labels(study, rows, f"imported from {path.name}")
    say(f"Read {len(rows)} labels from {path}, of which {added} were new to {out} or changed.")
    return 1 if study.failures else 0

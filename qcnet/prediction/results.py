"""Where each slide's outputs go, and the record of which are finished.

A slide's record is written after its outputs and removed before them. It names everything they
were made from, so outputs count as done only if they are whole, untouched and up to date.
"""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.files import digest, fingerprint, write_text
from qcnet.core.records import SlideEntry
from qcnet.learn.checkpoints import round_checkpoints
from qcnet.prediction.summary import Summary
from qcnet.study.database import STORE
from qcnet.study.labels import LabelStore

SLIDE_FILES = (
    "nuclei.geojson", "nuclei.parquet", "verdicts.parquet", "missed.parquet",
    "patches.geojson", "usable.geojson", "heatmap.png", "heatmap.tif", "classes.png",
)  # fmt: skip
_FIRST_COLUMNS = {
    "slides.csv": [b"slide", b"status", b"patches"],
    "patches.csv": [b"slide", b"x", b"y", b"width", b"height", b"status"],
    "candidates.csv": [b"candidate", b"pq", b"pq_low"],
    "groups.csv": [b"column", b"value", b"slides"],
}
COHORT_FILES = (*_FIRST_COLUMNS, "report.html")

_STATE = "cache/results/state.txt"
_UNSAFE = re.compile(r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]|^[. ]|[. ]$')
# What a study keeps beside the slides' folders, and the names that Windows keeps for devices.
_TAKEN = re.compile(
    r"cache|checkpoints|logs|tensorboard|.*\.(csv|html|json|yaml|ckpt|sqlite(-\w+)?)"
    r"|(con|prn|aux|nul|com\d|lpt\d)(\..*)?",
    re.IGNORECASE,
)


def folder_name(slide: str) -> str:
    """A slide's id, or a variant of it if that would be unsafe as the name of a folder."""
    if not _UNSAFE.search(slide) and not _TAKEN.fullmatch(slide):
        return slide
    return f"{_UNSAFE.sub('_', slide).replace('.', '_')[:48]}-{digest(slide)[:8]}"


@dataclass(frozen=True)
class SlideResults:
    """One slide's files under an output folder."""

    out: Path
    slide: str

    @property
    def folder(self) -> Path:
        """Holds `SLIDE_FILES`, and perhaps the user's own."""
        return self.out / folder_name(self.slide)

    @property
    def work(self) -> Path:
        """Holds the record, and what the cohort's tables and report are made from."""
        return self.out / "cache" / "results" / digest(self.slide)

    @property
    def decisions(self) -> Path:
        return self.work / "decisions.npz"

    @property
    def thumbnails(self) -> tuple[Path, Path]:
        """The slide, and the slide under its heatmap."""
        return self.work / "slide.webp", self.work / "heatmap.webp"

    def finished(self, key: str) -> Summary | None:
        """The outcome, if the outputs were made under this key and have not changed since."""
        try:
            record = json.loads((self.work / "record.json").read_text(encoding="utf-8"))
        except FileNotFoundError, ValueError:
            return None
        current = record["key"] == key and record["files"] == self._fingerprints()
        return Summary.restored(record["summary"]) if current else None

    def finish(self, key: str, summary: Summary) -> None:
        """Record that the outputs are all in place."""
        record = {"key": key, "files": self._fingerprints(), "summary": asdict(summary)}
        write_text(self.work / "record.json", json.dumps(record))

    def withdraw(self) -> None:
        """Remove the record, the outputs and any drafts that a killed run left."""
        if self.work.exists():
            shutil.rmtree(self.work)
        if self.folder.is_dir():
            remove(self.folder, SLIDE_FILES)
            with suppress(OSError):  # it may hold the user's files too
                self.folder.rmdir()

    def _fingerprints(self) -> list[str | None]:
        paths = [*(self.folder / name for name in SLIDE_FILES), self.decisions, *self.thumbnails]
        return [fingerprint(path) if path.exists() else None for path in paths]


def state(out: Path) -> str:
    """Changes with a study's answers and with its latest round."""
    latest = [fingerprint(path) for path in round_checkpoints(out)[-1:]]
    return digest(LabelStore(out / STORE).revision(), latest)


def mark_current(out: Path, began: str) -> None:
    """Record the `state` that the results just written were made from."""
    write_text(out / _STATE, began)


def is_current(out: Path) -> bool:
    """Whether a folder holds finished results, and no answer or round has come since."""
    finished = (out / "slides.csv").exists() and (out / _STATE).exists()
    return finished and (out / _STATE).read_text(encoding="utf-8") == state(out)


def remove(folder: Path, names: Iterable[str]) -> None:
    """Delete these files of a folder, and drafts of their kinds."""
    for name in names:
        for path in (folder / name, *folder.glob(f".*.partial{Path(name).suffix}")):
            path.unlink(missing_ok=True)


def protect_inputs(inputs: Sequence[Path], entries: Sequence[SlideEntry], out: Path) -> None:
    """Refuse to write over a file that this run reads, or a table that qcnet did not write."""
    written = {(out / name).resolve() for name in COHORT_FILES}
    for entry in entries:
        folder = SlideResults(out, entry.id).folder.resolve()
        written.update(folder / name for name in SLIDE_FILES)
    files = [(each.path, each.regions, each.truth, *each.candidates.values()) for each in entries]
    for path in (path for paths in (inputs, *files) for path in paths if isinstance(path, Path)):
        require(
            path.resolve() not in written,
            f"{path} is an input, and predict would write over it. Use another --out.",
        )
    for name, columns in _FIRST_COLUMNS.items():
        if (out / name).is_file():
            with (out / name).open("rb") as file:
                found = re.findall(rb"\w+", file.read(200))[: len(columns)]
            require(
                found in (columns, []),
                f"{out / name} is not a table of qcnet's, and predict would write over it. "
                "Move it, or use another --out.",
            )

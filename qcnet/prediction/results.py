"""Where each slide's outputs go, and the record of which are finished.

A slide's record is written after its outputs and removed before them. It names everything they
were made from, so outputs count as done only if they are whole, untouched and up to date.
"""

import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from qcnet.core.files import digest, fingerprint, write_text

SLIDE_FILES = ("patches.geojson", "nuclei.geojson", "heatmap.png", "heatmap.tif", "classes.png")
COHORT_FILES = ("slides.csv", "patches.csv", "report.html")

FAILED = "failed"

_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')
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
class Summary:
    """One slide's outcome.

    Attributes:
        status: `ok`, `partial`, `empty` or `failed`.
        chosen: For each class or verdict, how many patches have it as their choice.
        areas: For each kind of tissue, if those are the classes, its mm².
        quality: The mean estimated Dice of the choices, if the model gives one.
        worst, least_certain: A few patches to show, each as a row of `patches.csv` would be.
    """

    slide: str
    status: str
    message: str = ""
    patches: int = 0
    mpp: float | None = None
    tissue_mm2: float | None = None
    chosen: dict[str, int] = field(default_factory=dict)
    areas: dict[str, float] = field(default_factory=dict)
    labelled: int = 0
    uncertain: int = 0
    rejected: int = 0
    quality: float | None = None
    nuclei: int | None = None
    worst: list[dict[str, Any]] = field(default_factory=list)
    least_certain: list[dict[str, Any]] = field(default_factory=list)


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
    def thumbnail(self) -> Path:
        return self.work / "thumbnail.webp"

    def finished(self, key: str) -> Summary | None:
        """The outcome, if the outputs were made under this key and have not changed since."""
        try:
            record = json.loads((self.work / "record.json").read_text(encoding="utf-8"))
        except FileNotFoundError, ValueError:
            return None
        current = record["key"] == key and record["files"] == self._fingerprints()
        return Summary(**record["summary"]) if current else None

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
        paths = [*(self.folder / name for name in SLIDE_FILES), self.decisions, self.thumbnail]
        return [fingerprint(path) if path.exists() else None for path in paths]


def remove(folder: Path, names: Iterable[str]) -> None:
    """Delete these files of a folder, and drafts of their kinds."""
    for name in names:
        for path in (folder / name, *folder.glob(f".*.partial{Path(name).suffix}")):
            path.unlink(missing_ok=True)

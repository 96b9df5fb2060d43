"""Records that pass between packages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

TIE = "tie"
NONE = "none"
ARTEFACT = "artefact"
VERDICTS = (TIE, NONE, ARTEFACT)
"""The labels that name no candidate."""

TIE_MARGIN = 0.02
"""By default, an oracle calls candidates tied if their true Dice differs by less."""

MAX_CLASSES = 64
"""Candidates, or kinds of tissue, in one study."""

PATCH_SIDE = 256
"""Every patch is resized to this many pixels a side before a learner sees it."""


class PatchId(NamedTuple):
    """A patch's lasting name: its slide and its top left level-0 pixel."""

    slide: str
    x: int
    y: int


class Status(IntEnum):
    """Whether a patch can be judged."""

    OK = 0
    UNREADABLE = 1
    """The slide is damaged here."""
    UNPROCESSED = 2
    """A candidate's segmenter was never run here, which is not the same as finding no nuclei."""


@dataclass(frozen=True)
class SlideEntry:
    """One slide and the files that go with it.

    Attributes:
        mpp: The manifest's resolution, which overrides the file's.
        default_mpp: The resolution to use if neither the manifest nor the file has one.
        candidates: For each name, a file or folder, or a gain of the built-in segmenter.
    """

    path: Path
    patient: str | None = None
    split: str | None = None
    mpp: float | None = None
    default_mpp: float | None = None
    candidates: Mapping[str, Path | float] = field(default_factory=dict)
    regions: Path | None = None
    label: str | None = None
    truth: Path | None = None

    @property
    def id(self) -> str:
        return self.path.stem

    def lacks(self, candidates: Iterable[str]) -> str | None:
        """Why the slide cannot be used, if it has no file for one of these candidates."""
        for name in candidates:
            if name not in self.candidates:
                return f"{self.path} has no file for candidate '{name}'. Add it to the manifest."
        return None


@dataclass(frozen=True)
class Patches:
    """A batch of patches as learners see them.

    Attributes:
        rgb: (N, 256, 256, 3).
        masks: (N, K, 256, 256), one for each candidate in the study's order.
    """

    rgb: NDArray[np.uint8]
    masks: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.rgb)

"""Records that pass between packages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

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


class Computed(Protocol):
    """A candidate that qcnet makes from the slide itself. It must hash and pickle."""

    @property
    def identity(self) -> str:
        """Changes whenever the same slide might give other nuclei."""

    def __hash__(self) -> int: ...

    def open(self, slide: Any, cache: Path) -> Any:
        """Its `Candidate` for a `Slide`, with a folder for what it derives."""


type Source = Path | float | Computed
"""Where a candidate comes from: a file or folder, a gain of the built-in segmenter, or code."""

OWN = "qcnet"
"""The name of the candidate that is the scorer's own nuclei."""


@dataclass(frozen=True)
class SlideEntry:
    """One slide and the files that go with it.

    Attributes:
        mpp: The manifest's resolution, which overrides the file's.
        default_mpp: The resolution to use if neither the manifest nor the file has one.
        threshold: Where a candidate that is a probability map is cut, if not at its default.
        name: Its id, if that is not its file's name.
        groups: The manifest's other columns, such as site, by name.
        earlier: Its identity, if it was not given this time and is here for its labels alone.
    """

    path: Path
    patient: str | None = None
    split: str | None = None
    mpp: float | None = None
    default_mpp: float | None = None
    candidates: Mapping[str, Source] = field(default_factory=dict)
    regions: Path | None = None
    label: str | None = None
    truth: Path | None = None
    threshold: float | None = None
    name: str | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    earlier: str = ""

    @property
    def id(self) -> str:
        return self.name or self.path.stem

    def lacks(self, candidates: Iterable[str]) -> str | None:
        """Why the slide cannot be used, if it has no file for one of these candidates."""
        for name in candidates:
            if name not in self.candidates:
                return (
                    f"{self.path} has no file for candidate '{name}'. Add it to the manifest, or "
                    "to its --candidate folder."
                )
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

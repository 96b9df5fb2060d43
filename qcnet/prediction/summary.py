"""One slide's outcome: all that the cohort's tables and report know of it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnet.active.accuracy import RESULT as RESULT
from qcnet.active.accuracy import Evidence

STATUSES = FAILED, PARTIAL, EMPTY, OK = "failed", "partial", "empty", "ok"

AREA, DENSITY, DISAGREEMENT = "nuclear area (µm²)", "nuclear density (per mm²)", "disagreement"

AREA_BINS_UM2 = np.geomspace(2, 2048, 81)

type Figures = dict[str, float]
"""Of one set of nuclei, by the names of the columns of `candidates.csv`. Any may be absent."""


class Example(NamedTuple):
    """A place that the report may show.

    Attributes:
        rank: The higher, the better it shows its kind.
        x, y: The nucleus's centre, or the patch's corner.
        side: Of a square around the nucleus, or 0 for a patch.
        candidates: Those to outline.
    """

    rank: float
    x: float
    y: float
    side: int
    candidates: list[int]
    note: str


@dataclass(frozen=True)
class Summary:
    """Counts are of patches, and all about nuclei is of the usable tissue.

    Attributes:
        status: One of `STATUSES`.
        lost_mm2: The tissue that is left out, by cause.
        chosen: For each class or verdict, how many patches have it as their choice.
        class_mm2: The area of each kind of tissue, if those are the classes.
        kept, types: The kept nuclei, by candidate and by type of cell, empty for none.
        figures, sizes: For each candidate and `RESULT`; the latter counts in `AREA_BINS_UM2`.
        unfamiliar: The share of usable tissue that is unlike the scorer's training data.
        traits: What may make a slide, or a group of them, stand out from the cohort.
        evidence: Its part in the audit of nuclei.
    """

    slide: str
    status: str
    message: str = ""
    patches: int = 0
    mpp: float | None = None
    resolution_doubt: str = ""
    tissue_mm2: float | None = None
    usable_mm2: float | None = None
    lost_mm2: dict[str, float] = field(default_factory=dict)
    chosen: dict[str, int] = field(default_factory=dict)
    class_mm2: dict[str, float] = field(default_factory=dict)
    labelled: int = 0
    uncertain: int = 0
    rejected: int = 0
    kept: dict[str, int] = field(default_factory=dict)
    types: dict[str, int] = field(default_factory=dict)
    figures: dict[str, Figures] = field(default_factory=dict)
    sizes: dict[str, list[int]] = field(default_factory=dict)
    unfamiliar: float | None = None
    traits: dict[str, float] = field(default_factory=dict)
    examples: dict[str, list[Example]] = field(default_factory=dict)
    evidence: Evidence | None = None

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Summary:
        """From `asdict` of one, by way of JSON."""
        examples = {kind: [Example(*e) for e in each] for kind, each in stored["examples"].items()}
        evidence = stored["evidence"] and Evidence.restored(stored["evidence"])
        return replace(cls(**stored), examples=examples, evidence=evidence)

    def figure(self, name: str, of: str = RESULT) -> float | None:
        return self.figures.get(of, {}).get(name)

    @property
    def pq(self) -> float | None:
        return self.figure("pq")

    @property
    def nuclei(self) -> int | None:
        return sum(self.kept.values()) if self.kept else None

    @property
    def lost_share(self) -> float:
        """Of the tissue that the segmenters were run on."""
        lost = sum(self.lost_mm2.values())
        return lost and lost / (lost + (self.usable_mm2 or 0))


def size_counts(areas_um2: ArrayLike) -> NDArray[np.int64]:
    """How many nuclei fall in each of `AREA_BINS_UM2`. The outer two take all beyond them."""
    return np.histogram(np.clip(areas_um2, *AREA_BINS_UM2[[0, -1]]), AREA_BINS_UM2)[0]


def quartiles(counts: ArrayLike) -> NDArray[np.float64]:
    """The three quartiles of nuclear area, from `size_counts` of some nuclei."""
    below = np.r_[0, np.cumsum(counts)]
    return np.exp(np.interp(below[-1] * np.array([0.25, 0.5, 0.75]), below, np.log(AREA_BINS_UM2)))

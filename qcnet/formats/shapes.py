"""What every reader of outlines is given, and what it yields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Any

import msgspec
import shapely

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Size
from qcnet.nuclei.nuclei import Outlines

MAX_OBJECTS = 50_000_000
MAX_VERTICES = 1_000_000
"""For one object."""
MAX_CROSSINGS = 5_000
"""How often one outline may cross itself. Repair takes time in proportion."""
MAX_OVERLAPS = 2_000_000
"""How many pairs of regions may have bounds that overlap."""
MAX_COORDINATE = 1e8
MAX_DEPTH = 64

type Ring = Sequence[float]
"""x, y, x, y and so on, closed or open."""
type Polygons = list[list[Ring]]
"""For each part, its shell and then its holes."""


class Role(IntEnum):
    NUCLEUS = auto()
    ANNOTATION = auto()
    """Drawn by hand or of no stated kind: a region if large, perhaps a nucleus if small."""
    NEGATIVE = auto()
    """Cut out of the annotations in its layer."""
    TILE = auto()
    EXTENT = auto()
    """An area that the segmenter was run over."""


class _Nothing(dict[str, Any]):
    """An empty default that is shared. msgspec would make a plain one anew for every object."""


_NOTHING = _Nothing()


class Shape(msgspec.Struct, gc=False):
    """One object of a file, in the file's coordinates.

    Attributes:
        outline: JSON's nested lists of points are quickest left as text: see `coordinates`.
        id: The file's own, or else the object's position in the file, from 0.
        type: The kind of cell, or empty.
        measurements: Values that are not numbers are ignored.
        traced: Whether vertices are the indices of border pixels, as OpenCV gives them. None
            leaves it to the look of the file's first outlines.
        names: The text that may be a region's label, by field, with the most specific first.
    """

    role: Role
    outline: msgspec.Raw | Polygons | shapely.Geometry | None
    id: object
    type: object = ""
    measurements: Mapping[str, Any] = _NOTHING
    traced: bool | None = False
    names: Mapping[str, str] = _NOTHING
    layer: int = 0


@dataclass(frozen=True)
class SlideFacts:
    """What readers need to know of the slide that a file describes."""

    name: str
    """Its file's, without the extension."""
    size: Size
    mpp: float
    origin: tuple[int, int] = (0, 0)
    """The corner of the scanned area."""
    qupath_origin: tuple[int, int] = (0, 0)
    power: float = 40
    whole_slide: bool = False
    """A scanner's file, rather than a picture cut from one."""


@dataclass
class Source:
    """A file being read. Its reader sets `scale` and `offset` before yielding any shape.

    Attributes:
        scale: Level-0 pixels for each unit of the file.
        offset: The file's origin in level-0 pixels.
        traced_pixel: The side of a traced contour's pixel in the file's units, if it is known.
        skipped: How many objects were left out, by what they were.
    """

    path: Path
    slide: SlideFacts
    scale: float = 1.0
    offset: tuple[int, int] = (0, 0)
    traced_pixel: float | None = None
    repaired: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def error(self, cause: str, remedy: str = "Export it again.") -> SlideError:
        return SlideError(f"{self.path} {cause}. {remedy}")

    def check_vertices(self, count: int) -> None:
        if count > MAX_VERTICES:
            raise self.error(
                f"has an object with over {MAX_VERTICES:,} vertices", "Simplify or split it."
            )

    def check_overlaps(self, regions: Outlines) -> None:
        """Refuse regions piled so deep that comparing them would take hours."""
        tree, stride = shapely.STRtree(regions), len(regions) // 256 + 1
        if sum(len(tree.query(each)) - 1 for each in regions[::stride]) * stride > 2 * MAX_OVERLAPS:
            raise self.error(
                f"has over {MAX_OVERLAPS:,} pairs of overlapping regions", "Merge or delete some."
            )

    @property
    def notes(self) -> str:
        """What was repaired or left out, or nothing if the file was taken as it is."""
        notes = [f"repaired invalid outlines ({self.repaired:,})"] if self.repaired else []
        notes += [f"skipped {what} ({count:,})" for what, count in self.skipped.items() if count]
        return "; ".join(notes)


def first_of(values: Mapping[str, Any], keys: Sequence[str], default: object = "") -> Any:
    """The value of the first of these keys that has one."""
    return next((found for key in keys if (found := values.get(key)) is not None), default)

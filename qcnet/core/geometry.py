"""Boxes and the patch grid. All coordinates are level-0 pixels, and boxes are half-open."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

REFERENCE_MPP = 0.25
"""The resolution, in µm/px, at which `patch_px` is counted."""

DEFAULT_PATCH_PX = 512
MAX_SIDE_PX = 1_000_000
"""Of a slide or a mask."""
BLOCK_PATCHES = 8
"""Patches are listed and read in blocks this many a side, to share their decoded tiles."""

Size = tuple[int, int]
"""Width and height in pixels."""


class Box(NamedTuple):
    """The pixels from (x, y) up to, but not including, (right, bottom)."""

    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def corners(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom, as Shapely orders bounds."""
        return self.x, self.y, self.right, self.bottom

    def grown(self, margin: int) -> Box:
        """This box with `margin` pixels added on every side."""
        return Box(
            self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin
        )

    def holds(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of (N, 2) x and y lie in it."""
        x, y = points.T
        inside: NDArray[np.bool_] = (x >= self.x) & (x < self.right)
        return inside & (y >= self.y) & (y < self.bottom)

    def intersection(self, other: Box) -> Box | None:
        """The pixels in both boxes, or None if they share none."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Box(x, y, right - x, bottom - y) if right > x and bottom > y else None

    def slices(self, within: Box) -> tuple[slice, slice]:
        """The rows and columns that this box takes up in an array that covers `within`."""
        return (
            slice(self.y - within.y, self.bottom - within.y),
            slice(self.x - within.x, self.right - within.x),
        )


@dataclass(frozen=True)
class Grid:
    """Patches laid over a slide from its top left corner.

    A patch is named by its top left pixel. Those in the last row and column are clipped.
    """

    width: int
    height: int
    patch_width: int
    patch_height: int

    @classmethod
    def at_scale(cls, size: Size, mpp: tuple[float, float], patch_px: int) -> Grid:
        """The grid whose patches cover as much tissue as `patch_px` pixels at 0.25 µm/px."""
        across, down = (max(1, round(patch_px * REFERENCE_MPP / axis)) for axis in mpp)
        return cls(*size, across, down)

    def __str__(self) -> str:
        return (
            f"{self.patch_width}×{self.patch_height} px patches over {self.width}×{self.height} px"
        )

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return -(-self.height // self.patch_height), -(-self.width // self.patch_width)

    def box(self, x: int, y: int) -> Box:
        """The patch that holds a pixel, clipped to the slide."""
        x, y = x - x % self.patch_width, y - y % self.patch_height
        return Box(
            x, y, min(self.patch_width, self.width - x), min(self.patch_height, self.height - y)
        )

    def touching(self, box: Box) -> Iterator[Box]:
        """The patches that a box touches, in reading order."""
        if inside := box.intersection(Box(0, 0, self.width, self.height)):
            first = self.box(inside.x, inside.y)
            ys = range(first.y, inside.bottom, self.patch_height)
            xs = range(first.x, inside.right, self.patch_width)
            yield from (self.box(x, y) for y, x in product(ys, xs))

    def cells(self, corners: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows and columns, in an array of `shape`, of the patches with (N, 2) corners."""
        return corners[:, 1] // self.patch_height, corners[:, 0] // self.patch_width

    def window(self, x: int, y: int) -> Box:
        """What a model sees of that patch: a full-size box, moved inward at the slide's edge.

        It overhangs only a slide that is smaller than one patch.
        """
        box = self.box(x, y)
        return Box(
            max(0, min(box.x, self.width - self.patch_width)),
            max(0, min(box.y, self.height - self.patch_height)),
            self.patch_width,
            self.patch_height,
        )

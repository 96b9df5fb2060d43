"""A candidate that is a file of outlines, read from its index."""

from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.geometry import Box, Size
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.nuclei import Nuclei, Outlines
from qcnet.nuclei.raster import draw_in_blocks, rasterise
from qcnet.slides.polygon_index import PolygonIndex

_OVERSAMPLING = 4


class PolygonCandidate:
    """The nuclei in an index.

    The index's details may hold `notes`, and `extent`: the area that was segmented, as
    hexadecimal WKB. Without an extent the whole slide counts as processed.
    """

    def __init__(self, index: PolygonIndex):
        self._index = index

    @property
    def notes(self) -> str:
        return self._index.details.get("notes", "")

    def mask(self, box: Box, size: Size | None = None) -> NDArray[np.bool_]:
        return draw_in_blocks(self._draw, box, size or box.size)

    def nuclei(self, box: Box) -> Nuclei:
        near = self._index.nuclei(self._index.near(box))
        bounds = shapely.bounds(near.outlines)
        kept = ((bounds[:, :2] >= box.corners[:2]) & (bounds[:, 2:] <= box.corners[2:])).all(axis=1)
        kept[~kept] = _share_area(near.outlines[~kept], box)
        return near[kept]

    def processed(self, box: Box) -> bool:
        if self._extent is None:
            return True
        near = self._extent.geometries[self._extent.query(shapely.box(*box.corners))]
        return bool(_share_area(near, box).any())

    def landmarks(self, count: int) -> NDArray[np.float64]:
        total = len(self._index)
        rows = np.random.default_rng(0).choice(total, min(count, total), replace=False)
        outlines = self._index.outlines(np.sort(rows))[rows.argsort().argsort()]
        return shapely.get_coordinates(shapely.point_on_surface(outlines))

    @cached_property
    def _extent(self) -> shapely.STRtree | None:
        stored = self._index.details.get("extent")
        return shapely.STRtree(shapely.get_parts(shapely.from_wkb(stored))) if stored else None

    def _draw(self, box: Box, size: Size) -> NDArray[np.bool_]:
        # Drawing at level 0 and then resizing gives the pixels that a mask image would.
        fine = min(box.width, _OVERSAMPLING * size[0]), min(box.height, _OVERSAMPLING * size[1])
        outlines = shapely.orient_polygons(self._index.outlines(self._index.near(box)))
        return resize_mask(rasterise(outlines, box, fine), size)


def _share_area(polygons: Outlines, box: Box) -> NDArray[np.bool_]:
    """Which polygons overlap the box by more than a shared edge."""
    inside = shapely.box(*np.add(box.corners, (1e-6, 1e-6, -1e-6, -1e-6)))
    return shapely.intersects(polygons, inside)

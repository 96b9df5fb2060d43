"""Polygons in a spatial index on disk, and the candidate that reads from one."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Size
from qcnet.formats.shapes import Geometries
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.raster import draw_in_blocks, rasterise

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA cache_size = -65536;
    CREATE VIRTUAL TABLE boxes USING rtree(id, x, right_, y, bottom);
    CREATE TABLE polygons (id INTEGER PRIMARY KEY, wkb BLOB NOT NULL);
    CREATE TABLE details (json TEXT NOT NULL);
"""
_NEAR = """
    SELECT wkb FROM boxes CROSS JOIN polygons USING (id)
    WHERE right_ > ? AND bottom > ? AND x < ? AND y < ?
"""
_OVERSAMPLING = 4


class PolygonIndex:
    """Polygons in an SQLite R*Tree, written once and then only read.

    Threads may share one, and it may be pickled or inherited by a fork.
    """

    def __init__(self, path: Path):
        self.path = path
        self._local = threading.local()

    @classmethod
    def build(
        cls,
        path: Path,
        batches: Iterable[Geometries],
        details: Callable[[], Mapping[str, Any]] = dict,
    ) -> PolygonIndex:
        """Write a new file from batches of valid polygons, holding one batch at a time.

        Args:
            details: Gives plain values to keep beside them. It is called after the last batch.
        """
        try:
            with closing(sqlite3.connect(path)) as database, database:
                database.executescript(_SCHEMA)
                count = 0
                for batch in batches:
                    ids = range(count, count := count + len(batch))
                    x, y, right, bottom = shapely.bounds(batch).T.tolist()
                    boxes = zip(ids, x, right, y, bottom, strict=True)
                    database.executemany("INSERT INTO boxes VALUES (?, ?, ?, ?, ?)", boxes)
                    rows = zip(ids, shapely.to_wkb(shapely.orient_polygons(batch)), strict=True)
                    database.executemany("INSERT INTO polygons VALUES (?, ?)", rows)
                database.execute("INSERT INTO details VALUES (?)", [json.dumps(details())])
        except sqlite3.OperationalError as error:
            raise SlideError(
                f"{path.parent} cannot be written to: {error}. Free some space there."
            ) from error
        return cls(path)

    def __len__(self) -> int:
        return self._select("SELECT coalesce(max(id) + 1, 0) FROM polygons")[0]

    def __reduce__(self) -> tuple[type[PolygonIndex], tuple[Path]]:
        return type(self), (self.path,)

    @cached_property
    def details(self) -> dict[str, Any]:
        return json.loads(self._select("SELECT json FROM details")[0])

    def near(self, box: Box) -> Geometries:
        """The polygons whose bounds overlap the box, with anticlockwise shells."""
        return _parse(self._select(_NEAR, [float(each) for each in box.corners]))

    def reaching(self, box: Box) -> Geometries:
        """The polygons that share some area with the box."""
        near = self.near(box)
        bounds = shapely.bounds(near)
        kept = ((bounds[:, :2] >= box.corners[:2]) & (bounds[:, 2:] <= box.corners[2:])).all(axis=1)
        kept[~kept] = _share_area(near[~kept], box)
        return near[kept]

    def sample(self, count: int) -> Geometries:
        """Up to `count` polygons, drawn at random but the same each time."""
        ids = np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False)
        query = "SELECT wkb FROM polygons WHERE id = ?"
        return _parse([self._select(query, [each])[0] for each in ids.tolist()])

    def _select(self, query: str, values: Sequence[float] = ()) -> list[Any]:
        try:
            if getattr(self._local, "pid", None) != os.getpid():
                # Declaring the file immutable skips locking, which network file systems get wrong.
                address = f"{self.path.resolve().as_uri()}?mode=ro&immutable=1"
                self._local.database = sqlite3.connect(address, uri=True)
                self._local.pid = os.getpid()
            return [value for (value,) in self._local.database.execute(query, values)]
        except sqlite3.DatabaseError as error:
            raise SlideError(
                f"{self.path} cannot be read: {error}. Delete it, and it will be made again."
            ) from error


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
        return Nuclei.of(self._index.reaching(box))

    def processed(self, box: Box) -> bool:
        if self._extent is None:
            return True
        near = self._extent.geometries[self._extent.query(shapely.box(*box.corners))]
        return bool(_share_area(near, box).any())

    def landmarks(self, count: int) -> NDArray[np.float64]:
        return shapely.get_coordinates(shapely.point_on_surface(self._index.sample(count)))

    @cached_property
    def _extent(self) -> shapely.STRtree | None:
        stored = self._index.details.get("extent")
        return shapely.STRtree(shapely.get_parts(shapely.from_wkb(stored))) if stored else None

    def _draw(self, box: Box, size: Size) -> NDArray[np.bool_]:
        # Drawing at level 0 and then resizing gives the pixels that a mask image would.
        fine = min(box.width, _OVERSAMPLING * size[0]), min(box.height, _OVERSAMPLING * size[1])
        return resize_mask(rasterise(self._index.near(box), box, fine), size)


def _parse(blobs: list[bytes]) -> Geometries:
    return shapely.from_wkb(np.array(blobs, object))


def _share_area(polygons: Geometries, box: Box) -> NDArray[np.bool_]:
    """Which polygons overlap the box by more than a shared edge."""
    inside = shapely.box(*np.add(box.corners, (1e-6, 1e-6, -1e-6, -1e-6)))
    return shapely.intersects(polygons, inside)

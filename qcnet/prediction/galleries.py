"""The report's pictures: a few places of each kind, from all over the cohort."""

import heapq
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Box, Grid
from qcnet.core.parallel import parallel_map
from qcnet.imaging.overlay import colour, jpeg
from qcnet.nuclei.candidate import readable_nuclei
from qcnet.nuclei.footprints import owned_rings
from qcnet.nuclei.nuclei import Outlines
from qcnet.prediction.cohort import Cohort
from qcnet.prediction.estimates import EXAMPLES
from qcnet.prediction.summary import Example
from qcnet.slides.salvage import read_around_damage
from qcnet.study.slide import Sources

_SIDE_PX = 288
_SUBPIXEL_BITS = 4
_MARK = (255, 255, 0)
_CONTENDERS = 500
_REPEAT_COST = 0.06  # in rank, so that no slide, candidate or cause fills a gallery


class Picture(NamedTuple):
    """An example, drawn.

    Attributes:
        across, down: Where it lies, as shares of its slide's width and height.
    """

    slide: str
    example: Example
    jpeg: bytes
    side_um: float
    across: float
    down: float


def galleries(cohort: Cohort) -> dict[str, list[Picture]]:
    """The pictures of each kind of `Example`."""
    kinds = {kind: None for slide in cohort.slides for kind in slide.examples}
    places = [(kind, *place) for kind in kinds for place in _varied(cohort, kind)]
    places.sort(key=lambda place: place[1])  # since only a few slides stay open
    draw, workers = partial(_draw, cohort), cohort.plan.settings.workers
    found: dict[str, list[Picture]] = {}
    drawn = parallel_map(draw, places, "Drawing the report", workers, threads=True)
    for (kind, _, _), picture in zip(places, drawn, strict=True):
        if picture:
            found.setdefault(kind, []).append(picture)
    return {kind: sorted(each, key=lambda p: -p.example.rank) for kind, each in found.items()}


def _varied(cohort: Cohort, kind: str) -> Iterator[tuple[str, Example]]:
    def source(example: Example) -> object:
        return example.candidates[0] if example.candidates else example.note

    def apart(one: Example, other: Example) -> bool:
        return max(abs(one.x - other.x), abs(one.y - other.y)) > one.side / 2

    offers = ((s.slide, example) for s in cohort.slides for example in s.examples.get(kind, ()))
    left, seen = heapq.nlargest(_CONTENDERS, offers, lambda o: o[1].rank), Counter[object]()
    for _ in range(EXAMPLES):
        if not left:
            return
        repeats = [seen[slide,] + seen[source(example)] for slide, example in left]
        ranks = [example.rank for _, example in left] - _REPEAT_COST * np.array(repeats)
        yield (best := left[ranks.argmax()])
        seen.update([best[:1], source(best[1])])
        left = [offer for offer in left if offer[0] != best[0] or apart(offer[1], best[1])]


def _draw(cohort: Cohort, place: tuple[str, str, Example]) -> Picture | None:
    (kind, name, example), plan = place, cohort.plan
    x, y, side = int(example.x), int(example.y), example.side
    try:
        opened = Sources.of(cohort.entries[name], plan.out / "cache").open()
        slide = opened.slide
        grid = Grid.at_scale(slide.size, slide.mpp, plan.patch_px)
        box = grid.window(x, y)
        if side:
            left, top = np.minimum((x - side // 2, y - side // 2), np.subtract(slide.size, side))
            box = Box(max(0, int(left)), max(0, int(top)), side, side)
        rgb, _ = read_around_damage(slide, box, (_SIDE_PX, _SIDE_PX))
        rgb = rgb.copy()
        for index in example.candidates if plan.task.candidates else ():
            outlines = readable_nuclei(opened.candidates[index], box)[0].outlines
            _outline(rgb, box, outlines, colour(index), 2)
            if side:
                point = shapely.Point(example.x, example.y)
                marked = outlines[shapely.intersects(outlines, point)]
                if kind == "split":  # with the neighbour that it shares most of its border with
                    near = shapely.intersection(outlines, shapely.union_all(marked).buffer(2))
                    rows = np.argsort(-shapely.area(near))[:2]
                    marked = outlines[rows[shapely.area(near[rows]) > 0]]
                elif kind == "missed":
                    marked = np.array([point.buffer(side / 6)])
                _outline(rgb, box, marked, (0, 0, 0), 4)
                _outline(rgb, box, marked, _MARK, 2)
    except SlideError:
        return None  # its file has gone since it was judged, which the next run will report
    across, down = np.divide(
        (x, y) if side else shapely.box(*box.corners).centroid.coords[0], slide.size
    )
    return Picture(name, example, jpeg(rgb, 80), box.width * slide.mpp[0], across, down)


def _outline(
    rgb: NDArray[np.uint8], box: Box, outlines: Outlines, ink: tuple[int, int, int], width: int
) -> None:
    scale = _SIDE_PX / np.array(box.size) * (1 << _SUBPIXEL_BITS)
    rings = [
        ((shapely.get_coordinates(ring) - box[:2]) * scale).astype(np.int32)
        for ring in owned_rings(outlines)[0]
    ]
    cv2.polylines(rgb, rings, True, ink, width, cv2.LINE_AA, _SUBPIXEL_BITS)

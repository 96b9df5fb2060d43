"""From one slide's decisions to its files and its summary. Workers run this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.files import atomic
from qcnet.core.geometry import Box
from qcnet.core.records import Status
from qcnet.formats.qupath_parts import join_features
from qcnet.imaging.heatmap import heatmap
from qcnet.prediction.decisions import NOTHING, Decisions
from qcnet.prediction.exports import write_class_map, write_heatmaps, write_patch_features
from qcnet.prediction.results import SlideResults, Summary
from qcnet.slides.salvage import read_around_damage
from qcnet.study.slide import TiledSlide

EXAMPLES = 8
"""The report shows this many of the worst patches, and as many of the least certain."""

_THUMBNAIL_PX = 240, 160
_ENOUGH_TISSUE = 0.25  # for a patch to be worth showing before others


@dataclass(frozen=True)
class Finishing:
    """The last step for one slide.

    Attributes:
        key: Covers all that the outputs are made from.
        parts: The files that hold the merged nuclei, if those are wanted, and how many each holds.
        background: The classes of tile that are not tissue.
    """

    slide: TiledSlide
    decisions: Decisions
    results: SlideResults
    key: str
    uncertain_above: float
    parts: dict[Path, int]
    background: tuple[str, ...] = ()

    def run(self) -> Summary:
        """Write the slide's outputs, and then the record that vouches for them."""
        folder, bounds = self.results.folder, self.slide.sources.open().slide.bounds
        self.decisions.save(self.results.decisions)
        self._write_thumbnail()
        write_patch_features(folder / "patches.geojson", self.decisions, bounds)
        write_heatmaps(folder / "heatmap", self.decisions, self.slide.mpp, self.uncertain_above)
        if self.decisions.tiles:
            write_class_map(folder / "classes.png", self.decisions)
        if self.parts:
            join_features(list(self.parts), folder / "nuclei.geojson")
        summary = self._summary()
        self.results.finish(self.key, summary)
        return summary

    def _write_thumbnail(self) -> None:
        """The slide, and beside it the slide under its heatmap."""
        reader, decisions = self.slide.sources.open().slide, self.decisions
        scale = min(np.divide(_THUMBNAIL_PX, reader.size))
        size = max(1, round(reader.width * scale)), max(1, round(reader.height * scale))
        rgb, _ = read_around_damage(reader, reader.box, size)
        colours = decisions.colours(self.uncertain_above)
        painted = heatmap(decisions.grid, decisions.corners, colours, size)
        covered = np.where(painted[..., 3:], painted[..., :3], rgb)
        picture = np.hstack([rgb, np.full((size[1], 8, 3), 255, np.uint8), covered])
        with atomic(self.results.thumbnail) as draft:
            Image.fromarray(picture).save(draft, quality=70, method=2)

    def _summary(self) -> Summary:
        slide, decisions = self.slide, self.decisions
        status, message = outcome(decisions.status)
        counts = np.bincount(decisions.choice + 1, minlength=len(decisions.answers) + 1)[1:]
        quality, classed = decisions.quality, decisions.classed
        choosing = len(decisions.classes) > 1
        areas = self._areas() if decisions.tiles else {}
        tissue = sum(area for name, area in areas.items() if name not in self.background)
        return Summary(
            slide.id,
            status,
            message,
            patches=len(slide),
            mpp=float(np.mean(slide.mpp)),
            tissue_mm2=tissue if decisions.tiles else tissue_mm2(slide),
            areas=areas,
            chosen=dict(zip(decisions.answers, counts.tolist(), strict=True)),
            labelled=int((decisions.label != NOTHING).sum()),
            uncertain=int(decisions.uncertain(self.uncertain_above).sum()),
            rejected=int(decisions.rejected.sum()),
            quality=float(np.nanmean(quality)) if quality is not None and classed.any() else None,
            nuclei=sum(self.parts.values()) if self.parts else None,
            worst=[] if quality is None else self._examples(-quality),
            least_certain=self._examples(decisions.uncertainty) if choosing else [],
        )

    def _areas(self) -> dict[str, float]:
        """The mm² of each class."""
        decisions, classed = self.decisions, self.decisions.classed
        patches = _patch_mm2(self.slide, self.slide.sources.open().slide.bounds)[classed]
        sums = np.bincount(decisions.choice[classed], patches, len(decisions.classes))
        return dict(zip(decisions.classes, sums.tolist(), strict=True))

    def _examples(self, scores: NDArray[np.float32]) -> list[dict[str, Any]]:
        """The highest scoring patches that nobody has answered."""
        decisions, quality = self.decisions, self.decisions.quality
        rows, probabilities = np.flatnonzero(decisions.unanswered), decisions.probabilities
        ranks = scores[rows] - (self.slide.tissue[rows] < _ENOUGH_TISSUE)
        return [
            {
                "rank": ranks[best].item(),
                "x": decisions.corners[row := rows[best], 0].item(),
                "y": decisions.corners[row, 1].item(),
                "choice": decisions.choice[row].item(),
                "likeliest": np.argsort(-probabilities[row], kind="stable")[:2].tolist(),
                "uncertainty": decisions.uncertainty[row].item(),
                "quality": None if quality is None else quality[row].item(),
            }
            for best in np.argsort(-ranks, kind="stable")[:EXAMPLES]
        ]


def outcome(statuses: NDArray[np.uint8]) -> tuple[str, str]:
    """A slide's status and message, from those of its patches."""
    if not len(statuses):
        return "empty", "No tissue was found."
    causes = {
        Status.UNREADABLE: "are unreadable, as the slide or a mask is damaged there",
        Status.UNPROCESSED: "lie outside the area that a candidate's segmenter processed",
    }
    message = " ".join(
        f"{count} of {len(statuses)} patches {cause}."
        for status, cause in causes.items()
        if (count := np.count_nonzero(statuses == status))
    )
    return "partial" if message else "ok", message


def tissue_mm2(slide: TiledSlide) -> float:
    """The area of tissue in a slide's patches."""
    return float(_patch_mm2(slide, Box(0, 0, slide.grid.width, slide.grid.height)) @ slide.tissue)


def _patch_mm2(slide: TiledSlide, within: Box) -> NDArray[np.float64]:
    """The area of each patch that lies in a box."""
    grid = slide.grid
    ends = np.add(slide.corners, (grid.patch_width, grid.patch_height))
    ends = np.minimum(ends, (min(within.right, grid.width), min(within.bottom, grid.height)))
    sides = ends - np.maximum(slide.corners, (within.x, within.y))
    return sides.prod(axis=1) * slide.mpp[0] * slide.mpp[1] / 1e6

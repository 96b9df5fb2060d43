"""From one slide's decisions to its files and its summary. Workers run this."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.files import atomic
from qcnet.core.geometry import Box
from qcnet.core.records import NONE, Status
from qcnet.formats.pyramid import write_pyramid
from qcnet.formats.qupath_writer import write_features
from qcnet.imaging.heatmap import cell_side, heatmap, patch_colours
from qcnet.imaging.overlay import colour
from qcnet.nuclei.polygonise import polygonise
from qcnet.prediction.decisions import LABEL, NOTHING, NOVELTY, STAIN, Decisions
from qcnet.prediction.estimates import Estimated
from qcnet.prediction.nuclei_export import BlockTotals, added
from qcnet.prediction.results import SlideResults
from qcnet.prediction.settings import Policy
from qcnet.prediction.summary import AREA, DENSITY, EMPTY, OK, PARTIAL, RESULT, Summary, quartiles
from qcnet.slides.class_mask import UNANNOTATED
from qcnet.slides.qupath_frame import qupath_frame
from qcnet.slides.salvage import read_around_damage
from qcnet.slides.scale import resolution_doubt
from qcnet.study.slide import TiledSlide

_THUMBNAIL_PX = 200, 140
_ENOUGH_NUCLEI = 20  # for their median area to describe the slide


@dataclass(frozen=True)
class SlideExport:
    """One slide's files, other than its nuclei, and its summary.

    Attributes:
        key: Covers all that the outputs are made from.
    """

    slide: TiledSlide
    decisions: Decisions
    estimated: Estimated
    policy: Policy
    results: SlideResults
    key: str

    def draw(self) -> None:
        """Write the slide's maps."""
        folder, decisions = self.results.folder, self.decisions
        reader = self.slide.sources.open().slide
        colours = decisions.colours(self.policy.uncertain_above)
        decisions.save(self.results.decisions)
        self._write_thumbnails(colours)
        self._write_heatmaps(colours)
        _write_patches(folder / "patches.geojson", decisions, qupath_frame(reader))
        if decisions.task.candidates:
            _write_usable(folder / "usable.geojson", decisions, qupath_frame(reader))
        else:
            _write_class_map(folder / "classes.png", decisions)

    def doubt(self) -> str:
        """Of its resolution. That is judged from nuclei, so only where those are the subject."""
        if not self.decisions.task.candidates:
            return ""
        reader = self.slide.sources.open().slide
        return resolution_doubt(reader, self.slide.corners[self.decisions.unusable == ""]) or ""

    def finish(self, blocks: Sequence[BlockTotals], doubt: str) -> Summary:
        """Write the record that vouches for all the outputs, given what came of any blocks."""
        self.results.finish(self.key, summary := self._summary(added(blocks), doubt))
        return summary

    def _write_thumbnails(self, colours: NDArray[np.uint8]) -> None:
        reader = self.slide.sources.open().slide
        scale = min(np.divide(_THUMBNAIL_PX, reader.size))
        size = max(1, round(reader.width * scale)), max(1, round(reader.height * scale))
        rgb, _ = read_around_damage(reader, reader.box, size)
        painted = heatmap(self.slide.grid, self.slide.corners, colours, size)
        covered = np.where(painted[..., 3:], painted[..., :3], rgb)
        for path, picture in zip(self.results.thumbnails, (rgb, covered), strict=True):
            with atomic(path) as draft:
                Image.fromarray(picture).save(draft, quality=60, method=2)

    def _write_heatmaps(self, colours: NDArray[np.uint8]) -> None:
        """One as PNG, and one as a pyramid that records its resolution."""
        grid, mpp, folder = self.slide.grid, self.slide.mpp, self.results.folder
        pixels, side = heatmap(grid, self.slide.corners, colours), cell_side(grid)
        with atomic(folder / "heatmap.png") as draft:
            Image.fromarray(pixels).save(draft, compress_level=3)
        scale = mpp[0] * grid.patch_width / side, mpp[1] * grid.patch_height / side
        write_pyramid(folder / "heatmap.tif", pixels, scale)

    def _summary(self, totals: BlockTotals, doubt: str) -> Summary:
        slide, decisions, estimated = self.slide, self.decisions, self.estimated
        task, usable, scores = decisions.task, decisions.usable, decisions.scores
        bounds = None if task.candidates else slide.sources.open().slide.bounds
        mm2 = slide.tissue * patch_mm2(slide, bounds)
        tissue, usable_mm2, class_mm2 = (
            float(mm2.sum()),
            float(mm2[usable].sum()),
            dict[str, float](),
        )
        if not task.candidates:
            sums = np.bincount(decisions.choice[usable], mm2[usable], len(task.classes))
            class_mm2 = dict(zip(task.classes, sums.tolist(), strict=True))
            background = self.policy.background or ()
            tissue = usable_mm2 = sum((v for n, v in class_mm2.items() if n not in background), 0.0)

        def mean(column: NDArray[np.floating | np.bool_]) -> float:
            return float(np.average(column[usable], weights=mm2[usable]))

        stains = [name for name in scores if name.startswith(STAIN) and usable.any()]
        traits = {f"{name.removeprefix(STAIN)} density": mean(scores[name]) for name in stains}
        kept, sizes = estimated.kept or dict(totals.kept), dict(estimated.sizes)
        if kept and usable.any():
            traits[DENSITY] = sum(kept.values()) / usable_mm2
            sizes.setdefault(RESULT, totals.sizes.tolist())
            if sum(kept.values()) >= _ENOUGH_NUCLEI:
                traits[AREA] = float(quartiles(sizes[RESULT])[1])
        figures = {name: dict(each) for name, each in estimated.figures.items()}
        for name, tally in totals.truth.items() if usable.any() else ():
            true = {"true_pq": tally.pq, "true_dice": tally.dice, "true_aji": tally.aji}
            figures.setdefault(name, {}).update(true)
        counts = np.bincount(decisions.choice + 1, minlength=len(task.answers) + 1)[1:]
        return Summary(
            slide.id,
            *outcome(decisions.status),
            patches=len(slide),
            mpp=float(np.mean(slide.mpp)),
            resolution_doubt=doubt,
            tissue_mm2=tissue,
            usable_mm2=usable_mm2,
            lost_mm2=_lost_mm2(decisions, mm2) if task.candidates else {},
            chosen=dict(zip(task.answers, counts.tolist(), strict=True)),
            class_mm2=class_mm2,
            labelled=int((decisions.label != NOTHING).sum()),
            uncertain=int(decisions.uncertain(self.policy.uncertain_above).sum()),
            rejected=int(decisions.rejected.sum()),
            kept=kept,
            types=dict(totals.types),
            figures=figures,
            sizes=sizes,
            unfamiliar=mean(scores[NOVELTY] > 0.5) if NOVELTY in scores and usable.any() else None,
            traits=traits | estimated.traits,
            examples=estimated.examples,
            evidence=estimated.evidence,
        )


def outcome(statuses: NDArray[np.uint8]) -> tuple[str, str]:
    """A slide's status and message, from those of its patches."""
    if not len(statuses):
        return EMPTY, "No tissue was found."
    causes = {
        Status.UNREADABLE: "are unreadable, as the slide or a mask is damaged there",
        Status.UNPROCESSED: "lie outside the area that a candidate's segmenter processed",
    }
    message = " ".join(
        f"{count} of {len(statuses)} patches {cause}."
        for status, cause in causes.items()
        if (count := np.count_nonzero(statuses == status))
    )
    return PARTIAL if message else OK, message


def tissue_mm2(slide: TiledSlide) -> float:
    """The area of tissue in a slide's patches."""
    return float(patch_mm2(slide) @ slide.tissue)


def patch_mm2(slide: TiledSlide, within: Box | None = None) -> NDArray[np.float64]:
    """The area of each patch, or of what of it lies in a box."""
    grid = slide.grid
    within = within or Box(0, 0, grid.width, grid.height)
    ends = np.add(slide.corners, (grid.patch_width, grid.patch_height))
    ends = np.minimum(ends, (min(within.right, grid.width), min(within.bottom, grid.height)))
    sides = ends - np.maximum(slide.corners, (within.x, within.y))
    return sides.prod(axis=1) * slide.mpp[0] * slide.mpp[1] / 1e6


def _lost_mm2(decisions: Decisions, mm2: NDArray[np.floating]) -> dict[str, float]:
    causes = {cause: decisions.unusable == cause for cause in set(decisions.unusable) - {""}}
    causes["no acceptable candidate"] = decisions.chose(NONE)
    causes["unreadable"] = decisions.status == Status.UNREADABLE
    return {
        str(name): float(mm2[rows].sum()) for name, rows in sorted(causes.items()) if rows.any()
    }


def _write_patches(path: Path, decisions: Decisions, frame: Box) -> None:
    """Each patch as a QuPath tile, classed by its choice or else by its status."""
    task, names = decisions.task, ["uncertainty", *decisions.scores]
    numbers = np.column_stack([decisions.uncertainty, *decisions.scores.values()])
    numbers = numbers.astype(float).round(4)
    # QuPath keeps one colour for each class, so uncertainty shows only as a measurement.
    colours = patch_colours(decisions.choice, len(task.classes), uncertain=False)
    with write_features(path, frame) as writer:
        for index in np.lexsort(decisions.corners.T).tolist():
            choice = decisions.choice[index]
            status = Status(decisions.status[index]).name.lower()
            measurements = dict(zip(names, numbers[index].tolist(), strict=True))
            measurements["labelled"] = decisions.source[index] == LABEL
            box = decisions.grid.box(*decisions.corners[index].tolist())
            name = task.answers[choice] if choice >= 0 else status
            writer.tile(box, name, colours[index].tolist(), measurements)


def _write_usable(path: Path, decisions: Decisions, frame: Box) -> None:
    """The usable patches as annotations, one for each connected piece."""
    grid, usable = decisions.grid, decisions.usable
    cells = np.zeros(grid.shape, np.uint8)
    cells[grid.cells(decisions.corners[usable])] = 1
    patch, size = (grid.patch_width, grid.patch_height), (grid.width, grid.height)
    region = shapely.transform(polygonise(cells), lambda xy: np.minimum(xy * patch, size))
    with write_features(path, frame) as writer:
        for piece in shapely.get_parts(region):
            writer.region(piece, "usable", colour(0))


def _write_class_map(path: Path, decisions: Decisions) -> None:
    """A class mask with one pixel for each tile."""
    grid, usable = decisions.grid, decisions.usable
    cells = np.full(grid.shape, UNANNOTATED, np.uint8)
    cells[grid.cells(decisions.corners[usable])] = decisions.choice[usable]
    with atomic(path) as draft:
        Image.fromarray(cells).save(draft)

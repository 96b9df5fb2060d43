"""The tiles that `pretrain` learns from: sampled from slides with a truth, drawn or pasted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.errors import NoSlidesError, SlideError, require
from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.parallel import parallel_map
from qcnet.nuclei.footprints import Footprints
from qcnet.scorer.pretrain_data import TILE_PX, Groups, Tile, crowded, generated_tile
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.study.manifest import listed_slides
from qcnet.study.splits import manifest_split, patients
from qcnet.study.study import Study

_FOLDS = 5
_CROWDED_TILES = 200


@dataclass(frozen=True)
class References:
    """The tiles of each input to train on, and those of its held-out patients."""

    study: Study
    train: list[list[Tile]]
    test: list[list[Tile]]
    test_patients: list[str]


def sample_references(inputs: list[Path], out: Path, settings: PretrainSettings) -> References:
    """At most `max_tiles` tiles in all."""
    entries = listed_slides(inputs, settings.mpp)
    usable = [replace(each, candidates={"truth": each.truth}) for each in entries if each.truth]
    require(usable, "No slide has reference nuclei. Give a manifest with a truth column.")
    # In a folder of its own, since `out` may hold a study on another grid.
    study = Study(usable, out / "pretraining", replace(settings, patch_px=TILE_PX))
    for entry in entries:
        if not entry.truth:
            study.fail(entry.id, f"{entry.path} has no truth. Add it to the manifest.")
    if not study.slides:
        raise NoSlidesError
    later = (listed_slides([path]) for path in inputs[1:])
    input_of = {entry.id: number for number, own in enumerate(later, 1) for entry in own}
    source = np.array([input_of.get(slide.id, 0) for slide in study.slides])[study.slide_of]
    held_out = manifest_split(study)
    if settings.held_out and not held_out.any():
        held_out = _a_fifth_of_each(source, patients(study), settings.seed)

    rows = _spread_over_slides(study, settings.seed)
    share = min(int(held_out.sum()), settings.max_tiles // _FOLDS)
    train = _read_tiles(study, rows[~held_out[rows]][: settings.max_tiles - share])
    require(
        any(tile.nuclei for tile in train.values()),
        "No reference nucleus lies on the tissue left to train on. Check truth and split.",
    )
    test = _read_tiles(study, rows[held_out[rows]][:share])
    tested = (study.slides[study.slide_of[row]].entry for row in test)
    names = sorted({entry.patient or entry.id for entry in tested})
    return References(study, _by_input(train, source), _by_input(test, source), names)


def training_groups(real: Sequence[Sequence[Tile]], settings: PretrainSettings) -> Groups:
    """Real, crowded and drawn tiles, with their shares of the crops.

    An input's share grows as the root of its area, so that a large one does not drown the rest.
    """
    weights = np.sqrt([sum(tile.labels.size for tile in tiles) for tiles in real])
    rng, groups = np.random.default_rng(settings.seed), []
    for tiles, weight in zip(real, weights / weights.sum(), strict=True):
        share = float(weight) * (1 - settings.generated_share)
        groups.append((tiles, share * (1 - settings.crowded_share)))
        if settings.crowded_share:
            chosen = rng.integers(len(tiles), size=min(_CROWDED_TILES, 4 * len(tiles))).tolist()
            tasks = list(zip((tiles[n] for n in chosen), rng.spawn(len(chosen)), strict=True))
            pasted = parallel_map(_crowded, tasks, "Crowding", settings.workers, threads=True)
            groups.append((list(pasted), share * settings.crowded_share))
    if settings.generated_share:
        seeds = [(settings.seed, number) for number in range(settings.generated_tiles)]
        drawn = parallel_map(generated_tile, seeds, "Drawing", settings.workers, threads=True)
        groups.append((list(drawn), settings.generated_share))
    return groups


def _crowded(task: tuple[Tile, np.random.Generator]) -> Tile:
    return crowded(*task)


def _by_input(tiles: dict[int, Tile], source: NDArray[np.intp]) -> list[list[Tile]]:
    inputs = np.unique(source[list(tiles)])
    return [[tile for row, tile in tiles.items() if source[row] == each] for each in inputs]


def _a_fifth_of_each(
    source: NDArray[np.intp], patient: NDArray[np.intp], seed: int
) -> NDArray[np.bool_]:
    """The rows of a fifth of each input's patients, and of at least one where there are two."""
    chosen: list[int] = []
    for number in np.unique(source):
        own = np.random.default_rng(seed).permutation(np.unique(patient[source == number]))
        chosen.extend(own[: max(len(own) // _FOLDS, len(own) > 1)])
    return np.isin(patient, chosen)


def _spread_over_slides(study: Study, seed: int) -> NDArray[np.intp]:
    """Every row, in a random order in which slides take turns, so that none crowds out the rest."""
    rng = np.random.default_rng(seed)
    turns = np.concatenate([rng.permutation(len(slide)) for slide in study.slides])
    return np.argsort(turns + rng.random(len(turns)))


def _read_tiles(study: Study, rows: NDArray[np.intp]) -> dict[int, Tile]:
    ordered, tiles = np.sort(rows).tolist(), {}
    read = parallel_map(
        partial(_tile, study), ordered, "Reading tiles", study.settings.workers, True
    )
    for row, tile in zip(ordered, read, strict=True):
        if isinstance(tile, SlideError):
            study.fail(study.patch(row).slide, str(tile))
        elif tile:
            tiles[row] = tile
    return tiles


def _tile(study: Study, row: int) -> Tile | SlideError | None:
    """None where the truth does not reach."""
    patch, tiled = study.patch(row), study.slides[study.slide_of[row]]
    try:
        opened = tiled.sources.open()
        slide, (truth,) = opened.slide, opened.candidates
        window = tiled.grid.window(patch.x, patch.y)
        box = window.intersection(slide.box) or window
        if not truth.processed(box):
            return None
        # Even sides, which the network's resolution halves exactly.
        halves = np.rint(np.multiply(box.size, slide.mpp) / (2 * REFERENCE_MPP)).clip(1)
        size = 2 * int(halves[0]), 2 * int(halves[1])
        labels = _labels(Footprints.of(truth.nuclei(box).outlines, box, size))
        return Tile.of(slide.read(box, size), labels)
    except SlideError as error:
        return error


def _labels(drawn: Footprints) -> NDArray[np.int32]:
    labels = np.zeros(drawn.size[::-1], np.int32)
    before = np.cumsum(drawn.lengths) - drawn.lengths
    pixels = np.repeat(drawn.starts - before, drawn.lengths) + np.arange(drawn.lengths.sum())
    labels.put(pixels, np.repeat(drawn.owners + 1, drawn.lengths))
    return labels

"""`qcnet pretrain`: a scorer from slides with reference nuclei."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from qcnet.core.errors import NoSlidesError, SlideError, require
from qcnet.core.files import digest, fingerprint
from qcnet.core.geometry import DEFAULT_PATCH_PX, REFERENCE_MPP
from qcnet.core.locks import exclusive
from qcnet.core.parallel import parallel_map
from qcnet.core.progress import say, track
from qcnet.formats.table import write_table
from qcnet.learn.board import Board
from qcnet.learn.epochs import FreshBatches
from qcnet.learn.network_file import Checkpoint
from qcnet.learn.trainer import ShowCrops, fit
from qcnet.scorer.area_network import working_side
from qcnet.scorer.module import Scorer
from qcnet.scorer.pretrain_data import TILE_PX, FaultyCrops, Tile, generated_tile
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.study.manifest import read_inputs
from qcnet.study.splits import manifest_split, patient_split, patients
from qcnet.study.study import Study

_FOLDS = 5
_MEASURING_BATCHES = 64


def pretrain(inputs: list[Path], out: Path, settings: PretrainSettings) -> int:
    """Write `scorer.ckpt`, `history.csv` and TensorBoard logs. A stopped run resumes by epoch.

    Returns:
        The exit status: 1 if a slide failed and was left out, else 0.
    """
    with exclusive(out, "pretraining"):
        return _pretrain(inputs, out, settings)


def _pretrain(inputs: list[Path], out: Path, settings: PretrainSettings) -> int:
    patch_side = working_side(settings.patch_px or DEFAULT_PATCH_PX)
    scorer = _initial_scorer(settings)
    study = _references(inputs, out, settings)
    train, test = _sample_tiles(study, settings)
    count = settings.generated_tiles if settings.generated_share else 0
    seeds = [(settings.seed, number) for number in range(count)]
    drawn = list(parallel_map(generated_tile, seeds, "Drawing", settings.workers, threads=True))
    crops = partial(FaultyCrops, seed=settings.seed)
    training = partial(crops, train, drawn, settings.generated_share)
    loader = partial(DataLoader[tuple[Tensor, Tensor]], batch_size=None)
    measured = list(
        FreshBatches(min(_MEASURING_BATCHES, settings.steps_per_epoch), settings.batch_size)
    )

    start = settings.checkpoint and fingerprint(settings.checkpoint)
    key = digest(study.key, start, replace(settings, workers=None))
    resume_file = study.folder / f"unfinished-{key}.ckpt"
    fresh = FreshBatches(settings.steps_per_epoch, settings.batch_size)
    history = fit(
        scorer,
        settings.trainer,
        resume_file,
        board := Board(out / "logs" / "pretrain"),
        [ShowCrops(board, 0)],
        train_dataloaders=loader(
            training(settings.crop_px), sampler=fresh, num_workers=settings.workers or 0
        ),
        val_dataloaders=loader(crops(test, [], 0, patch_side), sampler=measured) if test else None,
    )
    batches = track(loader(training(patch_side), sampler=measured), "Scaling the embedding")
    scorer.standardise(views for views, _ in batches)
    scorer.save(out / "scorer.ckpt")
    columns = list({name: None for epoch in history for name in epoch})
    write_table(out / "history.csv", columns, (map(epoch.get, columns) for epoch in history))
    resume_file.unlink(missing_ok=True)
    if scored := [epoch for epoch in history if "test_dice_error" in epoch]:
        say(
            f"On held-out patients after epoch {scored[-1]['epoch']}, estimated Dice was off by "
            f"{scored[-1]['test_dice_error']:.3f} on average."
        )
    say(f"Saved {out / 'scorer.ckpt'}. Pass it to predict as --checkpoint.")
    return int(bool(study.failures))


def _initial_scorer(settings: PretrainSettings) -> Scorer:
    torch.manual_seed(settings.seed)
    rates = {"learning_rate": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.checkpoint:
        return Scorer.of(Checkpoint.read(settings.checkpoint), strict=True, **rates)
    return Scorer(settings.width, **rates)


def _references(inputs: list[Path], out: Path, settings: PretrainSettings) -> Study:
    """A study whose patches are tiles, and whose one candidate is the truth."""
    entries = read_inputs(inputs, settings.mpp)
    usable = [replace(each, candidates={"truth": each.truth}) for each in entries if each.truth]
    require(usable, "No slide has reference nuclei. Give a manifest with a truth column.")
    # In a folder of its own, since `out` may hold a study on another grid.
    study = Study(usable, out / "pretraining", replace(settings, patch_px=TILE_PX))
    for entry in entries:
        if not entry.truth:
            study.fail(entry.id, f"{entry.path} has no truth. Add it to the manifest.")
    if not study.slides:
        raise NoSlidesError
    return study


def _sample_tiles(study: Study, settings: PretrainSettings) -> tuple[list[Tile], list[Tile]]:
    """Tiles to train on and tiles to score on, `max_tiles` at most in all."""
    held_out = manifest_split(study)
    if settings.held_out and len(np.unique(patients(study))) > 1:
        held_out = patient_split(study, np.ones(len(study), bool), settings.seed, _FOLDS)
    rows = _spread_over_slides(study, settings.seed)
    share = min(int(held_out.sum()), settings.max_tiles // _FOLDS)
    train = _read_tiles(study, rows[~held_out[rows]][: settings.max_tiles - share])
    require(
        any(tile.truth.any() for tile in train),
        "No reference nucleus lies on the tissue left to train on. Check truth and split.",
    )
    return train, _read_tiles(study, rows[held_out[rows]][:share])


def _spread_over_slides(study: Study, seed: int) -> NDArray[np.intp]:
    """Every row, in a random order in which slides take turns, so that none crowds out the rest."""
    rng = np.random.default_rng(seed)
    turns = np.concatenate([rng.permutation(len(slide)) for slide in study.slides])
    return np.argsort(turns + rng.random(len(turns)))


def _read_tiles(study: Study, rows: NDArray[np.intp]) -> list[Tile]:
    tiles = []
    for row in track(np.sort(rows), "Reading tiles"):
        patch, tiled = study.patch(row), study.slides[study.slide_of[row]]
        try:
            opened = tiled.sources.open()
            slide, (truth,) = opened.slide, opened.candidates
            window = tiled.grid.window(patch.x, patch.y)
            box = window.intersection(slide.box) or window
            width, height = np.ceil(np.multiply(box.size, slide.mpp) / REFERENCE_MPP).astype(int)
            if truth.processed(box):
                size = int(width), int(height)
                tiles.append(Tile(slide.read(box, size), truth.mask(box, size)))
        except SlideError as error:
            study.fail(patch.slide, str(error))
    return tiles

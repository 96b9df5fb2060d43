"""How well a scorer judges candidates with no labels at all.

Usage: python -m benchmarks.scorer FOLDER [--checkpoint FILE] [--patch_px 250]

The folder holds the manifests two.csv and eight.csv, with truth and candidate columns.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.timing import machine
from qcnet.core.files import shipped
from qcnet.core.progress import track
from qcnet.core.records import PATCH_SIDE, TIE_MARGIN, Patches
from qcnet.imaging.resize import resize_mask
from qcnet.nuclei.faults import FAULTS, instances
from qcnet.nuclei.metrics import dice
from qcnet.scorer.module import Scorer
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

SEVERITIES = (0.2, 0.5, 0.8)


def patches_of(study: Study) -> Iterator[tuple]:
    """Each patch, with its open sources and its window on the slide."""
    for row in track(range(len(study)), "Scoring"):
        patch, slide = study.patch(row), study.slides[study.slide_of[row]]
        yield study.read(patch), slide.sources.open(), slide.grid.window(patch.x, patch.y)


def judge(scorer: Scorer, study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The (N, K) estimated and true Dice of the study's candidates."""
    estimated, true = [], []
    for patches, opened, window in patches_of(study):
        estimated.append(scorer.embed(patches, study.patch_px)[0, :, 0])
        truth = opened.truth.mask(window)
        true.append([dice(candidate.mask(window), truth) for candidate in opened.candidates])
    return np.array(estimated), np.array(true)


def interval(values: np.ndarray, slide: np.ndarray) -> str:
    """The mean, and its 95% interval from resampling whole slides."""
    slide = np.unique(slide, return_inverse=True)[1]
    sums, counts = np.bincount(slide, values), np.bincount(slide)
    drawn = np.random.default_rng(0).integers(len(sums), size=(5000, len(sums)))
    low, high = np.percentile(sums[drawn].sum(1) / counts[drawn].sum(1), [2.5, 97.5])
    return f"{values.mean():.3f} ({low:.3f} to {high:.3f})"


def report_two(scorer: Scorer, study: Study) -> None:
    estimated, true = judge(scorer, study)
    decided = np.ptp(true, axis=1) >= TIE_MARGIN
    best = true.argmax(1)[decided]
    right = estimated.argmax(1)[decided] == best
    print(f"\nTwo candidates: {decided.sum()} of {len(true)} patches are not ties")
    print(f"  accuracy                  {interval(right, study.slide_of[decided])}")
    print(f"  majority class            {np.bincount(best).max() / len(best):.3f}")


def report_eight(scorer: Scorer, study: Study) -> None:
    estimated, true = judge(scorer, study)
    chosen = true[np.arange(len(true)), estimated.argmax(1)]
    print(f"\nEight candidates: {len(true)} patches")
    print(f"  mean Dice of the choice   {interval(chosen, study.slide_of)}")
    print(f"  best single candidate     {true.mean(0).max():.3f}")
    print(f"  oracle                    {true.max(1).mean():.3f}")
    print(f"  Spearman correlation      {spearmanr(estimated.ravel(), true.ravel())[0]:.3f}")
    print(f"  mean absolute error       {np.abs(estimated - true).mean():.3f}")
    print(f"  mean signed error         {(estimated - true).mean():+.3f}")


def report_faults(scorer: Scorer, study: Study) -> None:
    rng = np.random.default_rng(0)
    wins: dict[str, list[tuple[float, bool]]] = {kind: [] for kind in FAULTS}
    for row, (patches, opened, window) in enumerate(patches_of(study)):
        truth, severity = opened.truth.mask(window), SEVERITIES[row % len(SEVERITIES)]
        labels, mpp = instances(truth), opened.slide.mpp[0]
        faulty = {kind: fault(labels, mpp, severity, rng) for kind, fault in FAULTS.items()}
        faulty = {
            kind: mask for kind, mask in faulty.items() if dice(mask, truth) <= 1 - TIE_MARGIN
        }
        masks = [resize_mask(mask, (PATCH_SIDE, PATCH_SIDE)) for mask in (truth, *faulty.values())]
        reference, *others = scorer.embed(
            Patches(patches.rgb, np.stack(masks)[None]), study.patch_px
        )[0, :, 0]
        for kind, other in zip(faulty, others, strict=True):
            wins[kind].append((severity, reference > other))
    print(f"\nReference preferred, ties left out: in all, then at severities {SEVERITIES}")
    for kind, trials in wins.items():
        severity, won = np.array(trials).reshape(-1, 2).T
        shares = "  ".join(f"{won[severity == each].mean():.3f}" for each in SEVERITIES)
        print(f"  {kind:<10}{len(won):>5} pairs     {won.mean():.3f}    {shares}")


def report_speed(scorer: Scorer, study: Study) -> None:
    one = study.read(study.patch(0))
    batch = Patches(one.rgb.repeat(32, axis=0), one.masks.repeat(32, axis=0))
    print(f"\nTwo candidates on {machine()}")
    for patch_px in (study.patch_px, 512):
        start = time.perf_counter()
        scorer.embed(batch, patch_px)
        print(
            f"  {patch_px} px patches a second    {len(batch) / (time.perf_counter() - start):.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", type=Path, default=shipped("checkpoints") / "scorer.ckpt")
    parser.add_argument("--patch_px", type=int, default=250)
    arguments = parser.parse_args()
    scorer = Scorer.load_from_checkpoint(arguments.checkpoint)
    settings = StudySettings(patch_px=arguments.patch_px)
    with tempfile.TemporaryDirectory() as scratch:
        two, eight = (
            Study.open(arguments.folder / f"{name}.csv", Path(scratch, name), settings)
            for name in ("two", "eight")
        )
        report_two(scorer, two)
        report_eight(scorer, eight)
        report_faults(scorer, two)
        report_speed(scorer, two)


if __name__ == "__main__":
    main()

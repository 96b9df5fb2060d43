"""How well a scorer judges candidates and nuclei with no labels at all.

Usage: python -m benchmarks.scorer MANIFEST... [--checkpoint FILE] [--own] [--faults]

Each manifest has a truth column. PQ is the mean over images, and patches are 250 px.
"""

import argparse
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import qcnet
from qcnet.core.records import TIE_MARGIN
from qcnet.learn.scoring import score_slides
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.instance_faults import with_merged, with_split
from qcnet.nuclei.metrics import Matching, dice
from qcnet.nuclei.nuclei import Nuclei
from qcnet.scorer.model import ScorerModel
from qcnet.study.slide import TiledSlide

PQ_MARGIN = 0.05


def interval(values: np.ndarray, slide: np.ndarray) -> str:
    """The mean, and its 95% interval from resampling whole slides."""
    slide = np.unique(slide, return_inverse=True)[1]
    sums, counts = np.bincount(slide, values), np.bincount(slide)
    drawn = np.random.default_rng(0).integers(len(sums), size=(5000, len(sums)))
    low, high = np.percentile(sums[drawn].sum(1) / counts[drawn].sum(1), [2.5, 97.5])
    return f"{values.mean():.3f} ({low:.3f} to {high:.3f})"


def show(name: str, value: object) -> None:
    print(f"  {name:<44}{value:.3f}" if isinstance(value, float) else f"  {name:<44}{value}")


class Measured:
    """One slide's verdicts beside its truth."""

    def __init__(self, model: ScorerModel, slide: TiledSlide):
        opened, judged = slide.sources.open(), model.for_slide(slide).judged(slide)
        self.verdicts = verdicts = judged.verdicts
        nuclei = Nuclei.joined([block.nuclei() for block in judged.blocks])
        box, truth = opened.slide.box, opened.truth.nuclei(opened.slide.box)
        sets = [verdicts.candidate == k for k in range(len(opened.candidates))]
        sets.append(fuse(verdicts))
        drawn, true = Footprints.of(nuclei.outlines, box), Footprints.of(truth.outlines, box)
        matchings = [Matching(drawn[each], true) for each in sets]
        self.true = [each.tally().pq for each in matchings]
        self.estimated = [verdicts.estimates(each).pq[0] for each in sets]
        self.truly = np.zeros(len(verdicts), np.uint8)
        for own, matching in zip(sets[:-1], matchings, strict=False):
            self.truly[own] = matching.verdicts
        self.areas = np.median(nuclei.areas[sets[-1]]) / np.median(truth.areas)
        self.patches = []
        for corner in slide.corners.tolist():
            window = slide.grid.window(*corner)
            true = Footprints.of(truth.outlines, window)
            drawn = Footprints.of(nuclei.outlines, window)
            self.patches.append(
                [
                    (Matching(own := drawn[each], true).tally().pq, dice(own.mask(), true.mask()))
                    for each in sets[:-1]
                ]
            )


def report(model: ScorerModel, study: qcnet.Study) -> None:
    scored = list(score_slides(model, study))
    slides = [Measured(model, slide) for slide in study.slides]
    true, estimated = (
        np.array([getattr(s, name) for s in slides]) for name in ("true", "estimated")
    )
    images = np.arange(len(slides))
    for k, name in enumerate([*study.classes, "merged"]):
        show(
            f"PQ of {name}",
            f"{interval(true[:, k], images)}, estimated {estimated[:, k].mean():.3f}",
        )
    show(
        "merged less the best single",
        interval(true[:, -1] - true[:, true[:, :-1].mean(0).argmax()], images),
    )
    show("mean error of an image's estimated PQ", float(np.abs(estimated - true)[:, :-1].mean()))

    confidence = np.concatenate([each.verdicts.confidence for each in slides])
    truly = np.concatenate([each.truly for each in slides])
    right, bins = truly == 0, np.minimum(confidence * 10, 9).astype(int)
    show("AUC of a nucleus's confidence", roc_auc_score(right, confidence))
    show("its calibration error", np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
    fault = np.concatenate([each.verdicts.fault for each in slides])
    show("faults named rightly", float(np.mean(fault[~right] == truly[~right])))
    if len(study.classes) > 1:
        report_patches(study, scored, np.concatenate([each.patches for each in slides]))


def report_patches(study: qcnet.Study, scored: list, true: np.ndarray) -> None:
    pq, quality = (
        np.concatenate([np.column_stack([s.scores[p + n] for n in study.classes]) for s in scored])
        for p in ("pq:", "quality:")
    )
    pairs = np.array(list(combinations(range(len(study.classes)), 2))).T
    gaps, guessed = (each[:, pairs[0]] - each[:, pairs[1]] for each in (true[..., 0], pq))
    counted = np.abs(gaps) >= PQ_MARGIN
    slide = np.broadcast_to(study.slide_of[:, None], gaps.shape)[counted]
    show("pairs on a patch in the right order", interval((gaps * guessed > 0)[counted], slide))
    show("the same for one fixed ranking", float(np.mean((gaps * gaps.mean(0) > 0)[counted])))
    ranked, chosen = np.sort(true[..., 1]), quality.argmax(1)
    decided = ranked[:, -1] - ranked[:, -2] >= TIE_MARGIN
    hits = (chosen == true[..., 1].argmax(1))[decided]
    show("by Dice: best picked, ties left out", interval(hits, study.slide_of[decided]))
    show(
        "by Dice: mean of the pick", interval(true[np.arange(len(true)), chosen, 1], study.slide_of)
    )
    show(
        "by Dice: best single, and oracle",
        f"{true[..., 1].mean(0).max():.3f}, {ranked[:, -1].mean():.3f}",
    )


def report_faults(model: ScorerModel, study: qcnet.Study) -> None:
    """The reference against copies of equal area, where the copy's PQ is clearly lower."""
    rng, wins = np.random.default_rng(0), {"halved": [], "merged": []}
    for slide in study.slides:
        opened, mpp = slide.sources.open(), slide.mpp[0]
        for corner in slide.corners.tolist():
            window = slide.grid.window(*corner)
            drawn = Footprints.of(opened.truth.nuclei(window).outlines, window)
            truth = np.zeros(window.size[::-1], np.int32)
            for owner, start, length in zip(drawn.owners, drawn.starts, drawn.lengths, strict=True):
                truth.flat[start : start + length] = owner + 2
            copies = with_split(truth, mpp, 1, rng), with_merged(truth, mpp, 1, rng, gap_um=0)
            masks = np.array([[each] for each in (truth, *copies)])
            images = np.repeat(opened.slide.read(window)[None], len(masks), axis=0)
            good, *others = model.score(images, masks, mpp, "pq")[:, 0]
            for found, copy, score in zip(wins.values(), copies, others, strict=True):
                if Matching.of_labels(copy, truth).tally().pq <= 1 - PQ_MARGIN:
                    found.append(good > score)
    for name, found in wins.items():
        show(
            f"the reference beats its {name} copy", f"{np.mean(found):.3f} of {len(found)} patches"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--own", action="store_true", help="Add the shipped scorer's own nuclei.")
    parser.add_argument("--faults", action="store_true", help="Also try halved and merged copies.")
    arguments = parser.parse_args()
    settings = qcnet.StudySettings(patch_px=250, own=arguments.own, check_alignment=False)
    with tempfile.TemporaryDirectory() as scratch:
        for number, manifest in enumerate(arguments.manifests):
            print(manifest)
            study = qcnet.Study.open(manifest, Path(scratch, str(number)), settings)
            model = qcnet.load(arguments.checkpoint).fitted_to(study)
            report(model, study)
            if arguments.faults:
                report_faults(model, study)


if __name__ == "__main__":
    main()

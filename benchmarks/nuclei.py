"""The speed of matching, judging and fusing nuclei, and of finding them.

    python -m benchmarks.nuclei MANIFEST [--nuclei 1000000] [--across 24] [--only PART]

The manifest has a truth column and at least three candidates, all label images at 0.25 µm/px.

StarDist's is the fastest of the usual networks. Counted from their layers, it takes 53,000
multiplications a pixel, InstanSeg's 274,000, and HoVer-Net's encoder alone over a million.
"""

import argparse
import resource
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchmetrics.functional.detection import panoptic_quality

import qcnet
from benchmarks.processes import measured
from benchmarks.real_slide import MPP, PATCH_PX, write_eight_candidates, write_real_slide
from benchmarks.timing import machine, report, side_by_side
from qcnet.core.geometry import Box
from qcnet.core.parallel import parallel_map
from qcnet.core.records import SlideEntry
from qcnet.imaging.resize import resize
from qcnet.learn.devices import fast_dtype
from qcnet.nuclei.fusion import fuse
from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Expected, Overlaps, Verdicts
from qcnet.scorer.belief import BELIEF_MPP
from qcnet.scorer.belief_tiles import View
from qcnet.scorer.own_outlines import believed_pixels
from qcnet.scorer.picture import JudgedPicture
from qcnet.slides.masks import nuclei_in
from qcnet.study.manifest import listed_slides


def pixels(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def time_pq(entries: list[SlideEntry]) -> None:
    pairs = [(pixels(next(iter(e.candidates.values()))), pixels(e.truth)) for e in entries[:2]]
    tensors = [
        [torch.from_numpy(np.dstack([each > 0, each]).astype(np.int64))[None] for each in pair]
        for pair in pairs
    ]

    def theirs() -> list[float]:
        found = (panoptic_quality(*pair, {1}, {0}, return_per_class=True) for pair in tensors)
        return [each[0, 0].item() for each in found]

    def ours() -> list[float]:
        return [Matching.of_labels(*pair).tally().pq for pair in pairs]

    np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
    rivals = {"torchmetrics": theirs, "qcnet": ours}
    report("PQ, equal within 1e-6", side_by_side(rivals, repeats=1), len(pairs), "images")


def judge_often(task: tuple) -> list[Verdicts]:
    """Judge one picture's outlines again and again, as if each time they were new."""
    weights, view, box, believed, candidates, times = task

    def anew(nuclei: Nuclei) -> Nuclei:
        return replace(nuclei, parts=tuple(map(replace, nuclei.parts)))

    return [
        JudgedPicture(
            weights, view, box, anew(believed), [*map(anew, candidates)], (MPP, MPP)
        ).verdicts
        for _ in range(times)
    ]


def time_fusion(entries: list[SlideEntry], count: int) -> None:
    """Four images make one block, whose belief and outlines are in memory."""

    def block(paths: list[Path]) -> np.ndarray:
        images = [pixels(path) for path in paths]
        return np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])

    entries, weights = entries[:4], qcnet.load().encoder.weights
    rgb = block([each.path for each in entries])[..., :3]
    box, rgb = Box(0, 0, *rgb.shape[1::-1]), resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2))
    view = View.of(rgb, weights.believe(rgb))
    believed = Nuclei.of(believed_pixels(view.belief.maps, (2, 2)))
    names = list(entries[0].candidates)[:3]
    masks = (block([each.candidates[name] for each in entries]) for name in names)
    candidates = [Nuclei.of(nuclei_in(mask).outlines) for mask in masks]  # slower than as pixels
    times = -(-3 * count // sum(map(len, candidates)) // 8)
    tasks = [(weights.verdicts, view, box, believed, candidates, times)] * 8
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    parts = [part for some in parallel_map(judge_often, tasks, "Judging") for part in some]
    judged = time.perf_counter()
    pairs = [
        (
            each.overlaps.first + n * len(each),
            each.overlaps.second + n * len(each),
            *each.overlaps[2:],
        )
        for n, each in enumerate(parts)
    ]
    columns = ("candidate", "centres", "areas_um2", "chances", "iou")
    verdicts = Verdicts(
        *(np.concatenate([getattr(each, name) for each in parts]) for name in columns),
        Overlaps(*map(np.concatenate, zip(*pairs, strict=True))),
        Expected(*map(np.concatenate, zip(*(each.expected for each in parts), strict=True))),
    )
    del parts, pairs
    kept, grown = fuse(verdicts).sum(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(
        f"\n{len(verdicts):,} nuclei: {judged - start:.1f} s to match and judge, "
        f"{time.perf_counter() - judged:.1f} s to fuse into {kept:,}, in {grown / 1e6:.2f} GB more"
    )


class StarDist(nn.Module):
    """StarDist 2D's layers at a grid of 2: a U-Net of depth 3 from 32 filters, and 32 rays."""

    def __init__(self) -> None:
        super().__init__()

        def convolutions(*widths: int) -> nn.Sequential:
            layers = (nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(widths))
            return nn.Sequential(*(part for each in layers for part in (each, nn.ReLU(True))))

        self.stem = convolutions(3, 32, 32)
        self.down = nn.ModuleList(convolutions(a, b, b) for a, b in ((32, 32), (32, 64), (64, 128)))
        self.middle = convolutions(128, 256, 128)
        self.up = nn.ModuleList(
            convolutions(2 * a, a, b) for a, b in ((128, 64), (64, 32), (32, 32))
        )
        self.out = nn.Sequential(convolutions(32, 128), nn.Conv2d(128, 33, 1))

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        maps, skips = self.stem(rgb), []
        for layer in self.down:
            skips.append(maps := layer(nn.functional.max_pool2d(maps, 2)))
        maps = self.middle(nn.functional.max_pool2d(maps, 2))
        for layer in self.up:
            maps = layer(
                torch.cat([nn.functional.interpolate(maps, scale_factor=2), skips.pop()], 1)
            )
        return self.out(maps)


def time_slides(manifest: Path, across: int) -> None:
    def predict(source: Path, *options: str) -> float:
        with TemporaryDirectory() as out:
            return measured(
                sys.executable, "-m", "qcnet", "predict", source, "--out", out, *options
            ).seconds

    mm2, dtype = (across * PATCH_PX * MPP / 1000) ** 2, fast_dtype(torch.device("cpu"))
    network = StarDist().to(dtype, memory_format=torch.channels_last)
    tile = torch.rand(1, 3, 512, 512).to(dtype, memory_format=torch.channels_last)
    with torch.inference_mode():
        forward = (
            side_by_side({"": lambda: network(tile)})[""] * mm2 / (512 * BELIEF_MPP / 1000) ** 2
        )
    with TemporaryDirectory() as scratch:
        write_real_slide(manifest, Path(scratch), across)
        own = predict(Path(scratch, "slides"))
        rivals = {
            "StarDist's forward pass alone, at 0.5 µm/px": forward,
            "qcnet, slide to files": own,
        }
        report("Finding nuclei", rivals, mm2, "mm²")
        one, eight = write_eight_candidates(manifest, Path(scratch), across)
        rivals = {
            name: predict(path, "--nuclei", "false")
            for name, path in (("one", one), ("eight", eight))
        }
        report("Judging candidates", rivals, mm2, "mm²")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--nuclei", type=int, default=1_000_000, help="in each candidate")
    parser.add_argument("--across", type=int, default=24, help="patches of tissue, each way")
    parser.add_argument("--only", choices=("fusion", "pq", "slides"))
    arguments = parser.parse_args()
    print(machine())
    entries = listed_slides([arguments.manifest])
    parts = {
        "fusion": lambda: time_fusion(entries, arguments.nuclei),
        "pq": lambda: time_pq(entries),
        "slides": lambda: time_slides(arguments.manifest, arguments.across),
    }
    for name in [arguments.only] if arguments.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()

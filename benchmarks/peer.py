"""Whole-slide prediction against WSInfer 0.6.1 and a bare loop, on a JPEG pyramid of real tissue.

    python -m venv peer
    peer/bin/pip install wsinfer==0.6.1 'torch<2.15' 'zarr<3' openslide-python openslide-bin
    python -m benchmarks.peer MANIFEST peer/bin/python [--across 44]

The slide is laid out from the manifest's images, which should be at 0.25 µm/px, and the supplied
candidate from its last candidate column. WSInfer needs a torch that still has TorchScript, and
Zarr 2, whose numcodecs has no wheel for Python 3.14.

The rivals run the paper's trunk at width 0.125 on the same 256 px patches, without its mask
channel. Every job is a new process with a cold cache, timed from its start to its end. WSInfer's
settings are tuned first, on a smaller slide. It has no setting for bfloat16, but a last run gives
it the trunk frozen, and in the precision that qcnet uses on this machine.
"""

import argparse
import csv
import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import joblib
import tifffile
import torch
from torch import nn

import qcnet
from benchmarks.arithmetic import best_rate, operations
from benchmarks.peer_jobs import INPUT_PX
from benchmarks.processes import measured
from benchmarks.real_slide import MARGIN_PX, PATCH_PX, TILE_PX, write_real_slide
from benchmarks.timing import machine
from benchmarks.whole_slide import run
from qcnet.learn.devices import fast_dtype
from qcnet.learn.trunk import Trunk

DTYPE = fast_dtype(torch.device("cpu"))
_TUNING_ACROSS, _WIDTH = 10, 0.125


def export(path: Path) -> Path:
    """Save the paper's trunk with random weights, on RGB alone, in torch's own layers."""
    trunk = Trunk(_WIDTH)
    trunk[0].weight = nn.Parameter(trunk[0].weight[:, :3].clone())
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(trunk.channels, 2)
    torch.save(nn.Sequential(*trunk, *head).eval(), path)
    return path


def floor(slide: Path) -> tuple[float, float]:
    """One core's seconds for each patch: decoding its tiles, and the scorer's arithmetic.

    The arithmetic is taken at the best rate that a matrix product or a wide convolution reaches.
    """
    with tifffile.TiffFile(slide) as tiff:
        page = tiff.pages.first
        tiles = tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts)
        blank = min(page.databytecounts)
        tissue = [stored for stored, _ in tiles if len(stored) > blank][:1000]
    start = time.process_time()
    for stored in tissue:
        imagecodecs.jpeg8_decode(stored)
    decoding = (time.process_time() - start) / len(tissue) * (PATCH_PX / TILE_PX) ** 2

    torch.set_num_threads(1)
    network = qcnet.load().encoder.weights.module()
    needed = operations(network, torch.zeros(1, INPUT_PX, INPUT_PX, 3, dtype=torch.uint8))
    return decoding, needed / best_rate(DTYPE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("python", help="of the environment that has WSInfer")
    parser.add_argument("--across", type=int, default=44, help="patches of tissue, each way")
    arguments = parser.parse_args()
    across, rates = arguments.across, []
    print(f"{machine()}; {DTYPE}", flush=True)
    with TemporaryDirectory() as scratch:
        folder, small = Path(scratch), Path(scratch, "small")
        manifest = write_real_slide(arguments.manifest, folder, across)
        write_real_slide(arguments.manifest, small, min(across, _TUNING_ACROSS))
        eager = export(folder / "eager.pt")

        def rival(job: str, where: Path, network: Path, settings: dict):
            python = sys.executable if job == "bare" else arguments.python
            paths = where / "slides", network, where / f"{job}_{network.stem}"
            done = measured(python, "-m", "benchmarks.peer_jobs", job, *paths, json.dumps(settings))
            return json.loads(done.last_line), done.seconds

        def row(name: str, patches: int, seconds: float) -> None:
            rates.append(patches / seconds)
            figures = f"{patches:,} | {seconds:.1f} | {rates[-1]:.1f} | {rates[-1] / rates[0]:.2f}×"
            print(f"| {name} | {figures} |", flush=True)

        plain, tuned = (
            Path(rival("script", folder, eager, {"dtype": dtype})[0])
            for dtype in (None, str(DTYPE).removeprefix("torch."))
        )
        best, _ = rival("tune", small, plain, {})
        print(f"WSInfer's best settings: {best}\n")
        print("| | Patches | Seconds | Patches/s | Speed |\n|---|--:|--:|--:|--:|")
        row("WSInfer 0.6.1", *rival("wsinfer", folder, plain, best))
        square = {"start": MARGIN_PX, "stop": MARGIN_PX + across * PATCH_PX}
        row("Bare loop", *rival("bare", folder, eager, square | {"batch_size": best["batch_size"]}))
        out = folder / "out"
        call = "predict", manifest, "--out", out, "--nuclei", "false"
        seconds = measured(sys.executable, "-m", "qcnet", *call).seconds
        with (out / "slides.csv").open() as file:
            row("qcnet predict", int(next(csv.DictReader(file))["patches"]), seconds)
        # WSInfer's speedup would redo the folding, and does not take bfloat16.
        given = best | {"speedup": False}
        row("WSInfer, given the tuned trunk", *rival("wsinfer", folder, tuned, given))
        decoding, arithmetic = floor(folder / "slides/slide.tif")
        least = across**2 * (decoding + arithmetic) / joblib.cpu_count()
        parts = f"{decoding * 1e3:.1f} ms decoding, {arithmetic * 1e3:.1f} ms arithmetic"
        row(f"Floor, with no start-up ({parts})", across**2, least)
        run("The default job", folder / "slides/slide.tif", folder / "default")


if __name__ == "__main__":
    main()

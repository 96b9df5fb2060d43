"""The rivals of `benchmarks.peer`. Each runs in a process of its own, and imports nothing of qcnet.

    python -m benchmarks.peer_jobs JOB SLIDES NETWORK OUT SETTINGS

The last line printed is the job's result, as JSON.
"""

import json
import os
import sys
import time
from itertools import product
from pathlib import Path

import torch

PATCH_PX, INPUT_PX, INPUT_MPP = 512, 256, 0.5

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_CHOICES = {
    "batch_size": (1, 4, 32),
    "num_workers": tuple(sorted({0, 1, _CORES})),
    "speedup": (False, True),
    "threads": tuple(sorted({_CORES, max(1, _CORES // 2)}, reverse=True)),
}


class _Cast(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, dtype: torch.dtype):
        super().__init__()
        self.model, self.dtype = model.to(dtype), dtype

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(images.to(self.dtype, memory_format=torch.channels_last)).float()


def script(slides: Path, network: Path, out: Path, dtype: str | None) -> str:
    """Save the network as TorchScript, which is what WSInfer takes. With a dtype it is frozen."""
    model = _Cast(torch.load(network, weights_only=False), getattr(torch, dtype or "float32"))
    traced = torch.jit.trace(model.eval(), torch.zeros(1, 3, INPUT_PX, INPUT_PX), check_trace=False)
    (torch.jit.freeze(traced) if dtype else traced).save(path := out.with_name(f"{dtype}.pt"))
    return str(path)


def wsinfer(slides: Path, network: Path, out: Path, threads: int, **settings: int) -> int:
    """Find the tissue and classify it. Returns how many patches there were."""
    from wsinfer.modellib.models import LocalModelTorchScript
    from wsinfer.modellib.run_inference import run_inference
    from wsinfer.patchlib import segment_and_patch_directory_of_slides
    from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

    torch.set_num_threads(threads)
    steps = [
        TransformConfigurationItem("Resize", {"size": INPUT_PX}),
        TransformConfigurationItem("ToTensor", None),
    ]
    config = ModelConfiguration("trunk", 2, ["bad", "good"], INPUT_PX, INPUT_MPP, steps)
    out.mkdir(parents=True, exist_ok=True)
    segment_and_patch_directory_of_slides(slides, out, INPUT_PX, INPUT_MPP)
    run_inference(slides, out, LocalModelTorchScript(config, str(network)), **settings)
    (table,) = out.glob("model-outputs-csv/*.csv")
    count = len(table.read_text().splitlines()) - 1
    table.unlink()  # or a second call would skip the slide
    return count


def tune(slides: Path, network: Path, out: Path) -> dict[str, int]:
    """WSInfer's fastest settings, found by varying one at a time."""
    best = {name: values[0] for name, values in _CHOICES.items()}
    wsinfer(slides, network, out, **best)
    seconds: dict[str, float] = {}

    def taken(settings: dict[str, int]) -> float:
        if str(settings) not in seconds:
            start = time.perf_counter()
            wsinfer(slides, network, out, **settings)
            seconds[str(settings)] = time.perf_counter() - start
        return seconds[str(settings)]

    for name, values in _CHOICES.items():
        best = min((best | {name: value} for value in values), key=taken)
    return best


def bare(slides: Path, network: Path, out: Path, start: int, stop: int, batch_size: int) -> int:
    """Read, resize and classify each patch of a square that is known to be tissue."""
    import cv2
    import numpy as np
    import openslide

    torch.set_num_threads(_CORES)
    slide = openslide.OpenSlide(next(slides.iterdir()))
    model = torch.load(network, weights_only=False)
    corners, rows = [(x, y) for y, x in product(range(start, stop, PATCH_PX), repeat=2)], []
    for first in range(0, len(corners), batch_size):
        regions = [slide.read_region(at, 0, (PATCH_PX,) * 2) for at in corners[first:][:batch_size]]
        images = [
            cv2.resize(np.asarray(each), (INPUT_PX,) * 2, interpolation=cv2.INTER_AREA)[..., :3]
            for each in regions
        ]
        with torch.no_grad():
            rows.append(model(torch.from_numpy(np.stack(images)).movedim(-1, 1) / 255).softmax(1))
    np.save(out, torch.cat(rows).numpy())
    return len(corners)


if __name__ == "__main__":
    job, *paths, given = sys.argv[1:]
    work = {"script": script, "wsinfer": wsinfer, "tune": tune, "bare": bare}[job]
    print("\n" + json.dumps(work(*map(Path, paths), **json.loads(given))))

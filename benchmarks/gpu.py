"""qcnet against plain PyTorch on whatever `--device` finds: the default job, the CNN and pretrain.

Plain is the same code held to what an ordinary script does: float32, one reader, small batches.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks import network
from benchmarks.timing import machine, report
from qcnet import QCNet
from qcnet.core.device import request_device
from qcnet.learn import devices, feeder
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.scorer.pretrain import pretrain
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.slides.generated import generate_cohort


@cache
def in_float32(network):
    """A copy that is first built under `seconds`' patches, as the network itself is kept."""
    return feeder.DeviceNetwork(network.build, network.cpu_batch, network.gpu_batch)


def plainly(network, inputs):
    """No feeder: the caller copies each batch of its own, and waits for it."""
    batch = torch.from_numpy(inputs.copy()).to(devices.best_device())
    return in_float32(network).apply(batch).cpu().numpy()


def seconds(job, plain):
    with ExitStack() as stack:
        if plain:
            stack.enter_context(patch.object(feeder.DeviceNetwork, "__call__", plainly))
            stack.enter_context(patch("torch.cuda.get_device_capability", lambda _: (6, 0)))
            stack.enter_context(patch("torch.cpu.get_capabilities", dict))
        out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        start = time.perf_counter()
        assert job(out) == 0
        return time.perf_counter() - start


def compare(title, command, manifest, settings, items, unit):
    def job(out, **changes):
        return command([manifest], out, replace(settings, **changes))

    seconds(job, plain=False)  # imports, kernels and workers
    timed = {
        "plain: float32, read and run in turn": seconds(partial(job, workers=0), plain=True),
        "qcnet": seconds(job, plain=False),
    }
    report(title, timed, items, unit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    name = parser.parse_args().device
    request_device(name)
    device = devices.best_device()
    gpu = device != devices.CPU
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{card}; {machine()}; torch {torch.__version__}")
    slides, side, steps, width = (4, 6000, 150, 1.0) if gpu else (2, 700, 2, 0.06)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = generate_cohort(Path(scratch), slides=slides, size=(side, side))
        megapixels = slides * side**2 / 1e6
        for title, nuclei in (("The default job", True), ("predict --nuclei false", False)):
            settings = PredictSettings(device=name, nuclei=nuclei)
            compare(title, predict, manifest, settings, megapixels, "Mpx")
        brief = PretrainSettings(
            device=name,
            steps_per_epoch=steps,
            max_tiles=steps // 4 + 4,
            generated_tiles=2,
            held_out=False,
            trainer=TrainerSettings(max_epochs=2),
        )
        compare("pretrain, from start to end", pretrain, manifest, brief, 2 * steps, "steps")
    model = QCNet(width).to(device)
    network.prediction(model, 256 if gpu else 2, repeats=2)
    network.training(model, 100 if gpu else 8, repeats=2)


if __name__ == "__main__":
    main()

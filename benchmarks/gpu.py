"""qcnet against plain PyTorch on whatever `--device` finds: the default job, the CNN and pretrain.

Plain is the same code held to what an ordinary script does: float32, and one thread that reads
and runs in turn.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks import network
from benchmarks.timing import machine, report
from qcnet import QCNet
from qcnet.core.device import request_device
from qcnet.core.mapped import Mapped
from qcnet.learn import devices, feeder
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.scorer.network import BeliefNetwork
from qcnet.scorer.pretrain import Stages
from qcnet.scorer.pretrain_data import generated_tile
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.slides.generated import generate_cohort


@cache
def in_float32(network):
    """A copy that is first built under the plain patches, as the network itself is kept."""
    return feeder.DeviceNetwork(network.build, network.cpu_batch, network.gpu_batch)


def plainly(network, inputs):
    """No feeder: the caller copies each batch of its own, and waits for it."""
    batch = torch.from_numpy(inputs.copy()).to(devices.best_device())
    return in_float32(network).apply(batch).cpu().numpy()


@contextmanager
def scratch_folder(plain):
    """Where one job writes, and while it does, the plain way of working if that is asked for."""
    with ExitStack() as stack:
        if plain:
            stack.enter_context(patch.object(feeder.DeviceNetwork, "__call__", plainly))
            stack.enter_context(patch("torch.cuda.get_device_capability", lambda _: (6, 0)))
            stack.enter_context(patch("torch.cpu.get_capabilities", dict))
        yield Path(stack.enter_context(tempfile.TemporaryDirectory()))


def compare(title, seconds, settings, items, unit):
    with scratch_folder(plain=True) as out:
        timed = {"plain: float32, read and run in turn": seconds(out, replace(settings, workers=0))}
    with scratch_folder(plain=False) as out:
        timed["qcnet"] = seconds(out, settings)
    report(title, timed, items, unit)


def predicting(manifest, out, settings):
    start = time.perf_counter()
    assert predict([manifest], out, settings) == 0
    return time.perf_counter() - start


def pretraining(out, settings):
    """The seconds of the U-Net's second epoch."""
    groups = Mapped([([generated_tile([seed]) for seed in range(8)], 1.0)], out)
    first, second = Stages(settings, out, "").nuclei(BeliefNetwork(), groups, [])
    return second["seconds"] - first["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    name = parser.parse_args().device
    request_device(name)
    device = devices.best_device()
    gpu = device != devices.CPU
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{card}; {machine()}; torch {torch.__version__}")
    slides, side, steps, batch, width = (4, 6000, 40, 256, 1.0) if gpu else (2, 700, 2, 12, 0.06)
    with tempfile.TemporaryDirectory() as scratch:
        job = partial(predicting, generate_cohort(Path(scratch), slides=slides, size=(side, side)))
        job(Path(scratch, "warm-up"), PredictSettings(device=name))  # imports, kernels and workers
        for title, nuclei in (("The default job", True), ("predict --nuclei false", False)):
            settings = PredictSettings(device=name, nuclei=nuclei)
            compare(title, job, settings, slides * side**2 / 1e6, "Mpx")
    brief = PretrainSettings(
        steps_per_epoch=steps, batch_size=batch, trainer=TrainerSettings(max_epochs=2)
    )
    compare(f"pretrain, batches of {batch}", pretraining, brief, steps * batch, "crops")
    model = QCNet(width).to(device)
    network.prediction(model, 256 if gpu else 2, repeats=2)
    network.training(model, 100 if gpu else 8, repeats=2)


if __name__ == "__main__":
    main()

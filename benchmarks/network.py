"""The tuned path against plain fp32 PyTorch: 25-crop prediction and a training step."""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from torch.nn import functional

from benchmarks.arithmetic import best_rate, operations
from benchmarks.timing import machine, report, side_by_side
from qcnet import ActiveLearningDataModule, QCNet, Study
from qcnet.cnn.crops import CROP_OFFSETS
from qcnet.learn.devices import best_device, fast_dtype
from qcnet.learn.learners import CNN
from qcnet.learn.trainer import fit
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.slides.generated import generate_cohort


def plain(model):
    """The same weights as ordinary PyTorch would run them: channels first, nothing folded."""
    trunk = copy.deepcopy(model.trunk).to(memory_format=torch.contiguous_format)
    pool = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    return torch.nn.Sequential(trunk, *pool, copy.deepcopy(model.head))


@torch.no_grad()
def separate_crops(network, patches):
    """The first class's probability, one batch of 25 crops to a patch."""
    means = []
    for patch in patches:
        crops = [patch[:, y : y + 100, x : x + 100] for y in CROP_OFFSETS for x in CROP_OFFSETS]
        means.append(network(torch.stack(crops)).float().sigmoid().mean())
    return torch.stack(means)


def prediction(model, count, repeats):
    device, dtype = model.device, fast_dtype(model.device)
    patches = torch.rand(count, 4, 256, 256, device=device)
    patches *= torch.rand(count, 4, 1, 1, device=device)
    # Give batch norm real statistics, so that the comparison is between lively networks.
    with torch.no_grad():
        model.train()
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                layer.momentum = None
        model(torch.rand(8, 4, 100, 100, device=device) * torch.rand(8, 4, 1, 1, device=device))
    reference = plain(model.eval())
    rivals = {
        "plain fp32, 25 separate crops": lambda: separate_crops(reference, patches).cpu(),
        "qcnet, fp32": lambda: model.predict_patches(patches, torch.float32).cpu(),
    }
    if dtype == torch.bfloat16:

        def separate_in_bf16():
            with torch.autocast(device.type, dtype):
                return separate_crops(model, patches).cpu()

        rivals["25 separate crops, bf16 and channels last"] = separate_in_bf16
        rivals["qcnet, bf16 (the default)"] = lambda: model.predict_patches(patches).cpu()
    report("25-crop prediction", side_by_side(rivals, repeats), count, "patches")
    torch.backends.cudnn.allow_tf32 = False  # true fp32 for the comparison of values
    expected = separate_crops(reference, patches[:2])
    for each in dict.fromkeys([torch.float32, dtype]):
        gap = (model.predict_patches(patches[:2], each)[:, 0] - expected).abs().max()
        print(f"  largest difference from separate crops in {each}: {gap:.1e}")
    torch.backends.cudnn.allow_tf32 = True


def whole_step(width, batch, steps):
    """The mean seconds between the steps of a real round, once the first half have warmed it up."""
    ends = []

    class Clock(pl.Callback):
        def on_train_batch_end(self, trainer, module, outputs, *_):
            outputs["loss"].item()  # waits for a GPU
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        study = Study.open(generate_cohort(Path(scratch), slides=2), scratch)
        labels = {study.patch(row): study.classes[row % 2] for row in range(len(study))}
        study.record(labels, "benchmark")
        cnn = CNN(width=width, batch_size=batch, crops_per_epoch=batch * steps)
        loader = ActiveLearningDataModule(study, cnn).train_dataloader()
        settings, resume_file = TrainerSettings(max_epochs=1), Path(scratch) / "resume.ckpt"
        fit(QCNet(width), settings, resume_file, callbacks=[Clock()], train_dataloaders=loader)
    return float(np.diff(ends[(steps - 1) // 2 :]).mean())


def training(model, batch, repeats):
    device, dtype = model.device, fast_dtype(model.device)
    crops = torch.rand(batch, 4, 100, 100, device=device)
    targets = torch.randint(2, (batch, 1), device=device).float()

    def stepper(network, mixed):
        optimiser = torch.optim.SGD(network.train().parameters(), 1e-3, 0.985, nesterov=True)

        def step():
            optimiser.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = functional.binary_cross_entropy_with_logits(network(crops).float(), targets)
            loss.backward()
            optimiser.step()
            return loss.item()

        return step

    rivals = {
        "plain fp32": stepper(plain(model), False),
        "qcnet's module in a plain loop": stepper(model, dtype == torch.bfloat16),
    }
    seconds = side_by_side(rivals, repeats)
    steps = 200 if device.type == "cuda" else 5 + repeats
    seconds["qcnet, through Lightning and the loader"] = whole_step(
        model.hparams["width"], batch, steps
    )
    if device.type == "cpu":
        needed = operations(lambda: model(crops[:2]).sum().backward()) * batch / 2
        seconds["the floor: its arithmetic alone, at the best rate"] = needed / best_rate(dtype)
    report(f"Training step, batch of {batch}", seconds, batch, "crops")


def main():
    device = best_device()
    gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=float, default=1.0)
    parser.add_argument("--patches", type=int, default=256 if gpu else 8)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    name = torch.cuda.get_device_name() if gpu else machine()
    print(f"{name}; torch {torch.__version__}; width {args.width}; fast type {fast_dtype(device)}")
    model = QCNet(args.width).to(device)
    prediction(model, args.patches, args.repeats)
    training(model, args.batch, args.repeats)


if __name__ == "__main__":
    main()

import os

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

import qcnet
from qcnet import QCNet, QcnetError
from qcnet.cnn import crops
from qcnet.learn import folding
from qcnet.learn.devices import in_batches
from qcnet.learn.trunk import BatchNorm

needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def lively(width=0.05, classes=2):
    """A network whose answers depend strongly on its input, and patches that differ."""
    torch.manual_seed(0)
    model = QCNet(width, classes)
    patches = torch.nn.functional.interpolate(torch.rand(3, 4, 9, 9), 256) * torch.rand(
        3, 4, 256, 256
    )
    torch.optim.swa_utils.update_bn([patches[..., at : at + 100, :100] for at in (0, 150)], model)
    return model.eval(), patches


@torch.no_grad()
def separate_crops(model, patches):
    offsets = 0, 40, 80, 116, 156
    logits = torch.stack(
        [model(patches[..., y : y + 100, x : x + 100]) for y in offsets for x in offsets]
    )
    if logits.shape[-1] == 1:
        return torch.cat([logits.sigmoid(), 1 - logits.sigmoid()], -1).mean(0)
    return logits.softmax(-1).mean(0)


def test_full_width_is_table_1():
    with torch.device("meta"):
        model, shapes = QCNet().eval(), []
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.AvgPool2d | torch.nn.Linear):
                layer.register_forward_hook(lambda _, __, out: shapes.append(tuple(out.shape[1:3])))
        with FlopCounterMode(display=False) as flops:
            model(torch.empty(1, 4, 100, 100))
    assert shapes == [
        (100, 100), (120, 100), (120, 50), (240, 50), (320, 50), (320, 25), (640, 25), (1024, 25),
        (640, 25), (100, 25), *[(320, 25)] * 4, (100,), (80,), (1,),
    ]  # fmt: skip
    assert sum(weight.numel() for weight in model.parameters()) == 10_109_769
    assert flops.get_total_flops() / 1e9 == pytest.approx(21.95, abs=0.01)


@pytest.mark.parametrize("channels", [6, 16, 40])
def test_batch_norm_trains_as_torchs_own_and_keeps_channels_last(channels):
    torch.manual_seed(0)
    maps, slopes = torch.randn(2, 5, channels, 7, 9)
    maps = maps.contiguous(memory_format=torch.channels_last).requires_grad_()
    results = []
    for norm in (BatchNorm(channels), torch.nn.BatchNorm2d(channels)):
        normed = norm(maps)
        assert normed.is_contiguous(memory_format=torch.channels_last)
        gradients = torch.autograd.grad(normed, (maps, norm.weight, norm.bias), slopes)
        results.append((normed, gradients, norm.state_dict()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_default_optimiser_is_the_papers():
    optimiser = QCNet(0.05).configure_optimizers()
    assert type(optimiser) is torch.optim.SGD
    assert [optimiser.defaults[key] for key in ("lr", "momentum", "nesterov")] == [
        1e-3,
        0.985,
        True,
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("width", "classes"), [(0.05, 2), (0.05, 3), (0.5, 2)])
def test_shared_crops_equal_separate_crops(device, width, classes, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, patches = lively(width, classes)
    patches = patches[: 1 if width > 0.1 else 3]  # the wide one covers windows laid out apart
    expected = separate_crops(model, patches)
    model.to(device)
    exact = model.predict_patches(patches, torch.float32).cpu()
    assert exact.shape == (len(patches), classes)
    assert (exact - expected).abs().max() < 1e-5
    assert (model.predict_patches(patches).cpu() - expected).abs().max() < 0.02


def test_one_plain_pass_would_not_pass_that_test():
    model, patches = lively()
    assert (
        model(patches).sigmoid()[:, 0] - separate_crops(model, patches)[:, 0]
    ).abs().max() > 1e-3
    assert crops.CROP_OFFSETS[-1] + 100 == 256


def test_prediction_follows_the_weights_and_leaves_training_alone():
    model, patches = lively()
    before = model.predict_patches(patches)
    state = {name: value.clone() for name, value in model.train().state_dict().items()}
    assert torch.equal(model.predict_patches(patches), before)
    assert model.training
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    with torch.no_grad():
        model.head[-1].bias += 2
    assert (model.predict_patches(patches)[:, 0] > before[:, 0]).all()
    assert model.predict_patches(patches[:0]).shape == (0, 2)


@pytest.mark.parametrize("device", DEVICES)
def test_a_checkpoint_from_a_plain_trainer_loads_weights_only(device, tmp_path):
    model = QCNet(np.float64(0.05), np.int64(2))
    trainer = pl.Trainer(
        accelerator=device, devices=1, max_epochs=1, logger=False, enable_checkpointing=False
    )
    examples = TensorDataset(torch.rand(4, 4, 100, 100), torch.tensor([0, 1, 0, 1]))
    trainer.fit(model, DataLoader(examples, 4))
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    loaded, sample = QCNet.load_from_checkpoint(tmp_path / "own.ckpt"), torch.rand(2, 4, 100, 100)
    assert torch.equal(loaded(sample), model.cpu().eval()(sample))
    assert qcnet.load(tmp_path / "own.ckpt").card.classes == ("0", "1")


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    QCNet(0.05).save(tmp_path / "pickled.ckpt", extra=Trap())
    QCNet(0.05).save(tmp_path / "named.ckpt", hyper_parameters={"_instantiator": "os.abort"})
    for name in ("pickled.ckpt", "named.ckpt"):
        for load in (qcnet.load, QCNet.load_from_checkpoint):
            with pytest.raises(QcnetError, match=name):
                load(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_a_library_that_cannot_load_an_intact_file_is_not_taken_for_damage(tmp_path, monkeypatch):
    QCNet(0.02).save(tmp_path / "good.ckpt")
    monkeypatch.setattr(torch, "load", None)
    with pytest.raises(
        QcnetError, match=r"good\.ckpt is intact, but qcnet \S+ with torch"
    ) as raised:
        qcnet.load(tmp_path / "good.ckpt")
    assert "damaged" not in str(raised.value)


def test_a_newer_format_is_refused(tmp_path):
    QCNet(0.05).save(tmp_path / "new.ckpt", qcnet={"format": 99, "kind": "cnn", "unknown": 1})
    with pytest.raises(QcnetError, match=r"format 99.*Upgrade qcnet"):
        qcnet.load(tmp_path / "new.ckpt")


def test_batches_are_halved_until_they_fit():
    sizes = []

    def cramped(batch):
        if len(batch) > 5:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return batch

    assert in_batches(cramped, torch.zeros(11), torch.device("meta"), 1, on_gpu=16).shape == (11,)
    assert sizes == [4, 4, 3]


@pytest.mark.parametrize("multiple", [2, 8])
def test_folding_keeps_the_function_on_every_path(monkeypatch, multiple):
    monkeypatch.setitem(folding._CHANNEL_MULTIPLE, "cpu", multiple)
    trunk, images = QCNet(0.11).trunk, torch.rand(3, 4, 20, 28)
    with torch.no_grad():
        for _ in range(30):  # gives batch norm its statistics
            trunk(images)
        expected = trunk.eval()(images)
    torch.testing.assert_close(
        folding.folded(trunk, torch.float32)(images), expected, atol=1e-4, rtol=1e-3
    )


def test_gathering_in_bands_changes_nothing(monkeypatch):
    model, patches = QCNet(0.06).eval(), torch.rand(2, 4, 256, 256)
    whole = crops.SharedCrops(model.trunk, torch.float32)(patches)
    monkeypatch.setattr("qcnet.cnn.crops._BAND_VALUES", 30_000)
    for apart_from in (512, 30):
        monkeypatch.setattr("qcnet.cnn.crops._CHANNELS_WORTH_COPYING", apart_from)
        found = crops.SharedCrops(model.trunk, torch.float32)(patches)
        torch.testing.assert_close(found, whole, rtol=1e-3, atol=1e-5 * float(whole.abs().max()))


def test_prediction_takes_any_float_type():
    model, patches = QCNet(0.03).eval(), torch.rand(1, 4, 256, 256)
    single, double = (
        model.predict_patches(patches, each) for each in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(single, double)

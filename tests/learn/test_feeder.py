"""The GPU path without a GPU: stand-ins for the cards, and the meta device for placement."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

from qcnet import QCNet, QcnetError, load
from qcnet.cnn.model import CNNModel
from qcnet.core import device as requests
from qcnet.core.device import DeviceRequest, request_device
from qcnet.learn import devices, feeder, trainer
from qcnet.learn.feeder import DeviceNetwork, Feeder, Gpu
from qcnet.learn.trainer_settings import TrainerSettings

META = torch.device("meta")
CARDS = [torch.device("cuda", index) for index in range(3)]


def doubling(device):
    return lambda inputs: 2 * inputs


class StandIn:
    """A card that takes as long over a batch as the test says: until `free` is set."""

    def __init__(self):
        self.events, self.owners = [], set()
        self.busy, self.free = threading.Event(), threading.Event()

    def start(self, network, parts):
        batch = np.concatenate(parts)
        self.owners.add(threading.current_thread())
        self.events.append(("start", len(batch)))

        def wait():
            self.busy.set()
            assert self.free.wait(30)
            self.events.append(("end", len(batch)))
            return network.apply(torch.from_numpy(batch)).numpy()

        return wait


def queued(fed, count):
    with fed._arrived:
        assert fed._arrived.wait_for(lambda: len(fed._waiting) == count, 30)


def test_readers_of_a_busy_card_share_large_batches_and_the_next_starts_before_the_last_ends():
    card, network = StandIn(), DeviceNetwork(doubling, gpu_batch=64)
    fed, inputs = Feeder([card]), np.arange(13 * 16 * 3).reshape(13, 16, 3)
    with ThreadPoolExecutor(13) as readers:
        results = [readers.submit(fed.run, network, inputs[0])]
        assert card.busy.wait(30)
        results += [readers.submit(fed.run, network, each) for each in inputs[1:]]
        queued(fed, 12)
        card.free.set()
        assert np.array_equal([each.result() for each in results], 2 * inputs)
    steps = ["start", "end", "start", "start", "end", "start", "end", "end"]
    assert card.events == list(zip(steps, [16, 16, *[64] * 6], strict=True))
    assert len(card.owners) == 1


def test_every_card_takes_a_share():
    cards = [StandIn(), StandIn()]
    fed, inputs = Feeder(cards), np.arange(40.0)
    with ThreadPoolExecutor(1) as reader:
        result = reader.submit(fed.run, DeviceNetwork(doubling, gpu_batch=8), inputs)
        assert all(card.busy.wait(30) for card in cards)
        for card in cards:
            card.free.set()
        assert np.array_equal(result.result(), 2 * inputs)
    assert cards[0].owners.isdisjoint(cards[1].owners)


def test_networks_and_shapes_never_mix_and_an_error_reaches_only_its_caller():
    def failing(device):
        raise torch.OutOfMemoryError("no room")

    built, fed = [], Feeder([Gpu(devices.CPU)])
    double = DeviceNetwork(lambda device: built.append(device) or doubling(device), gpu_batch=7)
    negative = DeviceNetwork(lambda _: torch.neg, gpu_batch=7)

    def check(seed):
        rng = np.random.default_rng(seed)
        inputs = rng.integers(99, size=(rng.integers(1, 12), rng.integers(1, 3)))
        inputs = inputs.astype(rng.choice(["i2", "f4"]))
        if seed % 10 == 0:
            with pytest.raises(torch.OutOfMemoryError, match="no room"):
                fed.run(DeviceNetwork(failing), inputs)
        network, factor = (double, 2) if seed % 2 else (negative, -1)
        np.testing.assert_array_equal(fed.run(network, inputs), factor * inputs, strict=True)

    with ThreadPoolExecutor(8) as readers:
        list(readers.map(check, range(200)))
    assert len(built) == 1


def test_the_cnn_runs_wholly_on_its_device_and_its_own_weights_stay_behind():
    model = CNNModel(QCNet(0.03))
    features = model.features.network.apply(torch.empty(3, 256, 256, 4, device=META).byte())
    assert (features.device, features.shape[:2]) == (META, (3, 25))
    sent = pickle.loads(pickle.dumps(model))
    assert not sent.features.network._built
    assert all(weight.is_cpu for weight in [*model.module.parameters(), *sent.module.parameters()])


def test_both_scorers_run_wholly_on_their_device(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    beliefs = DeviceNetwork(load().encoder.weights._frozen)
    assert beliefs.apply(torch.empty(2, 64, 64, 3, device=META).byte()).device == META
    area = load(Path(__file__).parents[1] / "samples/0.1.0/scorer.ckpt").encoder
    assert area._running.apply(torch.empty(2, 4, 64, 64, device=META).byte()).device == META
    assert all(weight.is_cpu for weight in area.network.parameters())


@pytest.mark.parametrize("optimiser", ["sgd", "muon"])
def test_a_training_step_and_validation_run_wholly_on_their_device(optimiser):
    module = QCNet(0.03, optimiser=optimiser).to(META)
    module.log_dict = lambda *_, **__: None
    module.trainer = type("Trainer", (), {"estimated_stepping_batches": 10})()
    targets = torch.zeros(2, dtype=torch.long, device=META)
    module.training_step((torch.empty(2, 4, 100, 100, device=META).byte(), targets), 0).backward()
    made = module.configure_optimizers()
    (made := made if optimiser == "sgd" else made[0][0]).step()
    assert {each.device for state in made.state.values() for each in state.values()} == {META}
    assert module.predict_patches(torch.rand(2, 4, 256, 256)).device == META


@pytest.fixture
def three_cards(monkeypatch):
    """The second has no kernels, as torch finds only when it runs one."""
    ones = torch.ones

    def on_a_card(*shape, device=None):
        if device == CARDS[1]:
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with...")
        return ones(*shape)

    monkeypatch.setattr(devices, "_present", lambda: CARDS)
    monkeypatch.setattr(torch, "ones", on_a_card)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(requests, "_request", None)
    devices._chosen.cache_clear()
    yield
    devices._chosen.cache_clear()


@pytest.mark.parametrize(
    ("name", "used", "too_old"),
    [
        ("auto", "cuda:0, cuda:2", 1),
        ("cuda:2", "cuda:2", 0),
        ("cuda:1", "cpu", 1),
        ("cpu", "cpu", 0),
    ],
)
def test_the_device_is_printed_once_and_an_old_card_is_passed_over(
    three_cards, capsys, name, used, too_old
):
    request_device(name)
    assert ", ".join(map(str, devices.devices())) == used
    devices.best_device()
    said = capsys.readouterr().err
    assert said.count(f"Device: {used}, in ") == 1
    assert said.count("cuda:1 is not used") == said.count("no kernel image") == too_old


@pytest.mark.parametrize(("name", "cause"), [("cuda:7", "finds cuda:0"), ("gpu", "Use auto, cpu")])
def test_a_device_that_is_not_there_is_refused(three_cards, name, cause):
    with pytest.raises(QcnetError, match=cause):
        request_device(name)
        devices.devices()


def test_each_worker_of_a_machine_takes_its_own_card(three_cards, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    workers = [devices._worker_number.__wrapped__() for _ in range(4)]
    monkeypatch.setattr(devices, "_present", lambda: CARDS[::2])
    taken = []
    for pid, worker in enumerate(workers):
        monkeypatch.setattr(devices, "_worker_number", lambda worker=worker: worker)
        requests.adopt(DeviceRequest("auto", ("elsewhere", pid)))
        taken += devices.devices()
    assert taken == CARDS[::2] * 2


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [("cuda:2", 1, ([2], "auto")), ("auto", "auto", ([0, 2], "ddp_spawn"))],
)
def test_training_goes_where_the_device_says(three_cards, name, count, expected):
    request_device(name)
    placed = trainer._placement(TrainerSettings(devices=count), devices.best_device())
    assert (placed["devices"], placed["strategy"]) == expected
    assert (placed["accelerator"], placed["precision"]) == ("cuda", "bf16-mixed")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_many_threads_get_from_the_cards_what_the_cpu_gives():
    torch.manual_seed(0)
    network = CNNModel(QCNet(0.1)).features.network
    images = np.random.default_rng(0).integers(256, size=(12, 9, 256, 256, 4), dtype=np.uint8)
    images //= np.arange(1, 13, dtype=np.uint8).reshape(-1, 1, 1, 1, 1)
    expected = np.stack([network.apply(torch.from_numpy(each)).numpy() for each in images])
    fed = feeder.Feeder([Gpu(each) for each in devices._present()])
    with ThreadPoolExecutor(12) as readers:
        found = np.stack(list(readers.map(lambda each: fed.run(network, each), images)))
    np.testing.assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())

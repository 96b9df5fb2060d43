import numpy as np
import pytest
import torch

from qcnet.imaging.artefacts import CAUSES, with_artefact
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.checkpoints import shipped_scorer
from qcnet.learn.network_file import Checkpoint
from qcnet.nuclei.metrics import Matching
from qcnet.scorer.belief import CELL_PX, MARGIN_PX, artefact_chances, instances
from qcnet.scorer.network import BeliefNetwork, FrozenNetwork

RGB, LABELS = draw_tissue((160, 160), 0.5, seed=5, glass=False)


@pytest.fixture(scope="module")
def network():
    checkpoint = Checkpoint.read(shipped_scorer())
    return checkpoint.restored("scorer", lambda saved: BeliefNetwork(saved["width"]))


@pytest.fixture
def frozen(network, monkeypatch):
    monkeypatch.setattr("qcnet.scorer.network.fast_dtype", lambda _: torch.float32)
    return FrozenNetwork(network)


def differ(first, second):
    """The largest difference between bytes, which may be signed."""
    return np.abs((first - second).view(np.int8).astype(int)).max()


def test_freezing_changes_neither_the_belief_nor_the_network(network, frozen):
    with torch.no_grad():
        maps, cells = network(torch.from_numpy(RGB[None]))
    (belief,) = frozen(RGB[None])
    assert differ(belief.maps[..., 0], maps[0, ..., 0].numpy()) <= 5  # at the cut to zero
    assert differ(belief.artefacts, cells[0, ..., : len(CAUSES)].numpy()) <= 1
    assert any(isinstance(layer, torch.nn.BatchNorm2d) for layer in network.modules())


def test_bfloat16_finds_the_same_nuclei(network, frozen, monkeypatch):
    monkeypatch.setattr("qcnet.scorer.network.fast_dtype", lambda _: torch.bfloat16)
    found = (
        instances(each(RGB[None, :96, :96])[0].maps) for each in (FrozenNetwork(network), frozen)
    )
    assert Matching.of_labels(*found).tally().pq > 0.93


def test_nothing_beyond_the_margin_matters(frozen):
    start, stop = CELL_PX + MARGIN_PX, 96
    window = np.s_[CELL_PX : stop + MARGIN_PX]
    altered = 255 - RGB
    altered[window, window] = RGB[window, window]
    first, second = frozen(np.stack([RGB, altered]))
    inner, cells = np.s_[start:stop], np.s_[start // CELL_PX : stop // CELL_PX]
    assert differ(first.maps[inner, inner], second.maps[inner, inner]) == 0
    for name in ("artefacts", "glass", "novelty"):
        assert differ(*(getattr(each, name)[cells, cells] for each in (first, second))) == 0


@pytest.mark.parametrize(("height", "width"), [(1, 1), (17, 50), (48, 16)])
def test_any_size_goes_in(frozen, height, width):
    (belief,) = frozen(RGB[None, :height, :width])
    assert belief.maps.shape == (height, width, 4)
    assert belief.artefacts.shape == (-(-height // 16), -(-width // 16), len(CAUSES))


def test_it_runs_wholly_on_its_device(network):
    rgb = torch.zeros(2, 40, 24, 3, dtype=torch.uint8, device="meta")
    assert FrozenNetwork(network, "meta").run(rgb).is_meta


def test_the_shipped_weights_find_nuclei_and_pass_sound_tissue_and_glass(frozen):
    tissue, glass = frozen(np.stack([RGB, np.full_like(RGB, 243)]))
    assert Matching.of_labels(instances(tissue.maps), LABELS).tally().pq > 0.6
    assert not instances(glass.maps).any()
    assert tissue.glass.mean() < 50 < 200 < glass.glass.mean()
    assert all(artefact_chances(each.artefacts, each.glass).max() < 0.2 for each in (tissue, glass))


@pytest.mark.parametrize("cause", CAUSES)
def test_the_shipped_weights_name_each_artefact(frozen, cause):
    rgb = RGB[:96, :96]
    drawn = [with_artefact(rgb, rgb[::-1], cause, np.random.default_rng(n)) for n in range(6)]
    beliefs = frozen(np.stack([image for image, _ in drawn]))
    votes = sum(belief.artefacts.sum((0, 1)) for belief in beliefs)
    assert CAUSES[votes.argmax()] == cause

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.segmentation import clear_border

from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.metrics import Matching, dice
from qcnet.scorer.pretrain_data import Crops, Tile, crowded
from qcnet.scorer.rival_segmenters import RIVALS

TILE = Tile.of(*draw_tissue((400, 360), 0.25, seed=3, glass=False))


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_every_target_moves_with_the_image(seed):
    painted = Tile.of(np.dstack([np.where(TILE.labels, 60, 240).astype(np.uint8)] * 3), TILE.labels)
    batch = Crops([([painted], 1)], 64, seed, restaining=0)[range(1)]
    views, maps, offsets, weights, labels = (each[0].numpy() for each in batch)
    assert dice(maps[0] > 0.5, labels > 0) > 0.93 and np.array_equal(weights > 0, labels > 0)
    if (labels > 0).mean() > 0.05:
        assert views[1][labels > 0].mean() < views[1][labels == 0].mean() - 30
    whole = clear_border(labels, mask=ndimage.binary_erosion(maps[2] == 1, iterations=2))
    for number in np.flatnonzero(np.bincount(whole.ravel())[1:] > 30) + 1:
        pixels = np.argwhere(labels == number)[:, ::-1]
        assert np.abs(pixels + offsets[:, labels == number].T - pixels.mean(0)).max() < 1


def test_crowding_adds_nuclei_and_leaves_the_others_whole():
    denser = crowded(TILE, np.random.default_rng(0))
    tally = Matching.of_labels(denser.labels, TILE.labels).tally()
    assert tally.iou == tally.true == TILE.nuclei < denser.nuclei
    pasted = (denser.labels > 0) & (TILE.labels == 0)
    assert denser.rgb[pasted, 0].mean() < TILE.rgb[pasted, 0].mean() - 20


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_s_best_output_decodes_to_the_nuclei(name):
    rows, columns = np.mgrid[:48, :48]
    labels = np.zeros((96, 96), np.int32)
    for number, (y, x) in enumerate(np.ndindex(2, 2), 1):
        labels[48 * y :, 48 * x :][:48, :48] = number * (np.hypot(rows - 24, columns - 24) < 13)
    tile = Tile.of(np.full((96, 96, 3), 200, np.uint8), labels)
    batch, rival = Crops([([tile], 1)], 48, 0)[range(1)], RIVALS[name]
    output = torch.zeros(1, rival.outputs, 48, 48, requires_grad=True)
    optimiser = torch.optim.Adam([output], 0.2)
    for _ in range(60):
        optimiser.zero_grad()
        rival.loss(output, batch).backward()
        optimiser.step()
    output = output.detach()
    output[0, 0] -= 9 * (batch.maps[0, 2] < 1)  # the loss leaves what is off the tile alone
    if name == "star":  # and the rays of all but a sample of pixels
        output[0, 1:] = (
            output[0, 1:].flatten(1)[:, output[0, 1].flatten() > 0].mean(1)[:, None, None]
        )
    found = rival.segment(lambda _: output, np.zeros((96, 96, 3), np.uint8))
    assert Matching.of_labels(found[::2, ::2], batch.labels[0].numpy()).tally().f1 > 0.7

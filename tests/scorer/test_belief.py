import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcnet.imaging.artefacts import CAUSES
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.metrics import Matching
from qcnet.scorer.belief import OFFSET_STEP_PX, artefact_chances, instances, patch_novelty
from qcnet.scorer.evidence import Evidence
from qcnet.scorer.own_outlines import believed_footprints
from qcnet.scorer.pretrain_data import Tile

TILE = Tile.of(*draw_tissue((240, 200), 0.5, seed=3, glass=False))


def ideal_maps():
    offsets = TILE.centres[TILE.labels] - np.dstack(np.indices(TILE.labels.shape)[::-1])
    offsets = np.rint(offsets / OFFSET_STEP_PX) * (TILE.labels > 0)[..., None]
    return np.dstack([TILE.maps[..., :2], offsets.astype(np.int8).view(np.uint8)])


MAPS = ideal_maps()


@pytest.mark.parametrize("zoom", [1, 2])
def test_ideal_maps_give_back_touching_nuclei(zoom):
    truth = np.kron(TILE.labels, np.ones((zoom, zoom), int))
    assert Matching.of_labels(instances(MAPS, zoom), truth).tally().pq > 0.92


def test_empty_and_doubtful_maps_have_no_nuclei():
    assert instances(np.zeros((5, 3, 4), np.uint8), 2).tolist() == np.zeros((10, 6)).tolist()
    doubtful = MAPS.copy()
    doubtful[..., 0] = np.minimum(MAPS[..., 0], 125)
    assert not instances(doubtful).any()


@settings(max_examples=20)
@given(st.integers(0, 90), st.integers(0, 130))
def test_a_nucleus_is_the_same_through_any_window(top, left):
    noisy = MAPS.copy()
    noise = np.random.default_rng(0).integers(-4, 5, noisy[..., 2:].shape, np.int8)
    noisy[..., 2:] += noise.view(np.uint8)
    window = np.s_[top : top + 110, left : left + 110]
    whole, part = instances(noisy)[window][24:-24, 24:-24], instances(noisy[window])[24:-24, 24:-24]
    assert Matching.of_labels(part, whole).tally().pq == 1


def cells(spoilt, bare, cause="fold"):
    """Of a hundred cells, some with an artefact and some of glass."""
    artefacts, glass = np.zeros((100, len(CAUSES)), np.uint8), np.zeros(100, np.uint8)
    artefacts[:spoilt, CAUSES.index(cause)], glass[100 - bare :] = 255, 255
    return artefacts.reshape(10, 10, -1), glass.reshape(10, 10)


@pytest.mark.parametrize(
    ("spoilt", "bare", "flagged"),
    [(0, 0, False), (15, 0, False), (50, 0, True), (10, 90, True), (1, 99, False), (0, 100, False)],
)
def test_only_the_share_of_what_is_not_glass_counts(spoilt, bare, flagged):
    chances = artefact_chances(*cells(spoilt, bare))
    assert [CAUSES[n] for n in np.flatnonzero(chances > 0.5)] == ["fold"] * flagged


def test_cells_outside_the_patch_do_not_count():
    artefacts, glass = cells(50, 0)
    lower_half = np.repeat([0.0, 1.0], 50).reshape(10, 10)
    assert artefact_chances(artefacts, glass, lower_half).max() < 0.01
    assert patch_novelty(artefacts.max(2), glass, lower_half) == 0
    assert patch_novelty(artefacts.max(2), glass) > 1


def test_decoding_needs_no_torch():
    check = "import sys, qcnet.scorer.belief; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_believed_nuclei_as_a_candidate_are_measured_as_a_copy_of_them_is():
    believed, other = believed_footprints(MAPS, (240, 200)), Footprints.of_labels(TILE.labels)
    same, copied = (
        Evidence(MAPS, [believed, other, last], 0.25).features
        for last in (believed, replace(believed))
    )
    np.testing.assert_allclose(same, copied, atol=1e-6)

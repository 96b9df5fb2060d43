import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.cnn.augment import Augmentation

Y, X = np.mgrid[:256, :256]
RULER = np.stack([X, Y, np.full_like(X, 200)], axis=-1).astype(np.uint8)
"""Each pixel holds its own position, so a crop shows where it came from."""


def crop(seed, rgb, mask, **settings):
    return Augmentation(**settings)(rgb, mask, seed)


@given(st.integers(0, 2**31))
def test_a_crop_has_no_black_corner_and_its_mask_stays_on_it(seed):
    result = crop(
        seed, RULER, np.where(X < 128, 255, 0).astype(np.uint8), stain_scale=0, stain_shift=0
    )
    assert result.shape == (100, 100, 4)
    assert (result[..., 2] == 200).all()
    assert set(np.unique(result[..., 3])) <= {0, 255}
    assert (result[..., 0][result[..., 3] > 0] <= 128).all()
    assert (result[..., 0][result[..., 3] == 0] >= 127).all()


def test_crops_take_every_orientation_at_true_scale_from_all_over_the_patch():
    angles, mirrored, centres = [], [], []
    for seed in range(300):
        at = crop(seed, RULER, RULER[..., 0], stain_scale=0, stain_shift=0)[..., :2].astype(float)
        across, down = (at[0, -1] - at[0, 0]) / 99, (at[-1, 0] - at[0, 0]) / 99
        assert np.allclose([across @ across, down @ down, across @ down], [1, 1, 0], atol=0.04)
        angles.append(np.degrees(np.arctan2(across[1], across[0])))
        mirrored.append(np.linalg.det([across, down]) < 0)
        centres.append(at[50, 50])
    assert np.histogram(angles, 12, (-180, 180))[0].min() > 10
    assert 0.4 < np.mean(mirrored) < 0.6
    assert np.min(centres) < 60 and np.max(centres) > 195


def test_jitter_changes_colours_and_not_the_mask():
    rgb, mask = (
        np.full((256, 256, 3), (150, 80, 160), np.uint8),
        (X // 16 % 2 * 255).astype(np.uint8),
    )
    jittered, plain = crop(1, rgb, mask), crop(1, rgb, mask, stain_scale=0, stain_shift=0)
    assert np.array_equal(jittered[..., 3], plain[..., 3])
    assert (plain[..., :3] == rgb[0, 0]).all()
    assert (jittered[..., :3] != plain[..., :3]).any()

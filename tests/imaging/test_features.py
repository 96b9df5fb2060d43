import cv2
import numpy as np
import pytest
from scipy import ndimage, stats

from qcnet.imaging.features import FEATURE_NAMES, patch_features


def test_features_match_scipy():
    noise = np.random.default_rng(0).gamma(2, 40, (256, 256, 3))
    rgb = ndimage.gaussian_filter(noise, (1, 1, 0)).clip(0, 255).astype(np.uint8)
    found = dict(zip(FEATURE_NAMES, patch_features(rgb), strict=True))
    assert len(found) == 38
    for name, channel in {"red": rgb[..., 0], "blue": rgb[..., 2]}.items():
        slopes = [ndimage.sobel(channel.astype(float), axis, mode="mirror") for axis in (0, 1)]
        for kind, image in {
            "intensity": channel,
            "gradient": np.rint(np.hypot(*slopes) / 4),
        }.items():
            values = image.ravel().astype(float)
            shares = np.unique(values, return_counts=True)[1] / values.size
            expected = {
                "mean": values.mean(),
                "sd": values.std(),
                "skewness": stats.skew(values),
                "kurtosis": stats.kurtosis(values),
                "entropy": stats.entropy(shares, base=2),
                "energy": np.square(shares).sum(),
            }
            for statistic, value in expected.items():
                assert found[f"{name}_{kind}_{statistic}"] == pytest.approx(value, rel=5e-3)
        assert found[f"{name}_intensity_min"] == channel.min()
        assert found[f"{name}_intensity_max"] == channel.max()
        edges = cv2.Canny(np.ascontiguousarray(channel), 70, 90, apertureSize=5)
        assert found[f"{name}_canny_count"] == np.count_nonzero(edges) > 0
    assert found["green_sd"] == pytest.approx(rgb[..., 1].std())


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_constant_patch_has_finite_features(level):
    assert np.isfinite(patch_features(np.full((256, 256, 3), level, np.uint8))).all()


def test_features_are_the_same_wherever_the_arrays_lie():
    rgb, held, found = (
        np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype="u1"),
        [],
        set(),
    )
    for size in range(60):
        held.append(bytearray(150_000 + 8 * size))  # moves the next allocations
        found.add(patch_features(rgb // 3).tobytes())
    assert len(found) == 1

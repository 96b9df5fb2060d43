import cv2
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.slides.masks import nuclei_in
from qcnet.slides.reader import Slide

Y, X = np.mgrid[:200, :300] % 50 - 24.3
DEPTH = 11 - np.hypot(X, Y)
"""Inside the nearest of 24 discs."""
DISCS = (DEPTH > 0).astype(np.float32)
NOISE = np.random.default_rng(0).normal(0, 0.3, DISCS.shape)
PROBABILITIES = 1 / (1 + np.exp(-DEPTH / 3 + NOISE))

SMOOTHED = {
    "antialiased": lambda: np.clip(DEPTH + 0.5, 0, 1),
    "blurred": lambda: cv2.GaussianBlur(DISCS, None, 1.5),
    "enlarged": lambda: cv2.resize(DISCS[::2, ::2].copy(), (300, 200)),
    "once a JPEG": lambda: (
        cv2.imdecode(cv2.imencode(".jpg", np.uint8(DISCS * 255))[1], cv2.IMREAD_GRAYSCALE) / 255
    ),
}
DEPTHS = [
    lambda shares: np.rint(shares * 255).astype(np.uint8),
    lambda shares: np.rint(shares * 65535).astype(np.uint16),
    lambda shares: shares.astype(np.float32),
]


@pytest.mark.parametrize("stored", DEPTHS)
@pytest.mark.parametrize("kind", SMOOTHED)
def test_smoothed_mask_is_cut_at_half(kind, stored):
    assert nuclei_in(stored(SMOOTHED[kind]())).areas == pytest.approx([121 * np.pi] * 24, rel=0.05)


@pytest.mark.parametrize("stored", DEPTHS)
def test_probabilities_need_a_threshold(stored):
    with pytest.raises(SlideError, match=r"The mask is a map of probabilities.*threshold"):
        nuclei_in(stored(PROBABILITIES))
    area = nuclei_in(stored(PROBABILITIES), 0.8).areas.sum()
    assert area == pytest.approx((PROBABILITIES > 0.8).sum(), rel=0.02)


def test_a_threshold_leaves_numbered_nuclei_alone_and_cannot_mend_interpolated_ones():
    labels = cv2.connectedComponents(np.uint8(DISCS))[1].astype(np.uint16) * 20
    assert len(nuclei_in(labels, 0.5)) == 24
    with pytest.raises(SlideError, match="nearest neighbour"):
        nuclei_in(cv2.resize(labels, (600, 400)), 0.5)


@pytest.mark.parametrize("step", [1, 4, 8])
def test_real_crowded_nuclei_are_not_taken_for_probabilities(real_data, step):
    for path in sorted((real_data / "monuseg" / "truth").iterdir())[:: 6 // step + 1]:
        labels = np.asarray(Image.open(path))[::step, ::step]
        for stored in (labels, labels.astype(np.uint8)):
            assert nuclei_in(stored).areas.sum() == np.count_nonzero(stored)


@pytest.mark.parametrize(
    ("row", "ids"),
    [
        ([32767, 0, -32768, 0, -2, 0, -1], ["32767", "32768", "65534", "65535"]),
        ([-1, -1, 0, 7, -1, 8, 0], ["7", "8"]),
        ([-9999, -9999, 7, -9999], ["7"]),
    ],
)
def test_negative_values_are_ids_that_wrapped_unless_there_is_only_one(row, ids):
    assert nuclei_in(np.int16([row]).repeat(3, 0).repeat(3, 1)).ids.tolist() == ids


SAVED = {
    "tiled.tif": lambda path, a: tifffile.imwrite(path, a, tile=(256, 256), compression="zstd"),
    "plain.tif": tifffile.imwrite,
    "plain.npy": np.save,
    "chunked.zarr": lambda path, a: zarr.create_array(path, data=a, chunks=(512, 512)),
}


@pytest.mark.parametrize("name", SAVED)
def test_large_mostly_blank_files_follow_the_same_rules(nuclei, tmp_path, name):
    Image.new("1", (2100, 2100), 1).save(tmp_path / "slide.png")
    slide, image = Slide(tmp_path / "slide.png", 0.25), np.zeros((2100, 2100), np.uint8)
    image[1700:1900, 900:1200] = DEPTHS[0](SMOOTHED["blurred"]())
    SAVED[name](tmp_path / f"smoothed {name}", image)
    assert len(nuclei(f"smoothed {name}", slide=slide)) == 24
    image[1700:1900, 900:1200] = DEPTHS[0](PROBABILITIES)
    SAVED[name](tmp_path / name, image)
    with pytest.raises(SlideError, match=f"{name} is a map of probabilities"):
        nuclei(name, slide=slide)
    for threshold in (0.3, 0.7):  # the second time, under a warm cache
        found = nuclei(name, slide=slide, threshold=threshold)
        assert found.areas.sum() == (image > 255 * threshold).sum()

"""The segmenter's Dice by gain, and its speed beside scikit-image's Chan–Vese.

python -m benchmarks.segmenter DATA/monuseg
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from skimage.segmentation import chan_vese

from benchmarks.timing import machine, report, side_by_side
from qcnet.imaging.resize import resize
from qcnet.nuclei.metrics import dice
from qcnet.segmenter.calibration import SURVEY_MPP, calibrate, normalise, transmittance
from qcnet.segmenter.segment import DEFAULT_SETTINGS, segment
from qcnet.slides.reader import Slide
from qcnet.slides.segmented import segmented

GAINS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
MPP = 0.25


def patch_dice(mask: np.ndarray, truth: np.ndarray, side: int) -> list[float]:
    return [
        dice(mask[y : y + side, x : x + side], truth[y : y + side, x : x + side])
        for y in range(0, truth.shape[0], side)
        for x in range(0, truth.shape[1], side)
    ]


def accuracy(paths: list[Path], side: int) -> None:
    """Mean Dice over patches, by way of the candidates that `qcnet predict` uses."""
    scores = []
    with tempfile.TemporaryDirectory() as cache:
        for path in paths:
            slide = Slide(path, MPP)
            truth = cv2.imread(str(path.parents[1] / "truth" / path.name), cv2.IMREAD_UNCHANGED) > 0
            candidates = segmented(slide, GAINS, Path(cache))
            scores.append([patch_dice(each.mask(slide.box), truth, side) for each in candidates])
    table = np.concatenate(scores, axis=1)
    print(f"\nMean Dice over {table.shape[1]} patches of {side} px")
    for gain, row in zip(GAINS, table, strict=True):
        print(f"  gain {gain:<16}{row.mean():.3f}")
    print(f"  {'best for each patch':<21}{table.max(axis=0).mean():.3f}")


def seeded(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The segmenter's haematoxylin image at its working resolution, and its seeds at gain 1."""
    working, survey = (
        resize(rgb, (int(rgb.shape[1] * MPP / mpp), int(rgb.shape[0] * MPP / mpp)))
        for mpp in (DEFAULT_SETTINGS.working_mpp, SURVEY_MPP)
    )
    calibration, _ = calibrate(survey, SURVEY_MPP)
    light = transmittance(normalise(working, calibration))
    return light.astype(np.float32), np.where(light <= calibration.threshold, 1, -1).astype("f4")


def speed(paths: list[Path], repeats: int) -> None:
    """Chan–Vese is given the same resolution and seeds, in float32, and only it is timed.

    The segmenter is timed from full-size RGB to full-size labels, declumping included.
    """
    tiles = [(slide := Slide(path, MPP)).read(slide.box) for path in paths]
    starts = [seeded(rgb) for rgb in tiles]

    def baseline(**settings: int) -> None:
        for light, seeds in starts:
            chan_vese(light, init_level_set=seeds, **settings)

    seconds = side_by_side(
        {
            "Chan–Vese, default mu 0.25 and tol 0.001": baseline,
            "Chan–Vese, stopped after 10 iterations": lambda: baseline(max_num_iter=10),
            "qcnet, one gain": lambda: [segment(rgb, MPP, [1.0]) for rgb in tiles],
            "qcnet, two gains": lambda: [segment(rgb, MPP, [0.7, 1.0]) for rgb in tiles],
            "qcnet, eight gains": lambda: [segment(rgb, MPP, GAINS) for rgb in tiles],
        },
        repeats,
    )
    pixels = sum(rgb.shape[0] * rgb.shape[1] for rgb in tiles)
    report(f"{len(tiles)} tiles at 40×, one thread", seconds, pixels / 1e6, "Mpx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with images/ and truth/, at 0.25 µm/px")
    parser.add_argument("--patch_px", type=int, default=250)
    parser.add_argument("--tiles", type=int, default=3, help="how many images to time")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    paths = sorted((options.data / "images").glob("*.png"))
    print(machine())
    accuracy(paths, options.patch_px)
    speed(paths[:: max(1, len(paths) // options.tiles)][: options.tiles], options.repeats)


if __name__ == "__main__":
    main()

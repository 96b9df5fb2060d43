"""qcnet's augmentation against the stock albumentations pipeline, on one core."""

import cv2
import numpy as np

from benchmarks.timing import machine, report, side_by_side
from qcnet.cnn.augment import Augmentation, albumentations
from qcnet.imaging.synthetic import draw_tissue

CROPS = 1000


def main():
    cv2.setNumThreads(1)
    rgb, labels = draw_tissue((1024, 1024), 0.5, np.random.default_rng(0))
    middle = np.s_[384:640, 384:640]
    rgb, mask = rgb[middle].copy(), (labels[middle] > 0).astype(np.uint8)
    stock = albumentations.Compose(
        [
            albumentations.Rotate(45, crop_border=True, p=1),
            albumentations.RandomCrop(100, 100),
            albumentations.HEStain(method="preset", p=1),  # its fastest method
            albumentations.D4(),
        ]
    )
    ours = Augmentation()
    rivals = {
        "Rotate, RandomCrop, HEStain, D4": lambda: [
            stock(image=rgb, mask=mask) for _ in range(CROPS)
        ],
        "qcnet": lambda: [ours(rgb, mask, seed) for seed in range(CROPS)],
    }
    report(f"Augmentation on one core of {machine()}", side_by_side(rivals), CROPS, "crops")


if __name__ == "__main__":
    main()

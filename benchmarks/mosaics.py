"""Build slides with known tissue classes from the osteosarcoma fields of Leavey et al. (2019).

    python -m benchmarks.mosaics OSTEOSARCOMA_FOLDER OUT

Each slide is a mosaic of fields, and no field is in two slides. A field's one label covers all of
it, except for blank glass, which is found by its brightness.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnet.core.files import atomic, write_text
from qcnet.formats.pyramid import write_pyramid
from qcnet.formats.table import read_table, write_table

MPP = 1.0  # the fields were taken at 10×, and record no resolution
CLASSES = {"Viable": 0, "Non-Viable-Tumor": 1, "Non-Tumor": 3}
BACKGROUND = 2
GLASS_LEVEL = 235
ROWS, COLUMNS = 2, 3


def fields(folder: Path) -> list[tuple[Path, str]]:
    """Each field's image and label."""
    table = read_table(folder / "labels.csv", "id")
    images = {path.stem: path for path in (folder / "images").iterdir()}
    rows = (dict(zip(table.header, cells, strict=True)) for _, cells in table.rows)
    return [(images[row["id"]], row["label"]) for row in rows]


def glass(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """True where every channel, averaged over 16 µm, is nearly as bright as blank glass (245)."""
    return cv2.blur(rgb, (17, 17)).min(axis=2) >= GLASS_LEVEL


def build(folder: Path, out: Path, seed: int = 0) -> Path:
    """Write the slides, their class masks, a config that names the classes, and the manifest."""
    found = fields(folder)
    deal = np.random.default_rng(seed).permutation(len(found))
    rows = []
    for number in range(len(found) // (ROWS * COLUMNS)):
        own = [found[index] for index in deal[number * ROWS * COLUMNS :][: ROWS * COLUMNS]]
        pixels = [np.asarray(Image.open(path).convert("RGB")) for path, _ in own]
        masks = [
            np.where(glass(rgb), BACKGROUND, CLASSES[label]).astype(np.uint8)
            for rgb, (_, label) in zip(pixels, own, strict=True)
        ]
        slide, truth = f"slides/mosaic_{number:02}.tif", f"truth/mosaic_{number:02}.png"
        write_pyramid(out / slide, _laid_out(pixels), MPP)
        with atomic(out / truth) as draft:
            Image.fromarray(_laid_out(masks)).save(draft)
        rows.append((slide, truth, " ".join(path.stem for path, _ in own)))
    write_text(out / "classes.yaml", "classes: [viable, necrotic, background, non-tumour]\n")
    write_table(out / "manifest.csv", ("slide", "truth", "fields"), rows)
    return out / "manifest.csv"


def _laid_out(images: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    return np.vstack([np.hstack(images[row::ROWS]) for row in range(ROWS)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Build mosaic slides with known tissue classes.")
    parser.add_argument("data", type=Path, help="holds labels.csv and images/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="deals the fields to the slides")
    arguments = parser.parse_args()
    manifest = build(arguments.data, arguments.out, arguments.seed)
    configs = f"--config sampling --config {arguments.out / 'classes.yaml'}"
    print(f"Now run: qcnet sampling {manifest} {configs} --out {arguments.out / 'study'}")


if __name__ == "__main__":
    main()

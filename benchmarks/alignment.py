"""How often the alignment check passes good candidates and names each fault, on real images."""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from qcnet.slides.alignment import check_alignment
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide


def faulty(mask: np.ndarray, other: np.ndarray) -> dict[str, tuple[str, np.ndarray]]:
    """For each fault, what it should be called and the mask it gives."""
    height, width = mask.shape
    halved = np.pad(mask[::2, ::2], ((0, height // 2), (0, width // 2)))
    return {
        "half scale": ("scale", halved),
        "double scale": ("scale", mask.repeat(2, 0).repeat(2, 1)[:height, :width]),
        "offset by (64, 96)": ("offset", np.pad(mask, ((96, 0), (64, 0)))[:height, :width]),
        "swapped axes": ("axes", mask.T),
        "another slide's": ("unrelated", other),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with images/, truth/ and gain*/")
    parser.add_argument("--faults_of", nargs="*", default=["truth", "gain1.0"])
    arguments = parser.parse_args()
    images = sorted((arguments.data / "images").iterdir())
    folders = [*sorted(arguments.data.glob("gain*")), arguments.data / "truth"]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    seconds: dict[bool, list[float]] = defaultdict(list)

    def judge(slide: Slide, path: Path, row: str, expected: str | None) -> None:
        start = time.process_time()
        result = check_alignment(slide, open_import(path, slide, scratch))
        seconds[result.ok].append(time.process_time() - start)
        if result.ok:
            counts[row]["passed" if result.message.startswith("lines") else "too few nuclei"] += 1
        else:
            counts[row]["refused" if result.fault == expected else "refused, misnamed"] += 1

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for image, other in zip(images, np.roll(images, 7), strict=True):
            slide = Slide(image, mpp=0.25)
            for folder in folders:
                judge(slide, folder / f"{image.stem}.png", "aligned", None)
            for source in arguments.faults_of:
                masks = [
                    np.asarray(Image.open(arguments.data / source / f"{each.stem}.png")) > 0
                    for each in (image, other)
                ]
                for row, (expected, mask) in faulty(*masks).items():
                    Image.fromarray(mask).save(scratch / "mask.png", compress_level=0)
                    judge(slide, scratch / "mask.png", row, expected)
    for row, outcomes in counts.items():
        print(f"{row:<20}", ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))
    for ok, taken in seconds.items():
        print(f"median CPU time to {'pass' if ok else 'refuse'}: {np.median(taken) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()

"""How often a resolution is doubted: as stated, and when it is misstated by a factor of two.

python -m benchmarks.resolution MANIFEST...
"""

import sys
from collections import Counter

import numpy as np

from qcnet.slides.reader import Slide
from qcnet.slides.scale import resolution_doubt
from qcnet.study.manifest import listed_slides

MOST_SLIDES = 60
FACTORS = {"as stated": 1, "mpp halved": 0.5, "mpp doubled": 2}


def main(manifests: list[str]) -> None:
    for manifest in manifests:
        entries = listed_slides([manifest])
        entries = entries[:: -(-len(entries) // MOST_SLIDES)]
        doubted, named = Counter(), []
        for entry in entries:
            stated = Slide(entry.path, entry.mpp)
            corners = np.mgrid[: stated.width : 256, : stated.height : 256].reshape(2, -1).T
            for case, factor in FACTORS.items():
                if doubt := resolution_doubt(Slide(entry.path, stated.mpp[0] * factor), corners):
                    doubted[case] += 1
                    named += [f"  {entry.id}: {doubt}"] * (factor == 1)
        counts = ", ".join(f"{case} {doubted[case]}" for case in FACTORS)
        print(f"{manifest}, doubted of {len(entries)}: {counts}", *named, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])

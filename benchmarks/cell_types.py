"""Whether merging loses one type of cell more than the others.

    python -m benchmarks.cell_types MANIFEST TYPES RESULTS

RESULTS is the `--out` of `qcnet predict` on the manifest, which has a `truth` column. The folder
TYPES has a CSV file for each slide, whose first two columns are a label of the truth and its type.
"""

import argparse
import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import shapely

from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei
from qcnet.study.manifest import listed_slides
from qcnet.study.slide import Sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("manifest", "types", "results"):
        parser.add_argument(name, type=Path)
    arguments, true, found = parser.parse_args(), Counter[str](), {}
    for entry in listed_slides([arguments.manifest]):
        opened = Sources.of(entry, arguments.results / "cache").open()
        box, truth = opened.slide.box, opened.truth.nuclei(opened.slide.box)
        with (arguments.types / f"{entry.id}.csv").open() as file:
            named = {row[0]: row[1] for row in csv.reader(file)}
        types = np.array([named[each] for each in truth.ids])
        true.update(types.tolist())
        sets = {n: c.nuclei(box) for n, c in zip(entry.candidates, opened.candidates, strict=True)}
        table = pq.read_table(arguments.results / entry.id / "nuclei.parquet")
        sets["merged"] = Nuclei.of(shapely.from_wkb(table["geometry"].to_pylist()))
        for name, nuclei in sets.items():
            partners = Matching.within(nuclei, truth, box).partners
            found.setdefault(name, Counter()).update(types[partners[partners >= 0]].tolist())
    print(f"| Recall | {' | '.join(f'{kind} ({count:,})' for kind, count in true.items())} |")
    print(f"|---|{'--:|' * len(true)}")
    for name, counts in found.items():
        print(f"| {name} | {' | '.join(f'{counts[kind] / true[kind]:.3f}' for kind in true)} |")


if __name__ == "__main__":
    main()

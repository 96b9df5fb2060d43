"""Writing, importing and querying a GeoJSON file of generated nuclei."""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
import tifffile

from benchmarks.timing import machine
from qcnet.core.geometry import Box
from qcnet.formats.qupath_writer import write_features
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide

PITCH_PX, VERTICES = 40, 32


def nuclei(rows: int) -> Iterator[np.ndarray]:
    """A square of uneven outlines at the density of a tumour, a row at a time."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    for row in range(rows):
        centres = (np.c_[np.arange(rows), np.full(rows, row)] + 0.5) * PITCH_PX
        yield shapely.polygons(centres[:, None] + rng.uniform(11, 15, (rows, VERTICES, 1)) * circle)


def sparse_slide(path: Path, side: int) -> Slide:
    tiles = (np.zeros((512, 512, 3), np.uint8) if i == 0 else None for i in range(side**2))
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype="u1", tile=(512, 512))
    return Slide(path, mpp=0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuclei", type=int, default=200_000)
    rows = round(parser.parse_args().nuclei ** 0.5)
    side, count = rows * PITCH_PX, rows**2
    print(f"{machine()}; CPU time; {count:,} nuclei of {VERTICES} vertices")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        slide, path = sparse_slide(folder / "slide.tif", side), folder / "nuclei.geojson"
        writing = 0.0
        with write_features(path, slide.bounds) as writer:
            for batch in nuclei(rows):
                start = time.process_time()
                writer.nuclei(batch, "nucleus")
                writing += time.process_time() - start
        print(f"export {writing:.1f} s, {path.stat().st_size / 1e6:,.0f} MB")
        for step in ("import", "reopen"):
            start = time.process_time()
            candidate = open_import(path, slide, folder)
            print(f"{step} {time.process_time() - start:.3f} s")
        print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")

        corners = np.random.default_rng(0).integers(0, max(1, side - 2560), (100, 2)).tolist()
        queries = {
            "mask of 512 px at 256": lambda x, y: candidate.mask(Box(x, y, 512, 512), (256, 256)),
            "viewport of 4,000 nuclei": lambda x, y: (
                candidate.nuclei(Box(x, y, 2500, 2500)).outlines
            ),
        }
        for title, query in queries.items():
            start = time.process_time()
            for x, y in corners:
                query(x, y)
            print(f"{title} {(time.process_time() - start) / len(corners) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()

"""Time and memory of `qcnet predict` on a sparse 100,000 × 80,000 px slide.

Each job is the real command with the shipped scorer, in a new process and with a cold cache.

    python -m benchmarks.whole_slide [--area 42] [--nuclei 2000000]
"""

import argparse
import csv
import json
import math
import sys
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
import shapely
import tifffile

from benchmarks.processes import measured
from benchmarks.timing import machine
from qcnet.imaging.resize import resize
from qcnet.imaging.synthetic import draw_tissue
from qcnet.nuclei.polygonise import polygonise

WIDTH, HEIGHT, MPP = 100_000, 80_000, 0.25
TILE_PX, FIELD_PX = 512, 2048
CORNER = 8192  # where the tissue starts, across and down

# Runs the command, and notes which progress bar is open every twentieth of a second.
_WATCHED = """
import json, sys, threading, time
from collections import Counter
from qcnet.cli.main import main
from qcnet.core.progress import running

seconds, done = Counter(), threading.Event()

def watch():
    last, idle = time.perf_counter(), "Starting"
    while not done.wait(0.05):
        bars = [name for name, _, _ in running()]
        idle = "Tables and report" if bars else idle
        seconds[bars[-1] if bars else idle] += (now := time.perf_counter()) - last
        last = now

threading.Thread(target=watch).start()
try:
    status = main(sys.argv[1:])
finally:
    done.set()
print(json.dumps(seconds))
sys.exit(status)
"""


def fields(area_mm2: float) -> list[tuple[int, int]]:
    """The corners of the square fields that make up one compact section of about this area."""
    count = max(1, round(area_mm2 / (FIELD_PX * MPP / 1000) ** 2))
    across = math.ceil(math.sqrt(count))
    return [(CORNER + n % across * FIELD_PX, CORNER + n // across * FIELD_PX) for n in range(count)]


def write_slide(path: Path, rgb: np.ndarray, corners: list[tuple[int, int]]) -> None:
    """A JPEG pyramid that shows `rgb` at each corner. The other tiles are all one tile of glass."""

    def tiles(shrink: int) -> Iterator[bytes]:
        side = FIELD_PX // shrink
        field = resize(rgb, (side, side))
        placed = {(x // shrink, y // shrink) for x, y in corners}
        step = min(side, TILE_PX)
        offsets = list(product(range(0, TILE_PX, step), repeat=2))

        @cache
        def encoded(parts: tuple[tuple[int, int, int, int], ...]) -> bytes:
            tile = np.full((TILE_PX, TILE_PX, 3), 243, np.uint8)
            for x, y, left, top in parts:
                tile[y : y + step, x : x + step] = field[top : top + step, left : left + step]
            return imagecodecs.jpeg8_encode(tile, level=85)

        for top, left in product(*(range(0, each // shrink, TILE_PX) for each in (HEIGHT, WIDTH))):
            cells = ((x, y, (left + x) % side, (top + y) % side) for x, y in offsets)
            yield encoded(
                tuple(c for c in cells if (left + c[0] - c[2], top + c[1] - c[3]) in placed)
            )

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for shrink in (1, 4, 16, 32):
            tiff.write(
                tiles(shrink),
                shape=(HEIGHT // shrink, WIDTH // shrink, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                photometric="ycbcr",
                compression="jpeg",
                subfiletype=int(shrink > 1),
                resolution=(1e4 / MPP / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def write_nuclei(path: Path, outlines: np.ndarray, corners: list[tuple[int, int]]) -> int:
    """QuPath's GeoJSON for the same outlines in each field. Returns how many nuclei it holds."""
    rings = [shapely.get_coordinates(each.exterior).astype(int) for each in outlines]
    feature = (
        '{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[%s]]},'
        '"properties":{"objectType":"detection"}}'
    )
    template = ",\n".join(feature % ",".join(["[%d,%d]"] * len(ring)) for ring in rings)
    points = np.concatenate(rings)
    with path.open("w") as file:
        for number, corner in enumerate(corners):
            file.write(",\n" if number else '{"type":"FeatureCollection","features":[\n')
            file.write(template % tuple((points + corner).ravel().tolist()))
        file.write("\n]}\n")
    return len(rings) * len(corners)


def run(title: str, source: Path, out: Path, *options: str) -> float:
    """Predict, print what it took, and return the seconds for each mm² after starting."""
    job = measured(sys.executable, "-c", _WATCHED, "predict", source, "--out", out, *options)
    taken, main, worker, _ = job
    stages = json.loads(job.last_line)
    with (out / "slides.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert row["status"] == "ok", row["message"]
    area, patches = float(row["tissue_mm2"]), int(row["patches"])
    print(f"\n{title}: {area:.1f} mm², {patches:,} patches, {int(row['nuclei'] or 0):,} nuclei out")
    print(f"  {taken:.1f} s in all, {patches / taken:.1f} patches/s")
    for stage, seconds in stages.items():
        print(f"  {seconds:8.1f} s  {stage}")
    print(f"  peak memory: {main / 1e9:.2f} GB, largest worker {worker / 1e9:.2f} GB", flush=True)
    return (taken - stages["Starting"]) / area


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--area", type=float, default=42, help="mm² of the larger section")
    parser.add_argument("--nuclei", type=int, default=2_000_000, help="in the GeoJSON file")
    arguments = parser.parse_args()
    print(machine())
    rgb, labels = draw_tissue((FIELD_PX, FIELD_PX), MPP, seed=1, glass=False)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rates = []
        for area in (arguments.area / 10, arguments.area) if arguments.area else ():
            write_slide(folder / "slide.tif", rgb, fields(area))
            rates.append(
                run("The scorer's own nuclei", folder / "slide.tif", folder / f"out_{area}")
            )
        if rates:
            print(f"\nSeconds per mm² after starting: {rates[0]:.2f}, then {rates[1]:.2f}")
        if arguments.nuclei:
            # Half-size nuclei, as dense as in a lymph node: 14,000 to the mm².
            rgb, labels = draw_tissue((FIELD_PX, FIELD_PX), 2 * MPP, seed=1, glass=False)
            outlines = shapely.simplify(polygonise(labels), 1.0)
            outlines = outlines[shapely.get_type_id(outlines) == shapely.GeometryType.POLYGON]
            count = math.ceil(arguments.nuclei / len(outlines))
            corners = fields(count * (FIELD_PX * MPP / 1000) ** 2)
            write_slide(folder / "slide.tif", rgb, corners)
            nuclei = write_nuclei(folder / "nuclei.geojson", outlines, corners)
            megabytes = (folder / "nuclei.geojson").stat().st_size / 1e6
            (folder / "slides.csv").write_text("slide,candidate:own\nslide.tif,nuclei.geojson\n")
            title = f"GeoJSON of {nuclei:,} nuclei ({megabytes:,.0f} MB)"
            run(title, folder / "slides.csv", folder / "out")


if __name__ == "__main__":
    main()

"""Importing nuclei: GeoJSON against another checkout, and the time and memory of each format.

Every import runs in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
import zarr

from benchmarks.timing import machine
from qcnet.core.geometry import Box
from qcnet.formats.qupath_writer import write_features
from qcnet.nuclei.nuclei import Nuclei
from tests.formats import layouts

PITCH_PX, VERTICES, BLOCK_PX = 40, 32, 2048

IMPORT = f"""
import json, re, sys, time
from pathlib import Path
from qcnet.core.geometry import Box, Grid
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide

path, slide, cache = Path(sys.argv[1]), Slide(Path(sys.argv[2]), mpp=0.25), Path(sys.argv[3])
wall, cpu = time.perf_counter(), time.process_time()
candidate = open_import(path, slide, cache)
found = {{"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}}
boxes = list(Grid(*slide.size, {BLOCK_PX}, {BLOCK_PX}).touching(slide.box))[: int(sys.argv[4])]
cpu = time.process_time()
for box in boxes:
    candidate.nuclei(box)
found["block"] = (time.process_time() - cpu) / len(boxes)
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())
print(json.dumps(found | {{"memory": int(peak[1]) / 1e3}}))
"""


def imported(path: Path, slide: Path, checkout: Path, blocks: int = 20) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=slide.parent) as cache:
        command = [sys.executable, "-c", IMPORT, path, slide, cache, str(blocks)]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def show(title: str, found: dict[str, float], after: str = "") -> None:
    print(
        f"  {title:<22}{found['wall']:>7.1f} s{found['cpu']:>7.1f} s CPU{found['memory']:>7,.0f} MB"
        f"{found['block'] * 1e3:>7.1f} ms a block  {after}",
        flush=True,
    )


def uneven(rows: int) -> Iterator[Nuclei]:
    """A square of outlines at the density of a tumour, ten rows at a time."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    for first in range(0, rows, 10):
        y, x = np.mgrid[first : min(first + 10, rows), :rows].reshape(2, -1)
        radii = rng.uniform(11, 15, (len(x), VERTICES, 1))
        yield Nuclei.of(shapely.polygons((np.c_[x, y][:, None] + 0.5) * PITCH_PX + radii * circle))


def ellipses(rows: int) -> Iterator[layouts.Cell]:
    blank = np.zeros((PITCH_PX, PITCH_PX), np.uint8)
    masks = [cv2.ellipse(blank.copy(), (20, 20), (15, 10), 7 * n, 0, 360, 1, -1) for n in range(23)]
    for number, (y, x) in enumerate(np.ndindex(rows, rows)):
        yield layouts.Cell(
            number + 1, number % 4 + 1, x * PITCH_PX, y * PITCH_PX, masks[number % 23]
        )


def label_tiles(rows: int) -> Iterator[np.ndarray]:
    """Those ellipses as square tiles of 32 by 32, in reading order."""
    tile, side = layouts.painted(ellipses(32), (32 * PITCH_PX,) * 2), -(-rows // 32)
    return ((tile + 1024 * number) * (tile > 0) for number in range(side**2))


def tiled_tiff(path: Path, rows: int) -> None:
    options = {"tile": (32 * PITCH_PX,) * 2, "compression": "zstd", "dtype": "i4"}
    tifffile.imwrite(path, label_tiles(rows), shape=(rows * PITCH_PX,) * 2, **options)


def chunked_zarr(path: Path, rows: int) -> None:
    shape, chunk = (rows * PITCH_PX,) * 2, 32 * PITCH_PX
    array = zarr.create_array(path, shape=shape, chunks=(chunk, chunk), dtype="i4")
    for place, tile in zip(np.ndindex(array.cdata_shape), label_tiles(rows), strict=True):
        array.blocks[place] = tile[tuple(slice(shape[0] - each * chunk) for each in place)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuclei", type=int, default=200_000)
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--formats", nargs="*", help="time these writers' files, or all, instead")
    options, here = parser.parse_args(), Path(__file__).parents[1]
    rows = round(options.nuclei**0.5)
    side = rows * PITCH_PX
    print(f"{machine()}; {rows**2:,} nuclei; blocks of {BLOCK_PX} px")
    with tempfile.TemporaryDirectory() as name:
        slide = Path(name) / "slide.tif"
        tiles = (np.zeros((512, 512, 3), np.uint8) if i == 0 else None for i in range(side**2))
        tifffile.imwrite(slide, tiles, shape=(side, side, 3), dtype="u1", tile=(512, 512))
        if options.formats is None:
            compare(slide, rows, here, options.against)
            return
        writers = {write.__name__: write for write in layouts.OUTLINES}
        del writers["first_cellvit_json"]
        masks = {"tiled_tiff": (tiled_tiff, "a.tif"), "chunked_zarr": (chunked_zarr, "a.zarr")}
        for title in options.formats or [*writers, *masks]:
            with tempfile.TemporaryDirectory(dir=name) as folder:
                if title in masks:
                    masks[title][0](path := Path(folder) / masks[title][1], rows)
                else:
                    path = Path(folder) / layouts.OUTLINES[writers[title]].name
                    writers[title](path, ellipses(rows), (side, side))
                size = f"file {path.stat().st_size / 1e6:,.0f} MB" if path.is_file() else ""
                show(title, imported(path, slide, here), size)


def compare(slide: Path, rows: int, here: Path, other: Path | None) -> None:
    path, writing = slide.with_name("nuclei.geojson"), 0.0
    with write_features(path, Box(0, 0, rows * PITCH_PX, rows * PITCH_PX)) as writer:
        for nuclei in uneven(rows):
            start = time.process_time()
            writer.nuclei(nuclei, "nucleus")
            writing += time.process_time() - start
    print(
        f"GeoJSON, {VERTICES} vertices: {path.stat().st_size / 1e6:,.0f} MB in {writing:.1f} s CPU"
    )
    ours = imported(path, slide, here)
    show("this checkout", ours)
    if other:
        theirs = imported(path, slide, other.resolve())
        ratios = (theirs[key] / ours[key] for key in ("wall", "cpu"))
        show("the other", theirs, "{:.2f}× the time, {:.2f}× the CPU".format(*ratios))


if __name__ == "__main__":
    main()

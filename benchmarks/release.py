"""The default job against another checkout's, on a JPEG pyramid of real tissue.

    python -m benchmarks.release MANIFEST CHECKOUT [--across 28] [--repeats 1]

The slide is laid out from the manifest's images, which should be at 0.25 µm/px. Each job is
`qcnet predict` with nuclei and all exports, in a new process and with a cold cache.
"""

import argparse
import csv
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import Measured, measured
from benchmarks.real_slide import write_real_slide
from benchmarks.timing import machine


def predicted(checkout: Path, source: Path) -> tuple[Measured, dict[str, str]]:
    """What that checkout's job took, and its row of `slides.csv`."""
    with TemporaryDirectory() as out:
        python = "env", f"PYTHONPATH={checkout.resolve()}", sys.executable, "-P"
        job = measured(*python, "-m", "qcnet", "predict", source, "--out", out)
        with Path(out, "slides.csv").open() as file:
            return job, next(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("checkout", type=Path, help="of the release to compare with")
    parser.add_argument("--across", type=int, default=28, help="patches of tissue, each way")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    checkouts = {"that release": arguments.checkout, "this checkout": Path(__file__).parents[1]}
    print(machine())
    print("\n| Job | | mm² | Nuclei | Seconds | s/mm² | Peak GB, largest worker | Speed |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        manifest = write_real_slide(arguments.manifest, Path(scratch), arguments.across)
        jobs = {"A bare slide": Path(scratch, "slides"), "With a candidate's mask": manifest}
        for title, source in jobs.items():
            turns = [
                [predicted(checkout, source) for checkout in checkouts.values()]
                for _ in range(arguments.repeats)
            ]
            seconds = [statistics.median(turn[n][0].seconds for turn in turns) for n in (0, 1)]
            for name, (job, row), taken in zip(checkouts, turns[0], seconds, strict=True):
                mm2, peaks = float(row["tissue_mm2"]), (job.main_bytes, job.worker_bytes)
                print(
                    f"| {title} | {name} | {mm2:.1f} | {int(row['nuclei']):,} | {taken:.1f} "
                    f"| {taken / mm2:.2f} | {', '.join(f'{each / 1e9:.2f}' for each in peaks)} "
                    f"| {seconds[0] / taken:.2f}× |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""One table of all that users wait for, on a small and a large generated cohort.

    python -m benchmarks.waits [--slides 8] [--steps 200]

Each row is a new process, timed from its start. The rows of a cohort share one study in the order
shown, so each finds the caches that those above it left, as a user's would. Memory is the peak of
the command's own process, plus that of its largest worker. The floor is the time to start Python
and import the one library that the row cannot do without. `benchmarks.peer` has the floor that
decoding and arithmetic set for prediction.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from benchmarks.processes import Measured, measured
from benchmarks.timing import machine
from qcnet.slides.generated import generate_cohort
from qcnet.study.labels import Said
from qcnet.study.study import Study

_SMALL_SLIDES, _SMALL_STEPS = 3, 10
_SMALL_SIZE, _LARGE_SIZE = (1024, 768), (2048, 2048)
_SEED = 2718

_PREDICT = """
import sys, time, numpy as np, qcnet
from qcnet.imaging.synthetic import draw_tissue
model, (rgb, labels) = qcnet.load(), draw_tissue((512, 512), 0.25, seed=1, glass=False)
count = int(sys.argv[1])
images, masks = np.stack([rgb] * count), np.stack([[labels > 0, labels % 2 > 0]] * count)
start = time.perf_counter()
model.predict(images, masks)
print(time.perf_counter() - start)
"""

Row = tuple[str, str | None, Measured]
"""What is waited for, the module whose import is its floor, and what it took."""


def python(code: str, *arguments: object) -> Measured:
    return measured(sys.executable, "-c", code, *arguments)


def qcnet(*arguments: object, **ending) -> Measured:
    return measured(sys.executable, "-m", "qcnet", *arguments, **ending)


@cache
def floor(module: str) -> float:
    return python(f"import {module}").seconds


def answers(output: str) -> bool:
    """Whether the page has printed its address, and serves it."""
    address = re.search(r"(http://\S+)\n", output)
    return bool(address) and not httpx.get(address[1], timeout=60, trust_env=False).is_error


def without_input(folder: Path) -> Iterator[Row]:
    yield "`qcnet --help`", "argparse", qcnet("--help")
    yield "`qcnet train --help`", "jsonargparse", qcnet("train", "--help")
    wrong = qcnet("train", folder, "--out", folder, "--patch_px", "5", status=2)
    yield "A config error", "jsonargparse", wrong
    yield "`import qcnet`", "sys", python("import qcnet")
    yield "`qcnet.load()`, with imports", "torch", python("import qcnet; qcnet.load()")


def on_cohort(manifest: Path, steps: int) -> Iterator[Row]:
    folder = manifest.parent
    call = manifest, "--out", folder / "study"
    yield "`check`", "numpy", qcnet("check", manifest)
    yield "`predict`, first run", "torch", qcnet("predict", *call)
    yield "`predict`, rerun", "numpy", qcnet("predict", *call)
    yield "`label`, until it answers", "fastapi", qcnet("label", *call, "--port", 0, until=answers)
    study = Study.open(manifest, folder / "study")
    rows = np.random.default_rng(0).permutation(len(study))[: len(study) // 2].tolist()
    labels = {study.patch(row): study.classes[number % 2] for number, row in enumerate(rows)}
    study.labels.append(
        [
            Said(study.matcher.view(study.slide(p.slide)), p.x, p.y, label)
            for p, label in labels.items()
        ],
        "benchmark",
    )
    table = folder / "labels.csv"
    yield "`labels --to_csv`", "numpy", qcnet("labels", *call, "--to_csv", table)
    yield "`labels --from_csv`", "numpy", qcnet("labels", *call, "--from_csv", table)
    for learner, module in ("Scorer", "torch"), ("SVM", "sklearn.svm"), ("Forest", "sklearn.tree"):
        done = qcnet("train", *call, "--learner", learner)
        yield f"`train`, {learner}, half the patches labelled", module, done
    budget = "--initial_labels", len(study) // 8, "--labels_per_round", len(study) // 8
    yield "`simulate`, 3 seeds of 3 rounds", "torch", qcnet("simulate", *call, *budget)
    yield "`sampling`, 5 subsets", "sklearn.tree", qcnet("sampling", *call, "--subsets", 5)
    brief = "--trainer.max_epochs", 1, "--generated_tiles", 8, "--max_tiles", 32
    done = qcnet("pretrain", manifest, "--out", folder / "new", "--steps_per_epoch", steps, *brief)
    yield "`pretrain`", "pytorch_lightning", done
    done = python(_PREDICT, len(study))
    yield "`model.predict`, the call alone", None, done._replace(seconds=float(done.last_line))
    print(f"{len(study.slides)} slides, {len(study)} patches, 3 candidates, {steps} steps")


def cells(done: Measured) -> str:
    worker = f" + {done.worker_bytes / 1e6:,.0f}" if done.worker_bytes else ""
    return f"{done.seconds:.2f} | {done.main_bytes / 1e6:,.0f}{worker}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slides", type=int, default=8, help="in the large cohort")
    parser.add_argument("--steps", type=int, default=200, help="of pretraining on it")
    arguments = parser.parse_args()
    print(machine())
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fixed = list(without_input(folder))
        manifest = generate_cohort(
            folder / "small", _SMALL_SLIDES, _SMALL_SIZE, seed=_SEED, flawed=True
        )
        small = list(on_cohort(manifest, _SMALL_STEPS))
        manifest = generate_cohort(
            folder / "large", arguments.slides, _LARGE_SIZE, seed=_SEED, flawed=True
        )
        large = {name: done for name, _, done in on_cohort(manifest, arguments.steps)}
    print("\n| Wait | Small, s | MB | Large, s | MB | Floor, s |\n|---|--:|--:|--:|--:|---|")
    for name, module, done in fixed + small:
        least = f"{floor(module):.2f} (`import {module}`)" if module else ""
        larger = cells(large[name]) if name in large else " | "
        print(f"| {name} | {cells(done)} | {larger} | {least} |")
        if name == "`pretrain`" and arguments.steps > _SMALL_STEPS:
            step = (large[name].seconds - done.seconds) / (arguments.steps - _SMALL_STEPS)
            print(f"| `pretrain`, each further step, at most | | | {step:.3f} | | |")


if __name__ == "__main__":
    main()

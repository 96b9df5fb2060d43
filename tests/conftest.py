"""Fixtures that every part of the suite shares."""

import csv
import os
import random
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_xdist_setupnodes():
    """The test processes share the cores, so each computes in one thread."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")


@pytest.fixture(autouse=True)
def seeded():
    """No test's draws depend on which tests ran before it."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/results.md describes."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def make_cohort():
    """Writes small images with nuclei, two candidates and a manifest, and returns the manifest.

    On dark images `thin` is the truth and `fat` is grown; on pale ones `fat` is the truth and
    `thin` is shrunk. At `--patch_px 64` each 256×192 image has twelve patches.
    """

    def make(folder, slides=6, **columns):
        rows = []
        for number in range(slides):
            rng, dark = np.random.default_rng(number), number % 2 == 0
            truth = np.zeros((192, 256), np.uint8)
            for y, x in np.mgrid[16:192:32, 16:256:32].reshape(2, -1).T:
                centre = int(x + rng.integers(-3, 4)), int(y + rng.integers(-3, 4))
                cv2.circle(truth, centre, int(rng.integers(7, 11)), 255, -1)
            nucleus, tissue = (
                ((60, 30, 110), (200, 110, 170)) if dark else ((130, 95, 175), (235, 180, 215))
            )
            rgb = np.where(truth[..., None], nucleus, tissue) + rng.normal(0, 5, (192, 256, 3))
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
            files = {
                "slide": rgb.clip(0, 255).astype(np.uint8),
                "truth": truth,
                "candidate:thin": truth if dark else cv2.erode(truth, disc),
                "candidate:fat": cv2.dilate(truth, disc) if dark else truth,
            }
            row = {"patient": f"p{number}", "mpp": 0.25}
            for column, pixels in files.items():
                row[column] = f"{column.removeprefix('candidate:')}/s{number}.png"
                (folder / row[column]).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / row[column])
            row |= {column: values[number] for column, values in columns.items()}
            rows.append(row)
        with (folder / "cohort.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return folder / "cohort.csv"

    return make


@pytest.fixture
def small_study(make_cohort, tmp_path):
    """Six images of twelve patches each, with no labels."""
    from qcnet.study.settings import StudySettings
    from qcnet.study.study import Study

    manifest = make_cohort(tmp_path / "data")
    return Study.open(manifest, tmp_path / "study", StudySettings(patch_px=64, workers=0))

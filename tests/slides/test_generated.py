import csv

import cv2
import numpy as np
import pytest

from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.verdicts import Verdict
from qcnet.slides.generated import generate_cohort
from qcnet.slides.reader import Slide


def test_the_manifest_names_slides_whose_truth_lines_up(tmp_path):
    manifest = generate_cohort(tmp_path, slides=2, size=(600, 400), mpp=0.4, workers=0)
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    assert len({row["patient"] for row in rows}) == 2
    for row in rows:
        slide = Slide(tmp_path / row["slide"])
        labels = cv2.imread(str(tmp_path / row["truth"]), cv2.IMREAD_UNCHANGED)
        assert slide.size == (600, 400) and slide.mpp == pytest.approx((0.4, 0.4))
        assert labels.dtype == np.uint16 and labels.shape == (400, 600)
        red = slide.read(slide.box)[..., 0]
        assert red[labels > 0].mean() < 0.7 * red[labels == 0].mean()


def test_a_slide_depends_on_neither_workers_nor_cohort_size(tmp_path):
    generate_cohort(tmp_path / "one", slides=1, size=(300, 200), workers=0)
    generate_cohort(tmp_path / "two", slides=2, size=(300, 200), workers=2)
    first, second = (
        (tmp_path / name / "slides/case_01.tif").read_bytes() for name in ("one", "two")
    )
    assert first == second != (tmp_path / "two/slides/case_02.tif").read_bytes()


def test_each_flawed_candidate_has_the_fault_that_it_is_named_for(tmp_path):
    generate_cohort(tmp_path, slides=1, size=(700, 500), workers=0, flawed=True)
    truth, *others = (
        cv2.imread(str(tmp_path / name / "case_01.png"), cv2.IMREAD_UNCHANGED)
        for name in ("truth", "misser", "merger", "splitter")
    )
    faults = [
        [
            each.missed.sum(),
            *np.bincount(each.verdicts, minlength=5)[[Verdict.MERGED, Verdict.SPLIT]],
        ]
        for each in (Matching.of_labels(labels, truth) for labels in others)
    ]
    assert np.argmax(faults, axis=1).tolist() == [0, 1, 2] and np.diag(faults).min() > 5

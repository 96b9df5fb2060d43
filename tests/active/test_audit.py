import numpy as np
import pytest
from scipy import stats

from qcnet.active.audit import Audit, accuracy_interval, audit_of


def test_on_one_slide_the_interval_is_clopper_and_pearsons():
    exact = stats.binomtest(34, 40).proportion_ci()
    assert accuracy_interval(1.0 * (np.arange(40) < 34), np.zeros(40, int)) == pytest.approx(exact)


def test_the_interval_covers_the_truth_when_errors_cluster_on_slides():
    rng, slides, covered = np.random.default_rng(0), np.repeat(np.arange(10), 20), 0
    for _ in range(400):
        hits = (rng.random(200) < rng.beta(4, 1, 10)[slides]).astype(float)
        low, high = accuracy_interval(hits, slides)
        covered += low <= 0.8 <= high
    assert covered / 400 > 0.92


def test_the_findings_follow_the_answers(tmp_path):
    answers, slides = np.arange(100) % 2, np.arange(100) // 10
    good = np.where(np.arange(100) % 10 == 0, 1 - answers, answers)

    def findings(choices, before, count=100):
        parts = answers[:count], slides[:count], choices[:count]
        Audit.of(3, ("low", "high"), *parts, ("the last model", before[:count])).save(tmp_path)
        return " ".join(audit_of(tmp_path).sentences())

    assert "90% of 100 audit answers from 10 slides" in findings(good, good)
    assert "Mixing beats using low" in findings(good, good)
    assert "stopped helping" in findings(good, good)
    assert "still helping" in findings(good, 0 * answers)
    assert "does not show that mixing beats" in findings(0 * answers, good)
    assert "too early" in findings(good, good, count=6)

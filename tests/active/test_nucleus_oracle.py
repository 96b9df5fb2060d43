import cv2
import numpy as np
import pytest
from PIL import Image

from qcnet.active.nucleus_oracle import NucleusOracle
from qcnet.active.oracles import Oracle
from qcnet.core.geometry import Box
from qcnet.nuclei.verdicts import Verdict
from qcnet.study.marks import Nucleus, Probe
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

FIELD = Box(0, 0, 128, 32)


@pytest.fixture(scope="module")
def study(make_cohort, tmp_path_factory):
    """Five squares in a row. `thin` has the first, joins two, splits one and adds one below."""
    folder = tmp_path_factory.mktemp("marks")
    manifest, truth = make_cohort(folder, 1), np.zeros((192, 256), np.uint8)
    for number, x in enumerate((4, 30, 46, 70, 100), 1):
        cv2.rectangle(truth, (x, 8), (x + 15, 23), number, -1)
    thin = np.array([0, 1, 2, 2, 3, 0], np.uint8)[truth]
    thin[8:24, 78:86], thin[60:76, 4:20] = 4, 5
    for name, labels in {"truth": truth, "thin": thin}.items():
        Image.fromarray(labels).save(folder / name / "s0.png")
    return Study.open(manifest, folder / "study", StudySettings(patch_px=64, check_alignment=False))


def thin(*centres):
    return tuple(Nucleus("thin", x, y, 1) for x, y in centres)


@pytest.mark.parametrize(
    ("centre", "verdict"),
    [((12, 16), "RIGHT"), ((46, 16), "MERGED"), ((74, 16), "SPLIT"), ((12, 68), "SPURIOUS")],
)
def test_a_nucleus_gets_its_verdict_unless_the_oracle_errs(study, centre, verdict):
    probe, rng = Probe("nucleus", "s0", Box(0, 0, 128, 128), thin(centre)), np.random.default_rng(0)
    assert NucleusOracle(study).mark(probe, rng).verdict == Verdict[verdict]
    wrong = NucleusOracle(study, 1).mark(probe, rng).verdict
    assert (wrong == Verdict.RIGHT) != (verdict == "RIGHT")


def test_in_a_field_it_clicks_the_nuclei_without_a_right_outline(study):
    probe = Probe("field", "s0", FIELD, thin((12, 16), (46, 16), (74, 16), (82, 16)))
    right, wrong = (NucleusOracle(study, e).mark(probe, np.random.default_rng(0)) for e in (0, 1))
    assert sorted(right.clicks) == [(38, 16), (54, 16), (78, 16), (108, 16)]
    assert wrong.clicks == ((12, 16),)
    empty = Probe("field", "s0", Box(0, 100, 64, 64), ())
    assert not NucleusOracle(study).mark(empty, np.random.default_rng(0)).clicks


def test_an_erring_oracle_names_another_class_for_its_share_of_patches():
    answers = np.tile(np.array([-1, 0, 1, 2, 3], np.int16), 400)  # 3 is a tie
    erring = Oracle(answers, answers).erring(0.1, 3, np.random.default_rng(0))
    slips = erring.answers != answers
    assert slips[answers >= 0].mean() == pytest.approx(0.1, abs=0.02)
    assert set(erring.answers[slips]) == {0, 1, 2} and not slips[answers < 0].any()
    assert erring.reference is answers

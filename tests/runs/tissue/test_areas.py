import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qcnet.core.geometry import Grid
from qcnet.formats.pyramid import write_pyramid
from qcnet.learn.scoring import SlideScores
from qcnet.prediction.decisions import decide
from qcnet.study.task import Classifying

CLASSES = ["viable", "necrotic", "background"]


@pytest.fixture(scope="module")
def predicted(qcnet, cohort, trained):
    write_pyramid(cohort / "glass.tif", np.full((128, 128, 3), 245, np.uint8), 2.0)
    slides, out = (cohort / "s1.tif", cohort / "glass.tif"), cohort / "predicted"
    assert qcnet("predict", *slides, "--checkpoint", trained, "--out", out) == 0
    return out


def test_each_class_has_its_area_and_its_share_of_the_tissue(predicted, cohort):
    mm2 = np.bincount(np.ravel(Image.open(cohort / "s1.mask.png"))) * 0.002**2
    tumour, glass = pd.read_csv(predicted / "slides.csv").to_dict("records")
    assert [tumour[f"mm2:{name}"] for name in CLASSES] == pytest.approx(mm2, abs=1e-6)
    assert tumour["tissue_mm2"] == pytest.approx(mm2[:2].sum(), abs=1e-6)
    assert tumour["tissue_share:necrotic"] == pytest.approx(mm2[1] / mm2[:2].sum(), abs=1e-6)
    assert "tissue_share:background" not in tumour
    assert glass["tissue_mm2"] == 0
    assert np.isnan(glass["tissue_share:necrotic"])
    report = (predicted / "report.html").read_text(encoding="utf-8")
    assert f"{mm2[1]:.2f} mm²</td><td><b>{mm2[1] / mm2[:2].sum():.0%}" in report


def test_the_class_map_and_the_tiles_show_the_classes_and_no_nuclei(predicted, layouts):
    assert np.array_equal(Image.open(predicted / "s1" / "classes.png"), layouts[1])
    tiles = json.loads((predicted / "s1" / "patches.geojson").read_text())["features"]
    names = [tile["properties"]["classification"]["name"] for tile in tiles]
    assert names == [CLASSES[code] for code in layouts[1].ravel()]
    assert not (predicted / "s1" / "nuclei.geojson").exists()


def test_other_classes_can_be_the_background(qcnet, cohort, trained, tmp_path):
    options = "--checkpoint", trained, "--background", "[Background, viable]", "--out", tmp_path
    assert qcnet("predict", cohort / "s1.tif", "--config", "tissue", *options) == 0
    assert pd.read_csv(tmp_path / "slides.csv")["tissue_share:necrotic"].item() == 1


def test_tiles_under_two_thirds_are_darker_unless_labelled():
    # By the margin that candidates go by, neither 0.62 nor 0.7 would be uncertain.
    top = np.array([0.7, 0.62, 0.62], np.float32)
    scores = {"p:a": top, "p:b": (1 - top) / 2, "p:c": (1 - top) / 2}
    corners, label = np.array([[0, 0], [8, 0], [16, 0]]), np.array([-1, -1, 0], np.int16)
    slide = SimpleNamespace(grid=Grid(24, 8, 8, 8), corners=corners)
    scored = SlideScores(slide, np.zeros(3, np.uint8), scores)
    decisions = decide(Classifying(("a", "b", "c")), scored, label)
    sure, unsure, labelled = decisions.colours(0.67).sum(axis=1, dtype=int)
    assert unsure < sure == labelled


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--classes", "[a, b]"], "Leave out --classes"),
        (["--gains", "0.7"], "Leave out --gains"),
        (["--choose_per", "slide"], "Leave out --choose_per"),
        (["--background", "[glass]"], "viable, necrotic, background"),
    ],
)
def test_options_that_do_not_suit_tiles_are_refused(
    qcnet, trained, tmp_path, capsys, options, message
):
    slide = trained.parent / "s1.tif"
    assert qcnet("predict", slide, "--checkpoint", trained, "--out", tmp_path, *options) == 2
    assert message in capsys.readouterr().err


def test_classes_without_a_model_for_them_are_refused(qcnet, cohort, tmp_path, capsys):
    assert qcnet("predict", cohort / "s1.tif", "--classes", "[a, b]", "--out", tmp_path) == 2
    assert "Label tiles of two classes" in capsys.readouterr().err

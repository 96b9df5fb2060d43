"""`qcnet check`."""

import re

import numpy as np
import pytest
from PIL import Image

from qcnet.core.geometry import Box
from qcnet.formats.pyramid import write_pyramid
from qcnet.study.study import Study


@pytest.fixture
def model():
    """Checking needs none."""


def test_a_sound_slide_passes_and_nothing_is_left_behind(lab, capsys):
    regions = lab.regions("a.geojson", {"low": Box(0, 0, 256, 256), "Tumour": Box(256, 0, 99, 99)})
    manifest = lab.manifest(lab.slide() | {"regions": regions})
    before = set(lab.folder.iterdir())
    assert lab.run("check", manifest) == 0
    text = capsys.readouterr().out
    assert "a: ok\n    512 × 384 px at 0.5 µm/px, with 0.04915 mm² of tissue in 4 patches" in text
    assert text.count("lines up with the tissue") == 2
    assert "regions label 1 " in text and "? regions named 'Tumour' (1) match none" in text
    assert set(lab.folder.iterdir()) == before


def test_every_fault_of_every_slide_is_named_in_one_run(lab, capsys):
    rows = [lab.slide(name) for name in "abc"]
    Image.fromarray(np.flipud(lab.discs((512, 384), 5))).save(lab.folder / "a_low.png")
    (lab.folder / "a_high.png").unlink()
    (lab.folder / "b.tif").write_bytes(b"")
    assert lab.run("check", lab.manifest(*rows)) == 1
    text = capsys.readouterr().out
    assert "! candidate low is flipped top to bottom" in text
    assert "a_high.png does not exist" in text and "b.tif cannot be opened" in text
    assert [line for line in text.splitlines() if line[0] != " "] == [
        "a: failed", "b: failed", "c: ok", "Passed: 1 of 3 slides.",
    ]  # fmt: skip


def test_without_the_alignment_check_candidates_are_still_read(lab, capsys):
    manifest = lab.manifest(lab.slide())
    Image.fromarray(np.flipud(lab.discs((512, 384), 5))).save(lab.folder / "a_low.png")
    assert lab.run("check", manifest, "--check_alignment", "false") == 0
    assert capsys.readouterr().out.count("its alignment was not checked") == 2
    (lab.folder / "a_high.png").write_bytes(b"")
    assert lab.run("check", manifest, "--check_alignment", "false") == 1


def test_a_resolution_that_the_nuclei_contradict_is_a_doubt_and_no_fault(lab, capsys):
    rgb = lab.painted((512, 384))
    for name, mpp in {"right": 0.5, "coarse": 1.0, "fine": 0.25}.items():
        write_pyramid(lab.folder / f"scans/{name}.tif", rgb, mpp)
    assert lab.run("check", lab.folder / "scans") == 0
    coarse, fine, right = re.split(r"\n(?=\w+: ok)", capsys.readouterr().out)
    assert "? Its nuclei look too large for 1 µm/px" in coarse
    assert "? Its nuclei look too small for 0.25 µm/px" in fine and "?" not in right


def test_what_is_checked_into_a_study_is_not_done_again(lab):
    manifest = lab.manifest(lab.slide())
    assert lab.run("check", manifest, "--out", lab.out) == 0
    verdicts = {path: path.stat().st_mtime_ns for path in lab.out.glob("cache/alignment/*.json")}
    assert len(Study.open(manifest, lab.out)) and len(verdicts) == 2
    assert {
        path: path.stat().st_mtime_ns for path in lab.out.glob("cache/alignment/*.json")
    } == verdicts


def test_the_real_slide_without_a_resolution_asks_for_one(lab, real_data, capsys):
    assert lab.run("check", real_data / "slides") == 1
    text = capsys.readouterr().out
    assert "2,220 × 2,967 px at 0.499 µm/px" in text and "Pass --mpp" in text
    assert lab.run("check", real_data / "slides", "--mpp", 0.25) == 0

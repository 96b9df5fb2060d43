"""`--candidate NAME=FOLDER`, and which files of a folder are slides."""

import re
import unicodedata
from pathlib import Path

import pytest

from qcnet import QcnetError
from qcnet.study.manifest import listed_slides


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Makes empty files, and gives the candidates that each slide in `slides` is paired with."""
    monkeypatch.chdir(tmp_path)

    def run(files, *candidate, recursive=False):
        for name in files.split():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()
        return {
            entry.id: [str(file.relative_to(tmp_path)) for file in entry.candidates.values()]
            for entry in listed_slides(["slides"], candidate=candidate, recursive=recursive)
        }

    return run


@pytest.mark.parametrize(
    "pattern",
    [
        "m/{}.geojson", "m/{}.json.gz", "m/{}.svs.geojson", "m/{}_seg.npy", "m/mask_{}.PNG",
        "m/{}_2.png", "m/{}/cell_detection/cells.json", "m/run_1/{}.json",
    ],
)  # fmt: skip
def test_files_are_paired_however_a_tool_names_them(listed, capsys, pattern):
    ids = ["s1", "s10", "s1_b", "TCGA-A1.2F"]
    files = " ".join(f"slides/{each}.svs {pattern.format(each)}" for each in ids)
    assert listed(f"{files} m/log.txt m/._s1.png", "x=m") == {i: [pattern.format(i)] for i in ids}
    said = capsys.readouterr().err
    assert all(f"  {each}: {pattern.format(each)[2:]}\n" in said for each in ids)


def test_folders_that_are_candidates_and_names_in_another_form(listed):
    decomposed = unicodedata.normalize("NFD", "É")
    files = "slides/é.svs slides/b.ome.tif z/b.zarr/0/0 q/b.svs/t-algmeta.json q/b.svs/t.csv"
    assert listed(f"{files} z/{decomposed}.zarr/zarr.json", "z=z", "q=q") == {
        "b.ome": ["z/b.zarr", "q/b.svs"],
        "é": [f"z/{decomposed}.zarr"],
    }


def test_what_is_left_over_on_either_side_is_named(listed, capsys):
    found = listed("slides/a.svs slides/b.svs m/a.png m/c.png m/old/a.png", "x=m")
    assert found == {"a": ["m/a.png"], "b": []}
    assert "no file for: b\n  no slide for: c.png\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "candidate", "cause"),
    [
        ("m/a.png m/a.json", "x=m", "ambiguous: slide a could have any of a.json, a.png"),
        ("m/a.png m/a_old.png", "x=m", "ambiguous"),
        ("m/a.png m/b_2.png", "x=m", "b_2.png is not named like the other files"),
        ("m/of_a_and_b.png", "x=m", "could belong to any of a, b"),
        ("m/ab.png", "x=m", "nothing in .* is named for a slide"),
        ("", "x=m", "m does not exist"),
        ("m/a.png", "m", "Give NAME=FOLDER"),
        ("m/a.png", "Tie=m", "kept for labels"),
        ("m/a.png", "x=m X=m", "Two candidates are called 'X'"),
    ],
)
def test_a_doubtful_pairing_is_refused(listed, files, candidate, cause):
    with pytest.raises(QcnetError, match=cause):
        listed(f"slides/a.svs slides/b.svs {files}", *candidate.split())


def test_the_pattern_that_a_refusal_suggests_settles_it(listed):
    files = "slides/a.svs slides/b.svs m/json/a.json m/json/b.json m/thumb/a.png m/thumb/b.png"
    with pytest.raises(QcnetError) as refusal:
        listed(files, "x=m")
    suggested = re.search(r"'(x=.*)'", str(refusal.value))[1]
    assert listed("", suggested) == {"a": ["m/json/a.json"], "b": ["m/json/b.json"]}


def test_one_slide_takes_a_file_of_any_name(listed):
    assert listed("slides/a.svs cells.json", "x=cells.json") == {"a": ["cells.json"]}


@pytest.mark.parametrize("place", ["slides", "slides/*_masks.png"])
def test_masks_among_the_slides_are_not_slides(listed, place):
    files = "slides/a.png slides/a_masks.png slides/b.tif slides/b_masks.png"
    assert listed(files, f"x={place}") == {"a": ["slides/a_masks.png"], "b": ["slides/b_masks.png"]}


def test_nor_are_the_pictures_that_a_tool_leaves_beside_them(listed):
    files = "slides/a.png slides/a_seg.npy slides/a_flows.tif slides/a_2.svs slides/a_2_seg.npy"
    assert listed(files, "x=slides") == {"a": ["slides/a_seg.npy"], "a_2": ["slides/a_2_seg.npy"]}


def test_subfolders_are_named_until_asked_for_and_never_include_masks_or_studies(listed, capsys):
    files = (
        "slides/a.qptiff slides/b.btf slides/c.vsi slides/.DS_Store slides/2024/d.bmp "
        "slides/masks/a.png slides/study/predict.config.yaml slides/study/a/heatmap.tif"
    )
    assert [*listed(files, "x=slides/masks")] == ["a", "b"]
    said = capsys.readouterr().err
    assert "not slides: c.vsi.\n" in said and "subfolders: 2024. Pass --recursive true" in said
    Path("slides/2024/loop").symlink_to("..")
    assert [*listed("", "x=slides/masks", recursive=True)] == ["a", "b", "d"]
    assert "skipped the folders of a study: study." in capsys.readouterr().err

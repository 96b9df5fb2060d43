import pytest
from PIL import Image

from qcnet import QcnetError
from qcnet.formats.table import write_table
from qcnet.study.manifest import read_inputs

CLEAN = (
    "slide,patient,mpp,candidate:Low\n"
    "img/007.png,01,0.25,low/007.png\n"
    "img/é 1.2.png,NA,0.5,low/b.png\n"
)
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.25", "0,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("slide,patient,mpp,candidate:", "Slide,PATIENT,MPP,Candidate: "),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title rows": "sep=,\nSlide list, March,,\n\n" + CLEAN,
    "Windows paths": CLEAN.replace("/", "\\"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
}


def read(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return read_inputs([folder / "m.csv"])


def test_ids_stay_text_and_paths_are_relative_to_the_manifest(tmp_path):
    first, second = read(tmp_path, CLEAN)
    assert (first.id, first.patient, second.id, second.patient) == ("007", "01", "é 1.2", "NA")
    assert (first.mpp, first.candidates) == (0.25, {"Low": tmp_path / "low/007.png"})


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_manifest_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    assert read(tmp_path, AS_SAVED[form]) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no 'slide' column"),
        ("slide\n", "lists no slides"),
        ("slide,mpp\na.png,0,25\n", "line 2: more cells"),
        ("slide,mpp\n\na.png,40x\n", "line 3: mpp is '40x'"),
        ("slide,mpp\na.png,nan\n", "mpp is 'nan'"),
        ("slide,patient\n,p1\n", "slide cell is empty"),
        ("slide,label\na.png,None\n", "line 2: the label is 'None'.*Empty the cell"),
        ("slide,split\na.png,fold1\n", "Use train or test"),
        ("slide,Patient ID\na.png,p1\n", "Rename it to 'patient'"),
        ("slide,candidate_low\na.png,b.png\n", "candidate:NAME"),
        ("slide,candidate:tie\na.png,b.png\n", "kept for labels"),
        ("slide,candidate:a,candidate:A\na.png,b.png,c.png\n", "two 'candidate:a' columns"),
        ("slide\nx/a.png\ny/A.svs\n", "would both be slide 'A'"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(QcnetError, match=cause):
        read(tmp_path, text)


def test_other_columns_are_kept_and_those_of_masks_are_named(tmp_path, capsys):
    text = 'slide,Site,label,StarDist,notes\na.svs,Oslo,none,m/a.geojson,"a,\nb"\nb.svs,,,,'
    first, second = read(tmp_path, text + "x" * 300)
    assert first.groups == {"Site": "Oslo", "notes": "a,\nb"} and first.label == "none"
    assert second.groups == {"notes": "x" * 300}
    (line,) = capsys.readouterr().err.splitlines()
    assert "rename it to 'candidate:StarDist'" in line


def test_an_unused_mpp_is_named_or_refused(tmp_path, capsys):
    image = Image.new("RGB", (8, 8))
    image.save(tmp_path / "scanned.tif", dpi=(9600, 9600))
    with pytest.raises(QcnetError, match=r"applies to no slide.*scanned \(2\.646 .*mpp column"):
        read_inputs([tmp_path], mpp=0.25)
    assert read_inputs([tmp_path], mpp=2.6)
    image.save(tmp_path / "bare.png")
    capsys.readouterr()
    assert [entry.default_mpp for entry in read_inputs([tmp_path], mpp=0.25)] == [0.25, 0.25]
    said = capsys.readouterr().err
    assert "scanned (2.646 µm/px)" in said and "mpp column" in said and "bare" not in said


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(QcnetError, match=r"m\.csv is not UTF-8"):
        read(tmp_path, CLEAN, "cp1252")


def test_a_folder_gives_its_slides_with_the_built_in_candidates(tmp_path):
    for name in ("b.SVS", "a.tif", "notes.docx", "._a.tif"):
        (tmp_path / name).touch()
    entries = read_inputs([tmp_path], gains=[0.8, 1])
    assert [entry.id for entry in entries] == ["a", "b"]
    assert entries[0].candidates == {"gain0.8": 0.8, "gain1.0": 1.0}


def test_written_text_is_never_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", ["slide", "x"], [["=1+1", -3], ["plain", float("nan")]])
    assert (tmp_path / "t.csv").read_text() == "slide,x\n'=1+1,-3\nplain,\n"

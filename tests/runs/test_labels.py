import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from qcnet.cli.main import main
from qcnet.core.errors import QcnetError
from qcnet.core.records import PatchId
from qcnet.formats.table import read_table, unescaped, write_table
from qcnet.study.label_table import read_labels
from qcnet.study.labels import LabelStore
from qcnet.study.manifest import read_inputs
from qcnet.study.memory import remembered
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

ODD = "=Größe, 007"
A, B, C = PatchId(ODD, 0, 0), PatchId("s1", 64, 128), PatchId("s1", 192, 0)
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def study(make_cohort, tmp_path, monkeypatch):
    manifest = make_cohort(tmp_path, 2)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slide/s0.png").rename(tmp_path / f"slide/{ODD}.png")
    text = manifest.read_text("utf-8").replace("slide/s0.png", f'"slide/{ODD}.png"')
    manifest.write_text(text.replace("candidate:fat", "candidate:+fat"), "utf-8")
    study = Study.open(manifest, "old", StudySettings(patch_px=64, workers=0))
    study.record({A: "thin", B: "thin"}, "person", audit=[B])
    study.record({B: "+fat"}, "person")
    study.labels.undo("person", study.record({C: "tie"}, "person"))
    return study


def labels(options):
    return main(["labels", "--workers", "0", *options.split()])


def held(folder):
    store = LabelStore(folder / "labels.sqlite")
    standing = {patch: answer.label for patch, answer in store.latest().items()}
    audited = {each.patch for each in store.history() if each.audit}
    return standing, audited, {each.patch.slide: each.said.view.grid for each in store.history()}


def test_labels_come_back_whole_in_a_new_study_and_only_once(study, tmp_path):
    assert labels("--out old --to_csv l.csv") == 0
    assert "'=Größe" in (tmp_path / "l.csv").read_text("utf-8")
    for _ in range(2):
        assert labels("cohort.csv --out new --from_csv l.csv") == 0
    assert held(tmp_path / "new") == ({A: "thin", B: "+fat"}, {B}, study.grids)
    assert LabelStore(tmp_path / "new/labels.sqlite").revision() == 1
    assert remembered(tmp_path / "new")["patch_px"] == 64


def test_a_file_typed_in_a_spreadsheet_changes_only_its_own_patches(study, tmp_path):
    text = "My labels;;;;\r\n\r\nLabel; Slide ;X;Y;Audit\r\nTIE;S1;192,0;0;TRUE\r\n;s1;0;0;\r\n;;;;"
    (tmp_path / "l.csv").write_text(text, "utf-8-sig")
    assert labels("cohort.csv --out old --from_csv l.csv") == 0
    assert held(study.folder)[:2] == ({A: "thin", B: "+fat", C: "tie"}, {B, C})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("7,0,0,thin,no", "slide '7'"),
        ("s1,1,0,thin,no", "(1, 0)"),
        ("s1,256,0,thin,no", "(256, 0)"),
        ("s1,64.000,0,thin,no", "64.000"),
        ("s1,64,0,thni,no", "thni"),
        ("s1,64,0,None,no", "missing value"),
        ("s1,64,0,thin,WAHR", "WAHR"),
        ("s1,0,0,tie,no", "an earlier row"),
    ],
)
def test_one_bad_row_imports_nothing(study, tmp_path, capsys, row, cause):
    (tmp_path / "l.csv").write_text(f"slide,x,y,label,audit\ns1,0,0,thin,no\n{row}\n")
    before = study.labels.history()
    assert labels("cohort.csv --out old --from_csv l.csv") == 2
    said = capsys.readouterr().err
    assert "l.csv, line 3" in said and cause in said
    assert study.labels.history() == before


def test_labels_from_another_grid_are_refused(study, capsys):
    assert labels("--out old --to_csv l.csv") == 0
    assert labels("cohort.csv --out new --from_csv l.csv --patch_px 32") == 2
    assert "given on 64×64 px" in capsys.readouterr().err


def test_an_export_replaces_only_an_earlier_export(study, tmp_path):
    (tmp_path / "cohort.csv").write_bytes(before := b"\n" + (tmp_path / "cohort.csv").read_bytes())
    assert [labels(f"--out old --to_csv {name}.csv") for name in ("l", "l", "cohort")] == [0, 0, 2]
    assert (tmp_path / "cohort.csv").read_bytes() == before


def test_it_imports_no_torch(study):
    script = """
import sys
from qcnet.cli.main import main
assert main("labels --out old --to_csv l.csv".split()) == 0
assert main("labels cohort.csv --out new --from_csv l.csv".split()) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@reusing_fixtures
@given(st.text("'=+-@\",;aé", min_size=1))
def test_escaped_text_reads_back(tmp_path, text):
    write_table(tmp_path / "t.csv", ["slide"], [[text]])
    ((_, (cell,)),) = read_table(tmp_path / "t.csv", "slide").rows
    assert cell[0] not in "=+-@" and unescaped(cell) == text


PIECES = [*",,,;\"\n\n\r\t\0 '", "slide", "label", "mpp", "candidate:a", "0", "1e9", "nan", "²"]


@reusing_fixtures
@given(
    st.lists(st.sampled_from(PIECES)), st.sampled_from([read_labels, lambda p: read_inputs([p])])
)
def test_any_table_gives_rows_or_a_message_that_names_it(tmp_path, pieces, read):
    (tmp_path / "t.csv").write_text("slide,x,y,label" + "".join(pieces), "utf-8")
    try:
        assert read(tmp_path / "t.csv")
    except QcnetError as error:
        assert str(tmp_path) in str(error)


def test_a_table_carries_who_answered_what_was_offered_and_the_slide_s_contents(study, tmp_path):
    study.record({C: "thin"}, "page", who="=Zoë", offered=["thin"])
    assert labels("--out old --to_csv l.csv") == 0
    (tmp_path / "slide/s1.png").rename(tmp_path / "slide/new.png")
    text = (tmp_path / "cohort.csv").read_text("utf-8")
    (tmp_path / "cohort.csv").write_text(text.replace("slide/s1", "slide/new"), "utf-8")
    assert labels("cohort.csv --out new --from_csv l.csv") == 0
    answer = LabelStore(tmp_path / "new/labels.sqlite").latest()["new", 192, 0]
    assert (answer.who, answer.offered) == ("=Zoë", ("thin",))


def test_a_table_is_not_applied_to_another_image_of_the_same_name(study, tmp_path, capsys):
    assert labels("--out old --to_csv l.csv") == 0
    Image.open("slide/s1.png").point(lambda value: value // 2 * 2).save("slide/s1.png")
    assert labels("cohort.csv --out new --from_csv l.csv") == 2
    assert "given on another image" in capsys.readouterr().err


def test_an_import_checks_alignment_unless_told_not_to(study, tmp_path):
    assert labels("--out old --to_csv l.csv") == 0
    Image.open("fat/s1.png").point(lambda value: 255 - value).save("fat/s1.png")
    assert labels("cohort.csv --out new --from_csv l.csv") == 2
    assert labels("cohort.csv --out new --from_csv l.csv --check_alignment false") == 0

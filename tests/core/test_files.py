import subprocess
import sys

import pytest

from qcnet.core.errors import QcnetError
from qcnet.core.files import atomic, fingerprint, write_text
from qcnet.core.locks import exclusive


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    with pytest.raises(RuntimeError), atomic(path) as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result.csv", "old")]


def test_a_fingerprint_survives_a_move_but_not_an_edit(tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/mask.png").write_text("one")
    before = fingerprint(tmp_path / "here/mask.png")
    moved = (tmp_path / "here").rename(tmp_path / "there") / "mask.png"
    assert fingerprint(moved) == before
    moved.write_text("three")
    assert fingerprint(moved) != before


def test_a_job_excludes_only_the_same_job(tmp_path):
    with exclusive(tmp_path, "training"), exclusive(tmp_path, "predicting"):
        second = exclusive(tmp_path, "training")
        with pytest.raises(QcnetError, match="Another qcnet command is training"), second:
            pass


def test_a_failed_write_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(OSError, match=r"result\.csv"), atomic(tmp_path / "result.csv") as draft:
        draft.read_text()


def test_a_killed_writer_s_draft_goes_and_a_live_one_s_stays(tmp_path):
    script = f"""
from pathlib import Path
from qcnet.core.files import atomic
with atomic(Path({str(tmp_path)!r}) / "big.npy") as draft:
    draft.write_text("half")
    print(draft.name, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", script], **pipes) as killed,
        subprocess.Popen([sys.executable, "-c", script], **pipes) as live,
    ):
        _, kept = killed.stdout.readline(), live.stdout.readline().strip()
        killed.kill()
        killed.wait()
        write_text(tmp_path / "other.txt", "")
        assert {each.name for each in tmp_path.iterdir()} == {kept, "other.txt"}
        live.communicate("\n")
    assert (tmp_path / "big.npy").read_text() == "half"

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnet import QcnetError
from qcnet.core.geometry import Grid
from qcnet.core.records import PatchId
from qcnet.study.labels import LabelStore, Said, View

SLIDE = "Robert'); DROP TABLE answers;--é\udce9"
GRID = Grid(1000, 800, 100, 100)
PATCH = PatchId(SLIDE, 100, 200)


@pytest.fixture
def store(tmp_path):
    return LabelStore(tmp_path / "labels.sqlite")


def add(store, labels, grid=GRID):
    view = View(SLIDE, None, grid, None)
    store.append([Said(view, x, y, label) for (_, x, y), label in labels.items()], "page")


def test_relabelled_patch_keeps_latest_answer_and_history_keeps_both(store):
    add(store, {PatchId(SLIDE, np.int64(100), np.int64(200)): "Sous-segmenté"})
    add(LabelStore(store.path), {PATCH: "high"})
    assert {patch: answer.label for patch, answer in store.latest().items()} == {PATCH: "high"}
    assert [answer.label for answer in store.history()] == ["Sous-segmenté", "high"]


@given(
    st.lists(
        st.none() | st.dictionaries(st.integers(0, 3), st.sampled_from("abc"), min_size=1),
        max_size=6,
    )
)
def test_any_run_of_answers_and_undos_matches_a_stack(tmp_path_factory, steps):
    store, stack = LabelStore(tmp_path_factory.mktemp("store") / "labels.sqlite"), []
    for step in steps:
        if step is None:
            assert set(store.undo("page")) == set(stack.pop() if stack else ())
        else:
            stack.append({PatchId(SLIDE, 100 * at, 0): label for at, label in step.items()})
            add(store, stack[-1])
    expected = {patch: label for action in stack for patch, label in action.items()}
    assert {patch: answer.label for patch, answer in store.latest().items()} == expected


def test_writers_at_once_lose_nothing(store):
    def write(x):
        add(LabelStore(store.path), {PatchId(SLIDE, x, 0): "low"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(40)))
    assert len(store.latest()) == 40


def test_answers_cannot_be_changed_or_deleted(store):
    add(store, {PATCH: "low"})
    with closing(sqlite3.connect(store.path)) as db:
        for statement in ("DELETE FROM answers", "UPDATE answers SET label = 'high'"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(statement)


def test_labels_are_not_moved_to_another_grid(store):
    add(store, {PATCH: "low"})
    with pytest.raises(QcnetError, match=r"100×100 px patches.*now has 50×50"):
        add(store, {PATCH: "high"}, Grid(1000, 800, 50, 50))
    assert len(store.history()) == 1


def test_a_store_emptied_while_in_use_is_not_started_afresh(store):
    add(store, {PATCH: "low"})
    store.path.write_bytes(b"")
    with pytest.raises(QcnetError, match="empty or missing"):
        add(store, {PATCH: "high"})


def test_a_path_is_not_taken_for_a_uri_and_the_schema_suits_an_old_sqlite(tmp_path):
    store = LabelStore(Path(f"/{tmp_path}/50% #1?mode=ro/labels.sqlite"))  # //, like a share
    add(store, {PATCH: "low"})
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("SELECT count(*) FROM answers").fetchone() == (1,)
        assert not db.execute("SELECT * FROM sqlite_master WHERE sql LIKE '%STRICT%'").fetchall()


def test_a_newer_or_damaged_store_is_refused_untouched(store):
    add(store, {PATCH: "low"})
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(QcnetError, match=r"format 99.*Upgrade"):
        LabelStore(store.path)
    store.path.write_bytes(b"not a database, but long enough to be looked at" * 9)
    with pytest.raises(QcnetError, match=r"labels\.sqlite cannot be used"):
        LabelStore(store.path)
    assert store.path.read_bytes().startswith(b"not a database")

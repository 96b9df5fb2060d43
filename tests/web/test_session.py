"""Results follow the store, whenever a change comes. Each step is taken by hand, with no thread."""

import csv
import subprocess
import sys
from pathlib import Path

from benchmarks.served import wait_for
from qcnet.core.records import PatchId
from qcnet.learn.checkpoints import load, round_checkpoints
from qcnet.learn.learners import Scorer, TileForest
from qcnet.prediction.results import is_current
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.study.labels import LabelStore
from qcnet.web import export
from qcnet.web.labelling import REVIEW, Caller
from qcnet.web.session import Session
from qcnet.web.settings import LabelSettings

TAB = Caller("tab", None)
SMALL = {"patch_px": 64, "workers": 0}


def opened(source, out, **settings):
    session = Session([source], out, LabelSettings(**SMALL, **settings))
    list(session.preparation.batches())
    work(session)
    return session


def work(session):
    session.labelling.work.set()
    session.learning.step()


def exported(session):
    session.export.start()
    wait_for(lambda: work(session) or session.export.outcome.status != "running")
    return session.export.outcome


def column(path, name):
    with path.open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def sampled(tissue, out, **settings):
    """A study with two samples of each class, and last of all a slip."""
    session = opened(tissue, out, classes=["viable", "necrotic"], mpp=0.25, **settings)
    for x, label in ((0, "viable"), (128, "necrotic"), (64, "necrotic")):
        session.labelling.paint(TAB, [PatchId("liver", x, y) for y in (0, 64)], label)
    return session


def test_an_answer_undone_during_a_refit_leaves_the_model(tissue, tmp_path):
    class Interrupted(TileForest):
        def fit(self, data):
            model = super().fit(data)
            if not session.labelling.undos:
                session.labelling.undo(TAB)
            return model

    session = sampled(tissue, tmp_path / "study", learner=Interrupted())
    work(session)
    assert session.labelling.loop.model.card.labels == 6
    work(session)
    assert load(round_checkpoints(session.folder)[-1]).card.labels == 4

    session.labelling.undo(TAB)  # which leaves one class, and so no model
    work(session)
    assert not session.learning.scored
    assert exported(session).status == "failed"


def test_an_answer_undone_during_an_export_leaves_the_results(tissue, tmp_path, monkeypatch):
    def interrupted(*arguments):
        if not session.labelling.undos:
            session.labelling.undo(TAB)
        return predict(*arguments)

    session = sampled(tissue, tmp_path / "study", refit_every=0)
    monkeypatch.setattr(export, "predict", interrupted)
    assert exported(session).status == "done" and is_current(session.folder)
    assert column(session.folder / "patches.csv", "choice").count("viable") == 6


def test_export_keeps_the_choice_of_an_earlier_prediction(cohort, tmp_path):
    predict(
        [cohort], tmp_path, PredictSettings(**SMALL, choose_per="slide", exclude_unusable=False)
    )
    session = opened(cohort, tmp_path)
    session.labelling.paint(TAB, [PatchId("s0", 0, 0)], "fat")
    assert exported(session).status == "done"
    assert set(column(tmp_path / "patches.csv", "source")) == {"slide"}


def test_other_weights_are_used_at_once(cohort, tmp_path):
    first = opened(cohort, tmp_path)
    first.labelling.paint(TAB, [PatchId("s1", 0, 0)], "fat")
    work(first)
    assert "pq:fat" in first.learning.scored["s0"].decisions.scores
    by_area = Scorer(weights=str(Path(__file__).parents[1] / "samples/0.1.0/scorer.ckpt"))
    again = opened(cohort, tmp_path, learner=by_area, refit_every=0)
    assert "pq:fat" not in again.learning.scored["s0"].decisions.scores
    assert again.learning.is_behind()


def test_bare_slides_compare_the_scorers_nuclei_with_the_segmenters(cohort, tmp_path):
    session = Session([cohort.parent / "slide"], tmp_path, LabelSettings(mpp=0.25))
    assert list(session.entries[0].candidates) == ["gain1.0", "qcnet"]


def test_the_page_starts_and_refits_without_lightning(cohort, tmp_path):
    script = f"""
import sys
from pathlib import Path
import qcnet.web.label
from qcnet.web.session import Session
from qcnet.web.settings import LabelSettings
session = Session([Path({str(cohort)!r})], Path({str(tmp_path)!r}), LabelSettings(**{SMALL}))
list(session.preparation.batches())
session.learning.refit()
session.learning.step()
assert session.labelling.loop.model.card.round == 0, session.learning.note
assert "pytorch_lightning" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_audit_catches_up_with_slides_that_were_prepared_late(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path / "data", slides=4)
    settings = LabelSettings(**SMALL, classes=["dark", "pale"], audit_share=1, refit_every=0)
    early = Session([manifest], tmp_path / "early", settings)
    batches = early.preparation.batches()

    def answer(session, count):
        for _ in range(count):
            work(session)
            question = session.labelling.queues[REVIEW].deal(TAB.tab)[0]
            session.labelling.answer(TAB, REVIEW, question.key, 0, ())
        return LabelStore(session.folder / "labels.sqlite").history()

    next(batches)
    assert {each.patch.slide for each in answer(early, 2)} == {"s0"}
    list(batches)
    staggered = answer(early, 22)
    assert {len(each.said.frame) for each in staggered} == {1, 4}
    late = Session([manifest], tmp_path / "late", settings)
    list(late.preparation.batches())
    assert {each.patch for each in staggered} == {each.patch for each in answer(late, 24)}

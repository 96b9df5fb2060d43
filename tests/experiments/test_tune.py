import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qcnet.cli.main import main
from qcnet.cli.options import parse
from qcnet.experiments.config_keys import changed
from qcnet.experiments.tune_folds import UNSEEN, PatientFolds
from qcnet.experiments.tune_settings import SPACES, Range, TuneSettings
from qcnet.learn.learners import CNN, SVM, Forest, Scorer, TileForest

SEARCH = "{learner.trees: {low: 1, high: 9}, patch_px: [64, 96]}"


@pytest.fixture(scope="module")
def manifest(make_cohort, tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"), 8, patient="aabbccdd")


def tune(manifest, out, *options):
    fixed = "--patch_px 64 --workers 0 --metric dice --learner Forest --learner.trees 3 --folds 2"
    return main(["tune", str(manifest), "--out", str(out), *fixed.split(), *options])


def test_a_search_resumes_and_its_winner_is_a_config(manifest, tmp_path, monkeypatch):
    seen, hits = [], PatientFolds.hits

    def watched(self, settings, fold):
        found = hits(self, settings, fold)
        seen.append((fold, set(found[1].nonzero()[0])))
        return found

    monkeypatch.setattr(PatientFolds, "hits", watched)
    assert tune(manifest, tmp_path, "--search", SEARCH, "--trials", "2") == 0
    first = pd.read_csv(tmp_path / "trials.csv")
    assert tune(manifest, tmp_path, "--search", SEARCH, "--trials", "3") == 0
    trials = pd.read_csv(tmp_path / "trials.csv")
    assert trials[:2].equals(first) and len(trials) == 3
    assert [fold for fold, _ in seen] == [0, 1, 0, 1, UNSEEN, UNSEEN, 0, 1, UNSEEN, UNSEEN]
    searched = set.union(*(patients for fold, patients in seen if fold != UNSEEN))
    assert seen[-1][1] == {0, 1, 2, 3} - searched != set()

    best = trials.loc[trials["accuracy"].idxmax()]
    config = parse("train", ["x", "--out", "y", "--config", str(tmp_path / "best.yaml")]).settings
    assert config.learner == Forest(trees=best["learner.trees"])
    assert (config.patch_px, config.metric) == (best["patch_px"], "dice")
    (outcome,) = pd.read_csv(tmp_path / "held_out.csv").itertuples()
    assert outcome.gain == pytest.approx(outcome.best - outcome.defaults) and outcome.best > 0.9
    events = EventAccumulator(str(next(tmp_path.glob("tuning/*/trial_002")))).Reload()
    assert events.PluginTagToContent("hparams")
    assert events.Scalars("final/accuracy")[0].value == pytest.approx(trials["accuracy"][2], 1e-4)


def test_poor_trials_are_pruned_and_a_strategy_can_be_searched(manifest, tmp_path, monkeypatch):
    hits = PatientFolds.hits
    strategies = []

    def worsening(self, settings, fold):
        strategies.append(settings.strategy.name)
        return hits(self, settings, fold) * [[1 / len(strategies)], [1]]

    monkeypatch.setattr(PatientFolds, "hits", worsening)
    search = "--search", "{strategy: [Random, Uncertainty]}", "--labels", "15", "--trials", "6"
    assert tune(manifest, tmp_path, *search) == 0
    assert pd.read_csv(tmp_path / "trials.csv")["state"].tolist() == ["complete"] * 5 + ["pruned"]
    assert set(strategies[:-2]) == {"random", "uncertainty"}


@pytest.mark.parametrize("learner", [Scorer(), CNN(), SVM(), Forest(), TileForest()], ids=repr)
def test_every_learner_has_a_space_of_real_settings(learner):
    for key, values in SPACES[learner.name].items():
        ends = (values.low, values.high) if isinstance(values, Range) else values
        low, *_, high = (changed(TuneSettings(learner=learner), key, each) for each in ends)
        assert low != high


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ("{learner.leaves: [1]}", "no setting learner.leaves. Use one of: trees"),
        ("{learner.trees: [many]}", "learner.trees cannot be many"),
        ("{learner.trees: [0]}", "at least one tree"),
        ("{learner.trees: []}", "no values"),
        ("{learner.trees: {low: 5, high: 1}}", "must be under its high"),
        ("{metric: [pq, dice]}", "cannot be searched"),
    ],
)
def test_a_hopeless_search_is_refused_with_its_cause(manifest, tmp_path, capsys, search, cause):
    assert tune(manifest, tmp_path, "--search", search) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "tuning").exists()

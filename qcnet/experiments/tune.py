"""`qcnet tune`: a search with Optuna on folds of patients, checked on patients it never saw."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import yaml
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState
from scipy import special

from qcnet.core.errors import QcnetError, require
from qcnet.core.files import digest, write_text
from qcnet.core.locks import exclusive
from qcnet.core.progress import say
from qcnet.experiments.config_keys import as_config, changed, value_of
from qcnet.experiments.tune_folds import UNSEEN, PatientFolds
from qcnet.experiments.tune_settings import SPACES, Range, Space, TuneSettings
from qcnet.formats.table import write_table
from qcnet.learn.tensorboard_log import TensorBoardLog
from qcnet.study.study import Study

_OF_THE_SEARCH = ("search", "trials", "folds", "oracle", "tie_margin", "metric", "seed", "classes")
_NOT_IN_THE_KEY: dict[str, Any] = {
    "trials": 1,
    "workers": None,
    "scheduler": None,
    "device": "auto",
}
_WRITTEN = "metric", "patch_px", "gains", "classes", "own", "learner", "strategy", "trainer"
_ENDED = TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL


def tune(inputs: list[Path], out: Path, settings: TuneSettings) -> int:
    """Run or resume the search, and write `best.yaml`. Returns the exit status."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with exclusive(out, "simulating"):
        study = Study.open(inputs, out, settings, earlier=False)
        settings = replace(settings, learner=settings.learner_for(study.task), metric=study.metric)
        space = _space(settings)
        folds = PatientFolds(inputs, study, settings)
        key = digest(study.key, folds.key, replace(settings, **_NOT_IN_THE_KEY), space)
        trials = _search(folds, settings, space, out / "tuning" / key)
        tried = [json.loads(each.user_attrs["values"]) for each in trials]
        rows = (
            [each.number, each.state.name.lower(), each.value, *map(json.dumps, values.values())]
            for each, values in zip(trials, tried, strict=True)
        )
        write_table(out / "trials.csv", ["trial", "state", "accuracy", *space], rows)
        complete = [n for n, each in enumerate(trials) if each.state == TrialState.COMPLETE]
        require(complete, "Every trial failed, for the reasons above. Change search.")
        values = tried[max(complete, key=lambda n: trials[n].value or 0)]
        best = _with(settings, values)
        verdict = _compare(folds, settings, best, out / "held_out.csv")
        names = [*_WRITTEN, *(key.split(".")[0] for key in space if key != "labels")]
        config = {n: as_config(v) for n in names if (v := getattr(best, n)) is not None}
        write_text(out / "best.yaml", f"# {verdict}\n{yaml.safe_dump(config, sort_keys=False)}")
        say(f"The best is {json.dumps(values)}. {verdict}\nUse it with --config {out}/best.yaml")
    return 1 if study.failures else 0


def _space(settings: TuneSettings) -> Space:
    """What to search. A key or a listed value that no trial could use is refused at once."""
    space = settings.search or SPACES.get(settings.learner.name, {})
    require(space, f"Say which of the {settings.learner.name}'s settings to search, with --search.")
    for name in ("learner", "strategy"):
        require(is_dataclass(getattr(settings, name)), f"To tune, make your {name} a dataclass.")
    for key, values in space.items():
        require(key not in _OF_THE_SEARCH, f"{key} sets up the search, so it cannot be searched.")
        value_of(settings, key)
        for value in () if isinstance(values, Range) else values:
            changed(settings, key, value)
    return space


def _search(
    folds: PatientFolds, settings: TuneSettings, space: Space, folder: Path
) -> list[optuna.trial.FrozenTrial]:
    """Run the trials that the journal in `folder` lacks, and return them all."""
    folder.mkdir(parents=True, exist_ok=True)
    journal = str(folder / "journal.log")
    Path(f"{journal}.lock").unlink(missing_ok=True)  # only a killed run can have left it
    search = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
        pruner=optuna.pruners.MedianPruner(),
        study_name="qcnet",
        direction="maximize",
        load_if_exists=True,
    )
    while (number := len(search.get_trials(states=_ENDED))) < settings.trials:
        # Seeded afresh for each trial, so that a resumed search tries what an unbroken one would.
        search.sampler = optuna.samplers.TPESampler(seed=(settings.seed + number) % 2**32)
        trial, state = search.ask(), TrialState.COMPLETE
        values = {key: _suggested(trial, settings, key, each) for key, each in space.items()}
        trial.set_user_attr("values", json.dumps(values))
        hits = np.zeros(2)
        try:
            for fold in range(folds.count):
                hits += folds.hits(_with(settings, values), fold).sum(axis=1)
                trial.report(accuracy := float(hits[0] / max(hits[1], 1)), fold)
                if fold < folds.count - 1 and trial.should_prune():
                    state = TrialState.PRUNED
                    break
        except QcnetError as error:
            say(f"Trial {trial.number}, {json.dumps(values)}, failed: {error}")
            search.tell(trial, state=TrialState.FAIL)
            continue
        log = TensorBoardLog(folder / f"trial_{trial.number:03d}")
        log.hyper_parameters(values, {"accuracy": accuracy, "folds": fold + 1}, trial.number)
        search.tell(trial, accuracy if state == TrialState.COMPLETE else None, state)
        say(f"Trial {trial.number}, {json.dumps(values)}: {accuracy:.1%} on {fold + 1} folds")
    return search.get_trials(states=_ENDED)


def _suggested(
    trial: optuna.Trial, settings: TuneSettings, key: str, values: list[Any] | Range
) -> object:
    if not isinstance(values, Range):
        return as_config(values[trial.suggest_categorical(key, range(len(values)))])
    with suppress(QcnetError):
        changed(settings, key, (values.low + values.high) / 2 + 1e-9)  # if it takes fractions
        return trial.suggest_float(key, values.low, values.high, log=values.log)
    return trial.suggest_int(key, round(values.low), round(values.high), log=values.log)


def _with(settings: TuneSettings, values: Mapping[str, object]) -> TuneSettings:
    for key, value in values.items():
        settings = changed(settings, key, value)
    return settings


def _compare(folds: PatientFolds, defaults: TuneSettings, best: TuneSettings, path: Path) -> str:
    """Score both on the patients that the search never saw. Returns the outcome in words."""
    hits = np.array([folds.hits(each, UNSEEN) for each in (defaults, best)])
    right, scored = hits[..., hits[:, 1].any(axis=0)].swapaxes(0, 1)
    totals, count = np.maximum(scored.sum(axis=1, keepdims=True), 1), scored.shape[1]
    before, after = accuracies = right.sum(axis=1) / totals[:, 0]
    margin = np.nan
    if count > 1:  # errors cluster on patients, so they are the sample
        errors = np.diff((right - accuracies[:, None] * scored) / totals, axis=0)
        margin = special.stdtrit(count - 1, 0.975) * np.sqrt(count * errors.var(ddof=1))
    columns = "patients", "patches", "defaults", "best", "gain", "gain_margin"
    write_table(
        path, columns, [[count, int(scored[1].sum()), before, after, after - before, margin]]
    )
    return (
        f"On {count} patients that the search never saw, it is right on {after:.1%} of patches and "
        f"the defaults on {before:.1%}: {'a' if after - before > margin else 'no'} clear gain."
    )

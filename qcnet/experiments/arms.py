"""One arm of a simulation: a learner, a strategy and a seed, round by round against an oracle.

Every step leaves its mark on disk, so an interrupted run carries on where it stopped and ends
with the same results.
"""

import json
import shutil
import zlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcnet.active.loop import Loop
from qcnet.active.metrics import classification_scores, roc, true_scores
from qcnet.active.nucleus_oracle import NucleusOracle, merged_pq
from qcnet.active.oracles import Oracle
from qcnet.active.probes import Prober
from qcnet.active.strategies import Strategy
from qcnet.core.card import vet_archive
from qcnet.core.errors import EmptyPoolError, QcnetError, TooFewLabelsError, require
from qcnet.core.files import atomic, digest, write_text
from qcnet.core.progress import say
from qcnet.core.records import PatchId
from qcnet.experiments.logs import log_queries, log_scores, log_settings
from qcnet.experiments.simulate_settings import SimulateSettings
from qcnet.learn.checkpoints import round_checkpoints
from qcnet.learn.data import Simulation
from qcnet.learn.learner import Learner
from qcnet.study.database import STORE
from qcnet.study.labels import FIELD, NUCLEUS, PATCH, LabelStore
from qcnet.study.marks import marks
from qcnet.study.splits import patient_split
from qcnet.study.standing import UNLABELLED
from qcnet.study.study import Study


@dataclass(frozen=True)
class Arm:
    """One run of the comparison."""

    learner_name: str
    learner: Learner
    strategy_name: str
    strategy: Strategy
    batch: int
    seed: int

    def folder(self, study: Study) -> Path:
        run = f"{self.learner_name}-{self.strategy_name}-{self.batch}"
        return study.folder / "simulations" / run / f"seed_{self.seed}"


@dataclass(frozen=True)
class Result:
    """One round of one arm.

    Attributes:
        row: Its line of results.csv.
        roc: The true-positive rate at each of `ROC_POINTS`.
        history: A network's metrics by epoch.
    """

    row: dict[str, Any]
    roc: list[float]
    history: list[dict[str, float]]


def run_first_round(study: Study, oracle: Oracle, settings: SimulateSettings, arm: Arm) -> None:
    """Run an arm's first round, unless it has been."""
    run = _Run(study, oracle, settings, arm)
    run.ask(0)
    run.result(0, fitted=0)


def run_rounds(
    study: Study, oracle: Oracle, settings: SimulateSettings, arms: tuple[Arm, Arm]
) -> list[Result]:
    """Run an arm's remaining rounds, and return the results of all.

    Args:
        arms: The arm, and one with its learner and seed whose finished first round it takes.
    """
    arm, first = arms
    run = _Run(study, oracle, settings, arm)
    results: list[Result] = []
    for round in range(settings.rounds + 1):
        try:
            run.ask(round)
        except EmptyPoolError:
            break
        if round == 0 and first != arm:
            run.copy_first_round(first.folder(study))
        if result := run.result(round, fitted=len(results)):
            results.append(result)
            reached = result.row["accuracy"] >= settings.target_accuracy
            if round and reached and settings.stop_at_target:
                break
    if results:
        names = "accuracy", "auc", "merged_pq", *oracle.scores
        final = {name: results[-1].row.get(name, np.nan) for name in names}
        log_settings(run.loop, final, protocol=settings.protocol, labels_per_round=arm.batch)
    return results


def half_of_each_slide(study: Study, among: NDArray[np.bool_], seed: int) -> NDArray[np.bool_]:
    """A random half of each slide's rows `among`. Each odd seed takes what the one before left."""
    rows = np.random.default_rng(seed // 2).permutation(np.flatnonzero(among))
    half = np.zeros(len(study), bool)
    half[rows[np.argsort(study.slide_of[rows], kind="stable")][seed % 2 :: 2]] = True
    return half


class _Run:
    def __init__(self, study: Study, oracle: Oracle, settings: SimulateSettings, arm: Arm):
        slips = np.random.default_rng([arm.seed, 1])
        oracle = oracle.erring(settings.error_rate, len(study.classes), slips)
        self.study, self.oracle, self.settings, self.arm = study, oracle, settings, arm
        self.folder = arm.folder(study)
        self.pictured = arm.seed == settings.seed  # drawing takes longer than a quick round
        answered = oracle.answers != UNLABELLED
        if settings.protocol == "same_slides":
            self.test = half_of_each_slide(study, answered, arm.seed)
        else:
            self.test = patient_split(study, answered, arm.seed, settings.folds) & answered
        self.training = answered & ~self.test
        require(
            self.test.any() and self.training.any(),
            "The split leaves the pool or the test set empty. Put patches with answers in both.",
        )
        self._start_afresh_if_changed()
        reference = np.where(self.test, oracle.reference, UNLABELLED).astype(np.int16)
        askable = self.test if settings.protocol == "paper" else self.training
        simulation = Simulation(self.folder, askable, reference, arm.seed)
        self.loop = Loop(arm.learner.data(study, settings.trainer, simulation), arm.strategy)

    def ask(self, round: int) -> None:
        """Have the oracle answer this round's questions, unless it already has."""
        source = f"oracle, round {round}"
        history = self.loop.data.store.history((PATCH, NUCLEUS, FIELD))
        if any(answer.source == source for answer in history):
            return
        if round and self.settings.questions == "nuclei":
            prober, oracle = Prober(self.loop), NucleusOracle(self.study, self.settings.error_rate)
            rng = np.random.default_rng([self.arm.seed, round, 2])
            prober.submit(oracle.spend(prober, self.arm.batch, rng), source)
            return
        patches = self.loop.propose(self.arm.batch) if round else self._first_patches()
        if patches:
            if self.pictured:
                log_queries(self.loop, patches, len(history) + len(patches))
            self.loop.submit(self.oracle.labels(self.study, patches), source)

    def copy_first_round(self, other: Path) -> None:
        if (other / "fit_000.json").exists() and not (self.folder / "fit_000.json").exists():
            for source in (round_checkpoints(other)[0], other / "fit_000.json"):
                with atomic(self.folder / source.relative_to(other)) as draft:
                    shutil.copyfile(source, draft)

    def result(self, round: int, fitted: int) -> Result | None:
        """Fit and score this round, or recall it. None if the labels could not train it yet."""
        fit_file, file = (self.folder / f"{name}_{round:03d}.json" for name in ("fit", "result"))
        if not file.exists():
            if self.loop.data.round == fitted:
                try:
                    history = self.loop.train().history
                except TooFewLabelsError:
                    write_text(file, "null")
                    return None
                write_text(fit_file, json.dumps([self.loop.fit_seconds, history]))
            seconds, epochs = (
                json.loads(fit_file.read_text()) if fit_file.exists() else (np.nan, [])
            )
            write_text(file, json.dumps(vars(self._score(round, seconds, epochs))))
        stored = json.loads(file.read_text())
        return Result(**stored) if stored else None

    def _score(self, round: int, seconds: float, history: list[dict[str, float]]) -> Result:
        data, arm = self.loop.data, self.arm
        unlabelled = data.labels() == UNLABELLED
        labels = int(np.count_nonzero(~unlabelled)) + sum(mark.cost for mark in data.marks())
        rows = np.flatnonzero(self.test & unlabelled & data.table.ok)
        probabilities = self.loop.probabilities(rows)
        decided, targets = data.test_set()
        of_decided = probabilities[np.searchsorted(rows, decided)]
        scores = classification_scores(of_decided, targets)
        scores |= true_scores(probabilities, {n: s[rows] for n, s in self.oracle.scores.items()})
        if self.settings.questions == "nuclei":
            assert self.loop.model is not None
            scores["merged_pq"] = merged_pq(self.study, self.loop.model, self.test & data.table.ok)
        curve = roc(of_decided, targets)
        log_scores(data.log, scores, curve if self.pictured else [], labels)
        accuracy = f"{scores['accuracy']:.1%}" if len(targets) else "nothing left to score"
        if "merged_pq" in scores:
            accuracy = f"merged PQ {scores['merged_pq']:.3f}"
        say(
            f"{arm.learner_name}, {arm.strategy_name}, seed {arm.seed}: "
            f"{accuracy} with {labels} labels, fitted in {seconds:.1f} s"
        )
        row = {
            "learner": arm.learner_name,
            "strategy": arm.strategy_name,
            "protocol": self.settings.protocol,
            "seed": arm.seed,
            "round": round,
            "labels": labels,
            "fit_seconds": seconds,
            "labels_per_round": arm.batch,
            "test_patches": len(targets),
        }
        return Result(row | scores, curve, history)

    def _first_patches(self) -> list[PatchId]:
        """Random training patches: the same for every learner and strategy with this seed."""
        rows = np.flatnonzero(self.training & self.loop.data.table.ok)
        chosen = np.random.default_rng(self.arm.seed).permutation(rows)
        return [self.study.patch(row) for row in chosen[: self.settings.initial_labels].tolist()]

    def _start_afresh_if_changed(self) -> None:
        """Stored rounds are kept only if everything behind them is still the same."""
        settings, oracle = self.settings, self.oracle
        arrays = oracle.answers, oracle.reference, self.test, *oracle.scores.values()
        key = digest(
            version("qcnet"),
            self.study.key,
            self.arm,
            self.arm.learner.encoder(self.study).key(self.study.slides[0].sources),
            (settings.trainer, settings.protocol, settings.initial_labels),
            (settings.questions, settings.error_rate),
            [zlib.crc32(each.tobytes()) for each in arrays],
        )
        path = self.folder / "key"
        same = path.exists() and path.read_bytes() == key.encode()
        if same and self._intact():
            return
        if self.folder.exists():
            cause = "is damaged" if same else "had other inputs or settings"
            say(f"{self.folder} {cause}, so it starts afresh.")
            path.unlink(missing_ok=True)  # first, in case the removal is interrupted
            shutil.rmtree(self.folder)
        write_text(path, key)

    def _intact(self) -> bool:
        """Whether the stored rounds are all there and readable, as after a copy they may not be."""
        try:
            results = [json.loads(each.read_bytes()) for each in self.folder.glob("result_*.json")]
            for each in self.folder.glob("fit_*.json"):
                json.loads(each.read_bytes())
            for each in (checkpoints := round_checkpoints(self.folder)):
                vet_archive(each)
            store = LabelStore(self.folder / STORE)
            answers = len(store.history()) + sum(mark.cost for mark in marks(self.study, store))
        except ValueError, QcnetError:
            return False
        rows = [each["row"] for each in results if each]
        return (
            len(rows) <= len(checkpoints) <= len(rows) + 1
            and all(row["labels"] <= answers for row in rows)
            and all((self.folder / f"result_{n:03d}.json").exists() for n in range(len(results)))
        )

"""`qcnet simulate`: every learner and strategy against an oracle, on the same splits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from qcnet.active.oracles import Oracle, checked_oracle
from qcnet.active.strategies import Random, Strategy
from qcnet.core.errors import require
from qcnet.core.locks import exclusive
from qcnet.core.parallel import parallel_map
from qcnet.core.progress import say
from qcnet.experiments.arms import Arm, Result, run_first_round, run_rounds
from qcnet.experiments.simulate_report import withdraw_comparison, write_comparison, write_results
from qcnet.experiments.simulate_settings import SimulateSettings
from qcnet.learn.learner import Learner
from qcnet.study.study import Study


def simulate(inputs: list[Path], out: Path, settings: SimulateSettings) -> int:
    """Run or resume the comparison, and write its tables and figures. Returns the exit status."""
    with exclusive(out, "simulating"):
        study = Study.open(inputs, out, settings, earlier=False)
        learners = _by_name(settings.learners or [settings.learner_for(study.task)])
        strategies = _by_name(settings.strategies or [settings.strategy])
        strategies.setdefault(Random.name, Random())
        oracle = checked_oracle(study, settings.oracle, settings.tie_margin)
        if settings.questions == "nuclei":
            models = (learner.untrained(study) for learner in learners.values())
            require(
                oracle.scores and all(model and model.judges_nuclei for model in models),
                "Questions about nuclei need the scorer, and a truth column to answer from.",
            )
            strategies = {"nuclei": settings.strategy}
        for encoder in [learner.encoder(study) for learner in learners.values()]:
            study.table(encoder)
        arms = [
            Arm(learner, learners[learner], strategy, strategies[strategy], batch, seed)
            for seed, learner, batch, strategy in product(
                range(settings.seed, settings.seed + settings.seeds),
                learners,
                dict.fromkeys(settings.labels_per_round),
                strategies,
            )
        ]
        withdraw_comparison(out)
        metric = "merged_pq" if settings.questions == "nuclei" else study.metric
        results: list[Result] = []
        for finished in _run_all(study, oracle, settings, arms):
            results += finished
            write_results(out, results)
        require(results, "No round had labels for two candidates. Raise initial_labels or rounds.")
        write_comparison(out, results, settings.target_accuracy, metric)
        say(f"Tables and figures are in {out}. For the curves: tensorboard --logdir {out}")
    return 1 if study.failures else 0


def _run_all(
    study: Study, oracle: Oracle, settings: SimulateSettings, arms: list[Arm]
) -> Iterator[list[Result]]:
    """Arms of one learner and seed share their first round, so those are all fitted first."""
    firsts: dict[tuple[str, int], Arm] = {}
    pairs = [(arm, firsts.setdefault((arm.learner_name, arm.seed), arm)) for arm in arms]
    # A GPU takes one arm at a time, and a few arms do not repay starting processes.
    alone = settings.trainer.devices != 1 or settings.seeds == 1 or _on_gpu(arms)
    pool = settings.scheduler or (0 if alone else settings.workers)
    given = study, oracle, settings
    list(parallel_map(partial(run_first_round, *given), [*firsts.values()], "First rounds", pool))
    return parallel_map(partial(run_rounds, *given), pairs, "Later rounds", pool)


def _on_gpu(arms: list[Arm]) -> bool:
    if not any(arm.learner.uses_gpu for arm in arms):
        return False
    from qcnet.learn.devices import best_device

    return best_device().type != "cpu"


def _by_name[Named: (Learner, Strategy)](things: Sequence[Named]) -> dict[str, Named]:
    """Name each after its class, numbering any that share one."""
    seen: Counter[str] = Counter()
    named = {}
    for thing in things:
        seen[thing.name] += 1
        named[thing.name if seen[thing.name] == 1 else f"{thing.name}{seen[thing.name]}"] = thing
    return named

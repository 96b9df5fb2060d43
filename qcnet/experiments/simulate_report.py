"""A simulation's tables, figures and summary, laid out as Wen et al. report theirs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from qcnet.experiments import figures
from qcnet.experiments.arms import Result
from qcnet.formats.table import write_table

COLUMNS = (
    "learner", "strategy", "protocol", "seed", "round", "labels", "accuracy", "majority", "auc",
    "dice", "fit_seconds", "dice_best_single", "dice_oracle", "labels_per_round", "test_patches",
    "pq", "pq_best_single", "pq_oracle", "merged_pq",
)  # fmt: skip
_ARM = ["learner", "strategy", "labels_per_round"]
_OUTPUTS = (
    "results.csv", "table3_accuracy.csv", "table4_seconds.csv", "labels_to_target.csv",
    "figure3_roc.png", "figure4_accuracy.png", "figure5_convergence.png",
)  # fmt: skip


def withdraw_comparison(out: Path) -> None:
    """Remove the last run's tables and figures, lest they pass for those of one that is stopped."""
    for name in _OUTPUTS:
        (out / name).unlink(missing_ok=True)


def write_results(out: Path, results: Sequence[Result]) -> None:
    """Write results.csv, a row for each round of each arm."""
    rows = ([result.row.get(column) for column in COLUMNS] for result in results)
    write_table(out / "results.csv", COLUMNS, rows)


def write_comparison(out: Path, results: Sequence[Result], target: float, metric: str) -> None:
    """Write the tables and figures, and print how each arm ended."""
    frame = pd.DataFrame([result.row for result in results], columns=COLUMNS)
    by_round = frame.groupby([*_ARM, "round"], sort=False)
    accuracy = by_round.agg(
        labels=("labels", "mean"),
        accuracy=("accuracy", "mean"),
        accuracy_sd=("accuracy", "std"),
        majority=("majority", "mean"),
        auc=("auc", "mean"),
        dice=("dice", "mean"),
        dice_best_single=("dice_best_single", "mean"),
        seeds=("accuracy", "count"),
        pq=("pq", "mean"),
        pq_best_single=("pq_best_single", "mean"),
        merged_pq=("merged_pq", "mean"),
    )
    seconds = by_round.agg(
        labels=("labels", "mean"),
        seconds=("fit_seconds", "mean"),
        seconds_sd=("fit_seconds", "std"),
    )
    needed = labels_to_target(frame, target)
    tables = {"table3_accuracy": accuracy, "table4_seconds": seconds, "labels_to_target": needed}
    for name, table in tables.items():
        flat = table.reset_index()
        write_table(out / f"{name}.csv", list(flat.columns), flat.itertuples(index=False))
    _draw(out, results, frame, target)
    _print_summary(accuracy, needed, target, metric)


def labels_to_target(results: pd.DataFrame, target: float) -> pd.DataFrame:
    """For each arm: the labels with which its mean accuracy first reaches the target, if it does,
    and how many of its seeds reach it on their own."""
    rows = {}
    for arm, own in results.groupby(_ARM, sort=False):
        # A seed that stopped early keeps its last result, or the mean would be of the laggards.
        means = own.pivot(index="round", columns="seed", values=["labels", "accuracy"]).ffill()
        reached = means["accuracy"].mean(axis=1) >= target
        rows[arm] = {
            "target": target,
            "labels": means["labels"].mean(axis=1)[reached].min(),
            "seeds_reaching": own.loc[own["accuracy"] >= target, "seed"].nunique(),
            "seeds": own["seed"].nunique(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(_ARM)


def _draw(out: Path, results: Sequence[Result], frame: pd.DataFrame, target: float) -> None:
    first: dict[str, list[list[float]]] = defaultdict(list)
    last: dict[str, list[list[float]]] = defaultdict(list)
    histories = {}
    lead = frame.iloc[0]
    leading = frame[(frame[_ARM[1:]] == lead[_ARM[1:]]).all(axis=1) & frame["accuracy"].notna()]
    for (learner, seed), arm in leading.groupby(["learner", "seed"], sort=False):
        start, end = results[arm.index[0]], results[arm.index[-1]]
        for curves, result in ((first, start), (last, end)):
            if result.roc:
                curves[learner].append(result.roc)
        if start.history:
            histories[f"{learner}, seed {seed}"] = start.history
    stages = {"First round": first, f"Last round ({lead['strategy']})": last}
    figures.save(figures.roc_figure(stages), out / "figure3_roc.png")
    figures.save(figures.accuracy_figure(frame, target), out / "figure4_accuracy.png")
    if histories:
        figures.save(figures.convergence_figure(histories), out / "figure5_convergence.png")


def _print_summary(
    accuracy: pd.DataFrame, needed: pd.DataFrame, target: float, metric: str
) -> None:
    name = {"pq": "PQ", "dice": "Dice", "merged_pq": "merged PQ"}[metric]
    header = "learner", "strategy", "labels", "accuracy", "majority", name, f"to {target:.0%}"
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    scored = accuracy.dropna(subset="accuracy").reset_index()
    for arm, rounds in scored.groupby(_ARM, sort=False):
        final, labels = rounds.iloc[-1], needed.loc[arm, "labels"]
        spread = "" if pd.isna(final["accuracy_sd"]) else f" ± {100 * final['accuracy_sd']:.1f}"
        table.add_row(
            arm[0],
            arm[1] if scored["labels_per_round"].nunique() == 1 else f"{arm[1]} ({arm[2]})",
            f"{final['labels']:.0f}",
            f"{final['accuracy']:.1%}{spread}",
            f"{final['majority']:.1%}",
            "" if pd.isna(final[metric]) else f"{final[metric]:.3f}",
            "not reached" if pd.isna(labels) else f"{labels:.0f}",
        )
    Console(markup=False, highlight=False).print(table)

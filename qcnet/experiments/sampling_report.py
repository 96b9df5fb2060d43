"""The tables, figure and TensorBoard curves of `qcnet sampling`."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from rich import box
from rich.console import Console
from rich.table import Table
from scipy import special

from qcnet.experiments import figures
from qcnet.experiments.simulated_sampling import Run
from qcnet.formats.table import write_table
from qcnet.learn.tensorboard_log import TensorBoardLog

COLUMNS = (
    "strategy", "images", "subset", "samples", "accuracy", "majority", "test_tiles", "gave_up",
)  # fmt: skip


def write_report(out: Path, outcomes: Mapping[tuple[str, int], Sequence[Run]]) -> None:
    """Write everything, and print the strategies in order of accuracy on the most images."""
    results = pd.DataFrame(
        [
            {"strategy": strategy, "subset": subset, **run._asdict()}
            for (strategy, subset), runs in outcomes.items()
            for run in runs
        ],
        columns=COLUMNS,
    )
    summary = summarise(results)
    for name, table in {"results": results, "summary": summary}.items():
        write_table(out / f"{name}.csv", list(table.columns), table.itertuples(index=False))
    figures.save(_figure(summary), out / "figure3_sampling.png")
    _print_ranking(summary)
    _log_curves(out / "sampling", summary)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means over subsets, each with half the width of its 95% interval.

    `gain` is accuracy less Random's on the same subset. Pairing removes the luck of the draw, so
    its interval is the one that says whether a strategy beats Random.
    """
    random = results.loc[results["strategy"] == "random", ["images", "subset", "accuracy"]]
    paired = results.merge(random, "left", ["images", "subset"], suffixes=("", "_random"))
    paired["gain"] = paired["accuracy"] - paired["accuracy_random"]
    groups = paired.groupby(["strategy", "images"], sort=False)
    columns = {"subsets": groups.size()}
    quantile = special.stdtrit(groups.size() - 1, 0.975)
    for name in ("samples", "accuracy", "gain"):
        columns[name] = groups[name].mean()
        columns[f"{name}_margin"] = quantile * groups[name].sem()
    return pd.DataFrame(columns).join(groups[["majority", "gave_up"]].mean()).reset_index()


def _figure(summary: pd.DataFrame) -> Figure:
    """The paper's Figure 3: accuracy and samples against training images."""
    figure, (accuracy, samples) = figures.panels(2, sharey=False)
    for index, (strategy, own) in enumerate(summary.groupby("strategy", sort=False)):
        tint, label = f"C{index}", str(strategy).replace("_", " ").title()
        for axes, name, most in ((accuracy, "accuracy", 1), (samples, "samples", None)):
            mean, margin = own[name].to_numpy(), np.nan_to_num(own[f"{name}_margin"])
            low, high = np.clip([mean - margin, mean + margin], 0, most)
            axes.plot(own["images"], mean, f"{'osD^v'[index]}-", color=tint, ms=4, label=label)
            axes.fill_between(own["images"], low, high, color=tint, alpha=0.15, lw=0)
            axes.set_xlabel("Training images")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    majority = summary.groupby("images")["majority"].mean()
    accuracy.plot(majority.index, majority, "--", color="0.45", label="Majority class")
    accuracy.set_ylabel("Mean accuracy on unseen images")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    samples.set(ylabel="Mean samples", ylim=(0, None))
    figure.suptitle(f"Bands are 95% intervals over {summary['subsets'].max()} subsets", size=10)
    handles, labels = accuracy.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    return figure


def _print_ranking(summary: pd.DataFrame) -> None:
    def shown(row: pd.Series, name: str, style: str) -> str:
        mean, margin = row[name], row[f"{name}_margin"]
        spread = "" if pd.isna(margin) else f" ± {margin:{style.lstrip('+')}}"
        return "" if pd.isna(mean) else f"{mean:{style}}{spread}"

    header = "strategy", "images", "samples", "accuracy", "against random", "majority"
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    last = summary[summary["images"] == summary["images"].max()]
    for _, row in last.sort_values("accuracy", ascending=False).iterrows():
        table.add_row(
            row["strategy"],
            str(row["images"]),
            shown(row, "samples", ".0f"),
            shown(row, "accuracy", ".1%"),
            "" if row["strategy"] == "random" else shown(row, "gain", "+.1%"),
            f"{row['majority']:.1%}",
        )
    Console(markup=False, highlight=False).print(table)


def _log_curves(folder: Path, summary: pd.DataFrame) -> None:
    """One TensorBoard run for each strategy, in place of any earlier one."""
    for strategy, own in summary.groupby("strategy", sort=False):
        shutil.rmtree(folder / str(strategy), ignore_errors=True)
        log = TensorBoardLog(folder / str(strategy))
        for row in own.to_dict("records"):
            log.scalars("by_images", {n: row[n] for n in ("accuracy", "samples")}, row["images"])
        log = TensorBoardLog(folder / str(strategy) / "by_samples")  # a run has one axis
        for row in own.to_dict("records"):
            log.scalars("by_samples", {"accuracy": row["accuracy"]}, round(row["samples"]))

"""The counterparts of Figures 3 to 5 of Wen et al., and the look that all figures share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from qcnet.active.metrics import ROC_POINTS
from qcnet.core.files import atomic

_PANEL_INCHES = 4.2, 3.8
_GREY = "0.45"


def panels(count: int, sharey: bool = True) -> tuple[Figure, list[Axes]]:
    """A figure with a row of axes."""
    figure = Figure(figsize=(_PANEL_INCHES[0] * count, _PANEL_INCHES[1]), layout="constrained")
    row = list(figure.subplots(1, count, sharey=sharey, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
    return figure, row


def save(figure: Figure, path: Path) -> None:
    """Write a figure atomically."""
    with atomic(path) as draft:
        figure.savefig(draft, dpi=130)


def draw_roc(axes: Axes, curves: Mapping[str, Sequence[list[float]]]) -> None:
    """Draw each name's ROC curves faintly, and their mean with the area under it."""
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    for index, (name, repeats) in enumerate(curves.items()):
        mean = np.mean(repeats, axis=0)
        axes.plot(ROC_POINTS, np.transpose(repeats), color=f"C{index}", alpha=0.2, lw=0.8)
        label = f"{name}, AUC {np.trapezoid(mean, ROC_POINTS):.2f}"
        axes.plot(ROC_POINTS, mean, color=f"C{index}", label=label)
    axes.set(xlabel="False-positive rate", ylabel="True-positive rate", aspect="equal")
    if curves:
        axes.legend(loc="lower right", frameon=False)


def roc_picture(name: str, curve: list[float]) -> NDArray[np.uint8]:
    """One ROC curve as an RGB image."""
    figure = Figure(figsize=(4, 4), layout="constrained")
    draw_roc(figure.subplots(), {name: [curve]})
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def roc_figure(stages: Mapping[str, Mapping[str, Sequence[list[float]]]]) -> Figure:
    """Figure 3: a panel of ROC curves for each stage of learning."""
    figure, row = panels(len(stages))
    for axes, (title, curves) in zip(row, stages.items(), strict=True):
        draw_roc(axes, curves)
        axes.set_title(title)
    return figure


def accuracy_figure(results: pd.DataFrame, target: float) -> Figure:
    """Figure 4: accuracy against labels for each learner, with the range over seeds shaded."""
    learners = results.groupby("learner", sort=False)
    figure, row = panels(len(learners))
    several_sizes = results["labels_per_round"].nunique() > 1
    for axes, (learner, own) in zip(row, learners, strict=True):
        arms = own.groupby(["strategy", "labels_per_round"], sort=False)
        for index, ((strategy, size), arm) in enumerate(arms):
            rounds, tint = arm.groupby("round"), f"C{index}"
            labels, accuracy = rounds["labels"].mean(), rounds["accuracy"]
            name = f"{strategy}, {size} a round" if several_sizes else strategy
            axes.plot(labels, accuracy.mean(), "o-", color=tint, markersize=4, label=name)
            axes.fill_between(labels, accuracy.min(), accuracy.max(), color=tint, alpha=0.12, lw=0)
        majority = own.groupby(["labels_per_round", "round"])[["labels", "majority"]].mean()
        majority = majority.sort_values("labels")
        axes.plot(
            majority["labels"], majority["majority"], "--", color=_GREY, label="majority class"
        )
        axes.axhline(target, linestyle=":", color=_GREY, label="target")
        axes.set(title=learner, xlabel="Labels")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    row[0].set_ylabel(f"Accuracy ({results['protocol'].iloc[0].replace('_', '-')} protocol)")
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def convergence_figure(histories: Mapping[str, list[dict[str, float]]]) -> Figure:
    """Figure 5: a network's training loss and test accuracy over the time of its first round."""
    figure, (loss, accuracy) = panels(2, sharey=False)
    for index, (name, history) in enumerate(histories.items()):
        epochs = pd.DataFrame(history)
        for axes, metric in ((loss, "train_loss"), (accuracy, "test_accuracy")):
            if metric in epochs:
                known = epochs.dropna(subset=metric)
                axes.plot(known["seconds"], known[metric], ".-", color=f"C{index}", label=name)
    loss.set(xlabel="Seconds", ylabel="Training loss")
    accuracy.set(xlabel="Seconds", ylabel="Test accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    loss.legend(frameon=False)
    return figure

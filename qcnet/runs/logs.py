"""A round's results in TensorBoard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from matplotlib.figure import Figure

from qcnet.active.loop import Loop
from qcnet.core.records import PatchId
from qcnet.imaging.overlay import outlined
from qcnet.learn.board import MAX_PICTURES, Board
from qcnet.runs.figures import draw_roc


def log_scores(board: Board, scores: Mapping[str, float], roc: list[float], labels: int) -> None:
    """Log scores and the ROC curve against the number of labels."""
    finite = {f"by_labels/{name}": value for name, value in scores.items() if math.isfinite(value)}
    board.log_metrics(finite, labels)
    if roc:
        figure = Figure(figsize=(4, 4), layout="constrained")
        draw_roc(figure.subplots(), {f"{labels} labels": [roc]})
        board.experiment.add_figure("roc", figure, labels, close=False)


def log_queries(loop: Loop, patches: Sequence[PatchId], labels: int) -> None:
    """Show the patches that the strategy wanted most, with every candidate's outlines."""
    read = [loop.study.read(patch) for patch in patches[:MAX_PICTURES]]
    pictures = [outlined(each.rgb[0], each.masks[0]) for each in read]
    loop.data.board.pictures("queried_patches", pictures, labels)


def log_settings(loop: Loop, scores: Mapping[str, float], **more: Any) -> None:
    """Fill in TensorBoard's table of hyper-parameters, and close the run's files."""
    data = loop.data
    settings = {
        "learner": data.learner.name,
        "strategy": loop.strategy.name,
        "patch_px": data.study.patch_px,
        "seed": data.seed,
        "trainer": asdict(data.trainer_settings),
        **more,
    }
    if is_dataclass(data.learner):
        settings["model"] = asdict(data.learner)
    final = {f"final/{name}": value for name, value in scores.items() if math.isfinite(value)}
    data.board.log_hyperparams(settings, final or {"final/round": data.round - 1})
    data.board.finalize("success")

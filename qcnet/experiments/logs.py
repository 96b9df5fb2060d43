"""A round's results in TensorBoard."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from qcnet.active.loop import Loop
from qcnet.core.records import PatchId
from qcnet.imaging.overlay import outlined
from qcnet.learn.board import MAX_PICTURES, Board


def log_scores(board: Board, scores: Mapping[str, float], roc: list[float], labels: int) -> None:
    """Log scores and the ROC curve against the number of labels."""
    board.scalars("by_labels", scores, labels)
    if roc:
        from qcnet.experiments.figures import (
            roc_picture,  # a round with no test set needs no matplotlib
        )

        board.pictures("roc", [roc_picture(f"{labels} labels", roc)], labels)


def log_queries(loop: Loop, patches: Sequence[PatchId], labels: int) -> None:
    """Show the patches that the strategy wanted most, with every candidate's outlines."""
    read = [loop.study.read(patch) for patch in patches[:MAX_PICTURES]]
    pictures = [outlined(each.rgb[0], each.masks[0]) for each in read]
    loop.data.board.pictures("queried_patches", pictures, labels)


def log_settings(loop: Loop, scores: Mapping[str, float], **more: Any) -> None:
    """Fill in TensorBoard's table of hyper-parameters."""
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
    data.board.hyper_parameters(settings)
    data.board.scalars("final", {"round": data.round - 1, **scores}, 0)

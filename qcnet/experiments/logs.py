"""A round's results in TensorBoard."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from qcnet.active.loop import Loop
from qcnet.core.records import PatchId
from qcnet.imaging.overlay import outlined
from qcnet.learn.tensorboard_log import MAX_PICTURES, TensorBoardLog


def log_scores(
    log: TensorBoardLog,
    scores: Mapping[str, float],
    roc: list[float],
    step: int,
    axis: str = "labels",
) -> None:
    """Log scores and the ROC curve against something that only grows: labels, or the round."""
    log.scalars(f"by_{axis}", scores, step)
    if roc:
        from qcnet.experiments.figures import roc_picture  # only a test set needs matplotlib

        log.pictures("roc", [roc_picture(f"{axis}: {step}", roc)], step)


def log_queries(loop: Loop, patches: Sequence[PatchId], labels: int) -> None:
    """Show the patches that the strategy wanted most, with every candidate's outlines."""
    read = [loop.study.read(patch) for patch in patches[:MAX_PICTURES]]
    pictures = [outlined(each.rgb[0], each.masks[0]) for each in read]
    loop.data.log.pictures("queried_patches", pictures, labels)


def log_settings(loop: Loop, scores: Mapping[str, float], **more: Any) -> None:
    """Fill in TensorBoard's table of hyper-parameters."""
    data = loop.data
    settings = {
        "learner": data.learner.name,
        "strategy": loop.strategy.name,
        "patch_px": data.study.patch_px,
        "seed": data.seed,
        "trainer": vars(data.trainer_settings),
        **more,
    }
    if is_dataclass(data.learner):
        settings["model"] = asdict(data.learner)
    last = data.round - 1
    step = int((data.labels() >= 0).sum()) if data.simulation else last
    data.log.hyper_parameters(settings, {"round": last, **scores}, step)

"""`qcnet train`: one round on the labels as they stand."""

from pathlib import Path

from qcnet.active.loop import Loop
from qcnet.active.metrics import classification_scores, roc
from qcnet.active.settings import LearningSettings
from qcnet.core.locks import exclusive
from qcnet.core.progress import say
from qcnet.experiments.logs import log_scores, log_settings
from qcnet.study.study import Study


def train(inputs: list[Path], out: Path, settings: LearningSettings) -> int:
    """Fit the next round and score it on any held-out labels. Returns the exit status."""
    with exclusive(out, "training"):
        study = Study.open(inputs, out, settings)
        _name_unused_labels(study)
        data = settings.learner_for(study.tiles).data(study, settings.trainer)
        loop = Loop(data, settings.strategy)
        card = loop.train().card
        if settings.trainer.fast_dev_run:
            say("This was a fast_dev_run, so no round was saved.")
            return int(bool(study.failures))
        say(
            f"Round {card.round}: fitted the {card.kind} to {card.labels} labels in "
            f"{loop.fit_seconds:.1f} s. Saved {data.checkpoint}"
        )
        rows, targets = data.test_set()
        probabilities = loop.probabilities(rows)
        scores = classification_scores(probabilities, targets)
        if len(rows):
            say(
                f"Accuracy on {len(rows)} held-out patches: {scores['accuracy']:.1%} "
                f"(majority class {scores['majority']:.1%})."
            )
        log_scores(data.log, scores, roc(probabilities, targets), data.round - 1, "round")
        log_settings(loop, scores)
    return 1 if study.failures else 0


def _name_unused_labels(study: Study) -> None:
    """A slide that was renamed leaves its labels behind."""
    if unused := [patch for patch in study.labels.latest() if study.row(patch) is None]:
        say(
            f"{len(unused)} labels are kept but not used, as their patches are not among these "
            f"slides' tissue. One is on slide {unused[0].slide}."
        )

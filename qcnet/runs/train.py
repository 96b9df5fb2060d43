"""`qcnet train`: one round on the labels as they stand."""

from pathlib import Path

import numpy as np

from qcnet.active.audit import audit_of
from qcnet.active.loop import Loop
from qcnet.active.metrics import classification_scores, roc, true_scores
from qcnet.active.oracles import oracle_of
from qcnet.active.settings import LearningSettings
from qcnet.core.errors import QcnetError
from qcnet.core.locks import exclusive
from qcnet.core.progress import say
from qcnet.core.records import TIE_MARGIN
from qcnet.experiments.logs import log_scores, log_settings
from qcnet.learn.data import Labelled
from qcnet.learn.learners import Scorer
from qcnet.study.memory import study_entries
from qcnet.study.splits import manifest_split
from qcnet.study.study import Study


def train(inputs: list[Path], out: Path, settings: LearningSettings) -> int:
    """Fit the next round, and score it on held-out labels and truth. Returns the exit status."""
    with exclusive(out, "training"):
        # Bare slides get the candidates that `label` gives them, unless a manifest's labels name
        # the segmenter's gains.
        own = isinstance(settings.learner, Scorer) and not any(
            entry.label or entry.regions for entry in study_entries(inputs, out, settings)
        )
        study = Study.open(inputs, out, settings, own=own, beside=(1.0,))
        data = settings.learner_for(study.task).data(study, settings.trainer)
        loop = Loop(data, settings.strategy)
        card = (data.fit_round() if settings.trainer.fast_dev_run else loop.train()).card
        fitted = f"Round {card.round}: fitted the {card.kind} to {card.labels} labels"
        if settings.trainer.fast_dev_run:
            say(f"{fitted} as a fast_dev_run, so no round was saved.")
        else:
            say(f"{fitted} in {loop.fit_seconds:.1f} s. Saved {data.checkpoint}")
            _score(loop, card.labels)
    return 1 if study.failures else 0


def _score(loop: Loop, labels: int) -> None:
    answers = loop.data.test_set().answers
    rows, targets = Labelled.of(answers[manifest_split(loop.study)[answers.rows]])
    probabilities = loop.probabilities(rows)
    scores = classification_scores(probabilities, targets) | {"labels": labels}
    if len(rows):
        say(
            f"Accuracy on {len(rows)} held-out patches: {scores['accuracy']:.1%} "
            f"(majority class {scores['majority']:.1%})."
        )
    if audit := audit_of(loop.study.folder):
        say(" ".join(audit.sentences()))
        scores["audit_accuracy"] = audit.accuracy
    if advice := loop.advice():
        say(advice.sentence)
    scores |= {f"true_{name}": value for name, value in _against_truth(loop).items()}
    log_scores(loop.data.log, scores, roc(probabilities, targets), loop.data.round - 1, "round")
    log_settings(loop, scores)


def _against_truth(loop: Loop) -> dict[str, float]:
    """Score the test split, or without one the patches that were not learnt from."""
    study, data = loop.study, loop.data
    if len(study.classes) < 2 or not any(slide.entry.truth for slide in study.slides):
        return {}
    try:
        oracle = oracle_of(study, "truth", TIE_MARGIN)
    except QcnetError as error:  # the round is sound, and saved
        say(f"The truth column gives no scores: {error}")
        return {}
    scored, which = manifest_split(study), "held-out"
    if not scored.any():
        scored, which = np.ones(len(study), bool), "other"
        scored[data.labelled().rows] = False
    if not len(rows := np.flatnonzero(scored & data.table.ok & (oracle.answers >= 0))):
        return {}
    probabilities, right = loop.probabilities(rows), oracle.reference[rows]
    clear = right < len(study.classes)
    scores = classification_scores(probabilities[clear], right[clear])
    scores |= true_scores(probabilities, {name: each[rows] for name, each in oracle.scores.items()})
    findings = [
        f"mean {'PQ' if name == 'pq' else 'Dice'} {scores[name]:.3f} (the best single candidate "
        f"{scores[f'{name}_best_single']:.3f}, perfect choices {scores[f'{name}_oracle']:.3f})"
        for name in oracle.scores
    ]
    if clear.any():
        findings.insert(0, f"right on {scores['accuracy']:.1%} of the {clear.sum()} not tied")
    say(f"Against the truth, on {len(rows)} {which} patches: {'; '.join(findings)}.")
    return scores

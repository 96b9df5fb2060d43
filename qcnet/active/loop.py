"""The one active-learning loop, which the simulators and the page both drive."""

import time
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.active.audit import Audit, forget_audit
from qcnet.active.strategies import Strategy
from qcnet.core.errors import EmptyPoolError, QcnetError, require
from qcnet.core.progress import bar
from qcnet.core.records import PatchId
from qcnet.learn.checkpoints import load, round_of
from qcnet.learn.model import Model
from qcnet.learn.rounds import Rounds
from qcnet.study.cache import Rows


class Question(NamedTuple):
    """A patch to ask about. An audit question was drawn at random, and is never trained on."""

    patch: PatchId
    audit: bool


class Loop:
    """Train, propose patches, submit their labels, and go round again.

    Args:
        audit_share: The share of `questions` that are audit questions.

    Attributes:
        fit_seconds: How long the last `train` took.
    """

    def __init__(self, data: Rounds, strategy: Strategy, audit_share: float = 0):
        self.data, self.study, self.strategy = data, data.study, strategy
        self.audit_share = audit_share
        self.fit_seconds = 0.0
        self._saved: Path | None = None
        self._earlier: tuple[Path | None, Model | None] = None, None

    @cached_property
    def model(self) -> Model | None:
        """The latest round's model if it suits the study, else the learner's before any label."""
        return self._load(self.data.checkpoint) or self.data.learner.untrained(self.study)

    def train(self) -> Model:
        """Run one round on the labels as they stand, and audit it."""
        self.data.table  # noqa: B018 (preparing patches is not part of the fit's time)
        start = time.perf_counter()
        self.model = model = self.data.fit_round()
        self.fit_seconds = time.perf_counter() - start
        if not self.data.rehearsal:
            self._thin_checkpoints()
            self.audit()
        return model

    def probabilities(self, rows: Rows, model: Model | None = None) -> NDArray[np.float32]:
        """A model's (N, K) probabilities for readable rows: the latest's, or uniform if none."""
        classes, model = len(self.study.classes), model or self.model
        probabilities = np.full((len(rows), classes), 1 / classes, np.float32)
        if model is not None:
            done = 0
            with bar("Scoring patches", len(rows)) as advance:
                for values in self.study.table(model.encoder).batches(rows):
                    probabilities[done : done + len(values)] = model.probabilities(values)
                    done += len(values)
                    advance(len(values))
        return probabilities

    def propose(self, count: int) -> list[PatchId]:
        """Up to `count` unlabelled patches that the strategy picks, best first.

        Raises:
            EmptyPoolError: Every patch has a label.
        """
        return [question.patch for question in self._ask(count, (), audit_share=0)]

    def questions(self, count: int, exclude: Collection[PatchId] = ()) -> list[Question]:
        """As `propose`, less the patches excluded and with audit questions mixed in."""
        return self._ask(count, exclude, self.audit_share)

    def submit(
        self, labels: Mapping[PatchId, str], source: str = "person", audit: Collection[PatchId] = ()
    ) -> int:
        """Store labels as one action, which can be undone as one. Returns its id."""
        for patch, label in labels.items():
            require(self.study.row(patch) is not None, f"{patch} is not a patch of this study.")
            require(
                label in self.study.answers,
                f"'{label}' is not a label. Use one of: {', '.join(self.study.answers)}.",
            )
        if self.data.rehearsal:
            return self.data.store.add(labels, self.study.grids, source, audit)
        return self.study.record(labels, source, audit)

    def audit(self) -> Audit | None:
        """Score the latest model on the audit answers, and keep the result for reports."""
        rows, answers = self.data.test_set()
        audited = self.data.audited()[rows]
        rows, answers, model = rows[audited], answers[audited], self.model
        if model is None or not len(rows) or len(self.study.classes) < 2:
            forget_audit(self.data.folder)
            return None
        earlier = None
        if (before := self._earlier_model()) and 1.5 * before.card.labels < model.card.labels:
            choices = self.probabilities(rows, before).argmax(axis=1)
            earlier = f"the model with {before.card.labels} labels", choices
        choices, slides = self.probabilities(rows).argmax(axis=1), self.study.slide_of[rows]
        audit = Audit.of(model.card.round, self.study.classes, answers, slides, choices, earlier)
        audit.save(self.data.folder)
        return audit

    def _ask(self, count: int, exclude: Collection[PatchId], audit_share: float) -> list[Question]:
        """The same state always gives the same questions."""
        require(count >= 1, f"Ask for at least one patch, not {count}.")
        rows = self.data.pool()
        excluded = [row for patch in exclude if (row := self.study.row(patch)) is not None]
        if excluded:
            rows = rows[~np.isin(rows, excluded, kind="table")]
        if not len(rows):
            raise EmptyPoolError("Nothing is left to label: every patch in the pool has an answer.")
        rng = np.random.default_rng([self.data.seed, len(rows)])
        audit = rng.random(min(count, len(rows))) < audit_share
        # Audit questions are drawn first, so that the strategy's picks do not bias them.
        drawn = rng.choice(len(rows), audit.sum(), replace=False)
        asked = np.empty(len(audit), np.intp)
        asked[audit], rest = rows[drawn], np.delete(rows, drawn)
        if picks := np.count_nonzero(~audit):
            asked[~audit] = rest[self.strategy.select(_Pool(self, rest), int(picks), rng)]
        return [
            Question(self.study.patch(row), a)
            for row, a in zip(asked.tolist(), audit.tolist(), strict=True)
        ]

    def _load(self, checkpoint: Path | None) -> Model | None:
        model = checkpoint and load(checkpoint)
        try:
            return model.fitted_to(self.study) if model else None
        except QcnetError:  # the candidates or the patch size have changed since
            return None

    def _earlier_model(self) -> Model | None:
        """The model from half as many rounds ago."""
        half = (self.data.round - 1) // 2
        path = next((p for p in reversed(self.data.checkpoints[:-1]) if round_of(p) <= half), None)
        if path is None:
            return self.data.learner.untrained(self.study)
        if self._earlier[0] != path:
            self._earlier = path, self._load(path)
        return self._earlier[1]

    def _thin_checkpoints(self) -> None:
        """A quick learner refits hundreds of times. Keep rounds 0, 1, 2, 4, 8… and the last."""
        previous, self._saved = self._saved, self.data.checkpoint
        if self.data.learner.quick and previous and round_of(previous).bit_count() > 1:
            previous.unlink(missing_ok=True)


class _Pool:
    """The `Pool` that strategies see. Random sampling thus never waits for the model."""

    def __init__(self, loop: Loop, rows: Rows):
        self._loop, self._rows = loop, rows

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        loop, model = self._loop, self._loop.model
        if model is None or len(loop.study.classes) > 1:
            return loop.probabilities(self._rows)
        # With one candidate, the only question is whether it is acceptable.
        rejection = model.rejection(loop.study.table(model.encoder)[self._rows])
        assert rejection is not None
        return np.column_stack([1 - rejection, rejection])

    def contrasts(self, positions: NDArray[np.intp]) -> NDArray[np.float32] | None:
        model = self._loop.model
        if model is None or not model.any_candidates or len(self._loop.study.classes) < 2:
            return None
        return model.contrasts(self._loop.study.table(model.encoder)[self._rows[positions]])

"""The one active-learning loop, which the simulators and the page both drive."""

import time
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.active.advice import Advice
from qcnet.active.audit import Audit, answers_key, audit_patches, keep_audit
from qcnet.active.strategies import Strategy
from qcnet.core.errors import EmptyPoolError, TooFewLabelsError, require
from qcnet.core.records import PatchId
from qcnet.learn.checkpoints import round_of
from qcnet.learn.data import ActiveLearningData
from qcnet.learn.model import REJECTION, Model, Scores
from qcnet.learn.scoring import probabilities, score_rows
from qcnet.study.cache import Rows, Values
from qcnet.study.labels import Frame, Said, View
from qcnet.study.memory import remember, remembered
from qcnet.study.sampling import places
from qcnet.study.splits import manifest_split

_ADVICE_PATCHES = 2000
_SHOWN_EACH_ROUND = 200


class Question(NamedTuple):
    """A patch to ask about. An audit question was drawn at random, and is never trained on.

    Attributes:
        frame: The slides that it was drawn from.
    """

    patch: PatchId
    audit: bool
    frame: Frame | None = None


class Loop:
    """Train, propose patches, submit their labels, and go round again.

    Args:
        audit_share: The share of `questions` that are audit questions. As large a share of the
            patches is kept for them, so that the strategy cannot leave them only its leftovers.

    Attributes:
        fit_seconds: How long the last `train` took.
    """

    def __init__(self, data: ActiveLearningData, strategy: Strategy, audit_share: float = 0):
        self.data, self.study, self.strategy = data, data.study, strategy
        self.audit_share = audit_share
        self.fit_seconds = 0.0
        self._saved: Path | None = None

    @cached_property
    def model(self) -> Model | None:
        """The latest round's model if it suits the study, else the learner's before any label."""
        return self.data.latest_model()

    def train(self) -> Model:
        """Run one round on the labels as they stand, and audit it."""
        self.data.table  # noqa: B018 (preparing patches is not part of the fit's time)
        start = time.perf_counter()
        try:
            self.model = model = self.data.fit_round()
        except TooFewLabelsError:
            vars(self).pop("model", None)  # it may have learnt from an answer since undone
            raise
        self.fit_seconds = time.perf_counter() - start
        if not self.data.simulation:
            self._thin_checkpoints()
            self.audit()
            self.study.note_shown(_SHOWN_EACH_ROUND)
        return model

    def probabilities(self, rows: Rows, model: Model | None = None) -> NDArray[np.float32]:
        """A model's (N, K) probabilities for readable rows: the latest's, or uniform if none."""
        return probabilities(model or self.model, self.study, rows)

    def propose(self, count: int) -> list[PatchId]:
        """Up to `count` unlabelled patches that the strategy picks, best first.

        Raises:
            EmptyPoolError: Every patch has a label, or is kept for the audit.
        """
        return [question.patch for question in self._ask(count, (), None, audit=False)]

    def questions(
        self,
        count: int,
        exclude: Collection[PatchId] = (),
        probabilities: NDArray[np.float32] | None = None,
    ) -> list[Question]:
        """As `propose`, less the patches excluded and with audit questions mixed in.

        Args:
            probabilities: The model's for every row, if they are at hand.
        """
        return self._ask(count, exclude, probabilities, audit=True)

    def submit(
        self,
        labels: Mapping[PatchId, str],
        source: str = "person",
        audit: Collection[Question | PatchId] = (),
        who: str | None = None,
        offered: Collection[str] | None = None,
        defer: bool = False,
    ) -> int:
        """Store labels as one action, which can be undone as one. Returns its id.

        Args:
            audit: The questions that they answer, or just the patches of the audit questions.
            who, offered, defer: As for `Study.record`.
        """
        study = self.study
        offered = offered if study.task.candidates else None
        require(
            offered is None or (offered and set(offered) <= set(study.classes)),
            f"Offer some of the candidates: {', '.join(study.classes)}.",
        )
        words = study.answers if offered is None else (*offered, *study.task.verdicts)
        for patch, label in labels.items():
            require(study.row(patch) is not None, f"{patch} is not a patch of this study.")
            require(label in words, f"'{label}' is not a label. Use one of: {', '.join(words)}.")
        asked = (each if isinstance(each, Question) else Question(each, True) for each in audit)
        draws = {
            patch: (float(self._places[study.row(patch)]), frame or self._frame)
            for patch, drawn, frame in asked
            if drawn and patch in labels
        }
        if not self.data.simulation:
            return study.record(labels, source, draws, who, offered, defer)
        shown = None if offered is None else tuple((name, None) for name in offered)
        said = [
            Said(View(slide, None, study.grids[slide], shown), x, y, label, (slide, x, y) in draws)
            for (slide, x, y), label in labels.items()
        ]
        return self.data.store.append(said, source, "")

    def audit(self) -> Audit | None:
        """Score the latest model on the audit answers, and keep the result for reports."""
        study, model = self.study, self.model
        answers = answers_key(self.data.store)  # first, since one may be undone meanwhile
        audit = None
        if model and len(study.classes) > 1:
            scored = partial(self.probabilities, model=model)
            audit = audit_patches(self.data, scored, self._places, model.card.round)
        checkpoint = self.data.checkpoint if model and model.card.round is not None else None
        if not self.data.simulation:
            keep_audit(audit, answers, study, checkpoint)
        return audit

    def advice(self) -> Advice | None:
        """Whether more answers are worth giving, once there are two models to compare."""
        data, model = self.data, self.model
        if model is None or len(self.study.classes) < 2 or not (before := self._earlier(model)):
            return None
        pool = data.pool()
        rows = np.sort(pool[np.argsort(self._places[pool])[:_ADVICE_PATCHES]])
        advice = Advice.of(
            self.probabilities(rows, model),
            self.probabilities(rows, before),
            (before.card.labels, model.card.labels),
            len(pool) / len(self.study),
            len(self.study),
            remembered(data.folder).get("stopped_on") == self.study.key,
        )
        remember(data.folder, stopped_on=self.study.key if advice.stop else "")
        return advice

    def _earlier(self, model: Model) -> Model | None:
        """The latest model of its kind with at most two thirds of its labels."""
        # Only the rounds that thinning keeps, so that few are loaded.
        paths = [path for path in self.data.checkpoints if round_of(path).bit_count() <= 1]
        saved = map(self.data.saved_model, reversed(paths))
        for each in chain(saved, map(self.data.learner.untrained, [self.study])):
            alike = each and each.encoder.name == model.encoder.name
            if each and alike and 1.5 * each.card.labels < model.card.labels:
                return each
        return None

    @cached_property
    def _places(self) -> NDArray[np.float64]:
        seed = remembered(self.study.folder).get("audit_seed", self.data.seed)
        return np.concatenate([places(slide, seed) for slide in self.study.slides])

    @cached_property
    def _frame(self) -> Frame:
        study = self.study
        asked = np.unique(study.slide_of[study.askable & ~manifest_split(study)])
        return frozenset(study.slides[position].identity for position in asked)

    def _ask(
        self,
        count: int,
        exclude: Collection[PatchId],
        known: NDArray[np.float32] | None,
        audit: bool,
    ) -> list[Question]:
        """The same state always gives the same questions."""
        require(count >= 1, f"Ask for at least one patch, not {count}.")
        rows = self.data.pool()
        excluded = [row for patch in exclude if (row := self.study.row(patch)) is not None]
        if excluded:
            rows = rows[~np.isin(rows, excluded, kind="table")]
        rng, sample = np.random.default_rng([self.data.seed, len(rows)]), rows[:0]
        if self.audit_share:
            kept = self._places[rows] <= self.audit_share
            sample, rows = rows[kept & audit], rows[~kept]
        if not (count := min(count, len(sample) + len(rows))):
            raise EmptyPoolError("Nothing is left to label: every patch in the pool has an answer.")
        drawn = np.clip(rng.binomial(count, self.audit_share), count - len(rows), len(sample))
        audited, asked = rng.permutation(count) < drawn, np.empty(count, np.intp)
        if drawn:
            first = sample[np.argpartition(self._places[sample], drawn - 1)[:drawn]]
            asked[audited] = first[np.argsort(self._places[first])]
        if picks := int(count - drawn):
            asked[~audited] = rows[self.strategy.select(_Pool(self, rows, known), picks, rng)]
        return [
            Question(self.study.patch(row), flag, self._frame if flag else None)
            for row, flag in zip(asked.tolist(), audited.tolist(), strict=True)
        ]

    def _thin_checkpoints(self) -> None:
        """A quick learner refits hundreds of times. Keep rounds 0, 1, 2, 4, 8… and the last."""
        previous, self._saved = self._saved, self.data.checkpoint
        if self.data.learner.quick and previous and round_of(previous).bit_count() > 1:
            previous.unlink(missing_ok=True)


class _Pool:
    """The `Pool` that strategies see. Random sampling thus never waits for the model."""

    def __init__(self, loop: Loop, rows: Rows, known: NDArray[np.float32] | None):
        self._loop, self._rows, self._known = loop, rows, known

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def slides(self) -> NDArray[np.int32]:
        return self._loop.study.slide_of[self._rows]

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        loop, model = self._loop, self._loop.model
        if model is None or len(loop.study.classes) > 1:
            known = self._known
            return loop.probabilities(self._rows) if known is None else known[self._rows]
        # With one candidate, the only question is whether it is acceptable.
        rejection = score_rows(model, loop.study, self._rows)[REJECTION]
        return np.column_stack([1 - rejection, rejection])

    def contrasts(self, positions: NDArray[np.intp]) -> NDArray[np.float32] | None:
        model, study = self._loop.model, self._loop.study
        if model is None or not model.any_candidates or len(study.classes) < 2:
            return None
        return score_rows(model, study, self._rows[positions], _contrasts).get("contrasts")


def _contrasts(model: Model, values: Values) -> Scores:
    found = model.contrasts(values)
    return {} if found is None else {"contrasts": found}

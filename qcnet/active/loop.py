"""The one active-learning loop, which the simulators and the page both drive."""

import time
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qcnet.active.strategies import Strategy
from qcnet.core.errors import EmptyPoolError, require
from qcnet.core.progress import bar
from qcnet.core.records import PatchId
from qcnet.learn.checkpoints import load
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.learn.model import Model
from qcnet.study.cache import Rows


class Loop:
    """Train, propose patches, submit their labels, and go round again.

    Attributes:
        fit_seconds: How long the last `train` took.
    """

    def __init__(self, data: ActiveLearningDataModule, strategy: Strategy):
        self.data, self.study, self.strategy = data, data.study, strategy
        self.fit_seconds = 0.0

    @cached_property
    def model(self) -> Model | None:
        """The latest round's model, if there is one and it suits the study as it now is."""
        if self.data.checkpoint is None:
            return None
        model = load(self.data.checkpoint)
        suits = (model.card.classes, model.card.patch_px) == (
            self.study.classes,
            self.study.patch_px,
        )
        return model if suits else None

    def train(self) -> Model:
        """Run one round on the labels as they stand."""
        self.data.table  # noqa: B018 (preparing patches is not part of the fit's time)
        start = time.perf_counter()
        self.model = model = self.data.fit_round()
        self.fit_seconds = time.perf_counter() - start
        return model

    def probabilities(self, rows: Rows) -> NDArray[np.float32]:
        """The latest model's (N, K) probabilities for readable rows; uniform if there is none."""
        classes, model = len(self.study.classes), self.model
        probabilities = np.full((len(rows), classes), 1 / classes, np.float32)
        if model is not None:
            done = 0
            with bar("Scoring patches", len(rows)) as advance:
                for values in self.study.table(model.encoder).batches(rows):
                    probabilities[done : done + len(values)] = model.probabilities(values)
                    done += len(values)
                    advance(len(values))
        return probabilities

    def propose(self, count: int, strategy: Strategy | None = None) -> list[PatchId]:
        """Up to `count` unlabelled patches to ask about. The same state gives the same patches.

        Raises:
            EmptyPoolError: Every patch has a label.
        """
        require(count >= 1, f"Ask for at least one patch, not {count}.")
        rows = self.data.pool()
        if not len(rows):
            raise EmptyPoolError("Nothing is left to label: every patch in the pool has an answer.")
        rng = np.random.default_rng([self.data.seed, len(rows)])
        chosen = (strategy or self.strategy).select(_Pool(self, rows), min(count, len(rows)), rng)
        return [self.study.patch(row) for row in rows[chosen]]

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
        return self.data.store.add(labels, self.study.grids, source, audit)


class _Pool:
    """The `Pool` that strategies see. Random sampling thus never waits for the model."""

    def __init__(self, loop: Loop, rows: Rows):
        self._loop, self._rows = loop, rows

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        return self._loop.probabilities(self._rows)

    @cached_property
    def slides(self) -> NDArray[np.int32]:
        return self._loop.study.slide_of[self._rows]

"""What the latest model says of every patch, worked out once for the heatmap and the queue."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.active.loop import Loop
from qcnet.core.progress import bar
from qcnet.core.records import Status
from qcnet.learn.model import Model
from qcnet.prediction.decisions import Decisions, model_scores
from qcnet.study.cache import Rows, Values
from qcnet.study.slide import TiledSlide


class Scores(NamedTuple):
    """One model's own decisions about one slide, whatever its labels say."""

    model: Model
    decisions: Decisions


class ScoredLoop(Loop):
    """A loop that keeps each slide's scores, by its id, until they are made afresh."""

    scores: dict[str, Scores]

    def score(self, stop: Callable[[], bool] = lambda: False) -> bool:
        """Bring every slide's scores up to date, unless told to stop. Returns whether it did."""
        if (model := self.model) is None:
            return True
        due = [slide for slide in self.study.slides if not self._is_scored(slide)]
        with bar("Scoring patches", sum(map(len, due))) as advance:
            for slide in due:
                if stop():
                    return False
                self.scores[slide.id] = Scores(model, self._decide(model, slide, advance))
        return True

    def score_one(self, slide: TiledSlide) -> None:
        """Bring one slide's scores up to date."""
        if (model := self.model) is not None and not self._is_scored(slide):
            self.scores[slide.id] = Scores(model, self._decide(model, slide, lambda _: None))

    def probabilities(self, rows: Rows, model: Model | None = None) -> NDArray[np.float32]:
        slides = self.study.slides
        if model is not None or not all(map(self._is_scored, slides)):
            return super().probabilities(rows, model)
        return np.concatenate([self.scores[s.id].decisions.probabilities for s in slides])[rows]

    def _is_scored(self, slide: TiledSlide) -> bool:
        return slide.id in self.scores and self.scores[slide.id].model is self.model

    def _decide(self, model: Model, slide: TiledSlide, advance: Callable[[int], None]) -> Decisions:
        table, rows = self.study.table(model.encoder), self.study.rows(slide.id)
        classes, status = self.study.classes, table.status[rows]
        readable = np.flatnonzero(status == Status.OK)

        def batches() -> Iterator[Values]:
            for values in table.batches(rows[readable]):
                yield values
                advance(len(values))

        columns = model_scores(model, classes, len(rows), readable, batches())
        return Decisions.of(
            classes, slide.grid, slide.corners, status, columns, None, self.study.tiles
        )

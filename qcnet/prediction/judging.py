"""Running a model over a study's patches without keeping their pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.learn.model import Model
from qcnet.prediction.decisions import PROBABILITY, QUALITY, REJECTION
from qcnet.study.cache import Encoder, PatchTable, Values
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.study import Study

_SMALL_BYTES = 16 << 10

Scores = dict[str, NDArray[np.float32]]


class Judge:
    """A model's scores for patches.

    A model that works on a few numbers for each patch shares the study's cache of them, so a later
    round predicts without reading the slides. One that works on pixels caches its answers alone.

    Args:
        key: Changes when the model does.

    Attributes:
        columns: The names of the scores.
    """

    def __init__(self, model: Model, classes: Sequence[str], key: str):
        self._model = model
        blank = Patches(
            np.full((1, PATCH_SIDE, PATCH_SIDE, 3), 255, np.uint8),
            np.zeros((1, len(classes), PATCH_SIDE, PATCH_SIDE), bool),
        )
        values = model.encoder(blank)
        self._encoder = model.encoder if values.nbytes <= _SMALL_BYTES else _Answers(model, key)
        self.columns = [PROBABILITY + name for name in classes]
        if model.quality(values) is not None:
            self.columns += [QUALITY + name for name in classes]
        if model.rejection(values) is not None:
            self.columns += [REJECTION]

    def __call__(
        self, study: Study, slides: Sequence[TiledSlide]
    ) -> Iterator[tuple[TiledSlide, NDArray[np.uint8], Scores]]:
        """Yield each slide that can be read, with its patches' statuses and scores."""
        table = PatchTable(slides, self._encoder, study.fail, study.settings.pool)
        numbers = np.full((len(table), len(self.columns)), np.nan, np.float32)
        if len(rows := np.flatnonzero(table.ok)):
            batches = table.batches(rows)
            if self._encoder is self._model.encoder:
                batches = (_scores(self._model, values) for values in batches)
            numbers[rows] = np.concatenate(list(batches))
        stops = np.cumsum([len(slide) for slide in slides]).tolist()
        for slide, stop in zip(slides, stops, strict=True):
            if slide.id not in study.failures:
                own = slice(stop - len(slide), stop)
                yield slide, table.status[own], dict(zip(self.columns, numbers[own].T, strict=True))


class _Answers(Encoder):
    """A model from end to end."""

    name = "predictions"

    def __init__(self, model: Model, key: str):
        from qcnet.learn.network_encoder import suits_threads  # only a network works on pixels

        self._model, self._key = model, key
        self.in_threads = suits_threads()

    def key(self, sources: Sources) -> object:
        return self._key, self._model.encoder.key(sources)

    def __call__(self, patches: Patches) -> Values:
        return _scores(self._model, self._model.encoder(patches))


def _scores(model: Model, values: Values) -> NDArray[np.float32]:
    parts = model.probabilities(values), model.quality(values), model.rejection(values)
    return np.column_stack([part for part in parts if part is not None]).astype(np.float32)

"""Running a model over a study's patches without keeping their pixels."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.learn.model import Model
from qcnet.prediction.decisions import Scores, model_scores
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder, PatchTable, Values
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.study import Study

_SMALL_BYTES = 16 << 10


class Judge:
    """A model's scores for patches.

    A model that works on a few numbers for each patch shares the study's cache of them, so a later
    round predicts without reading the slides. One that works on pixels caches its answers alone.

    Args:
        key: Changes when the model does.
    """

    def __init__(self, model: Model, classes: Sequence[str], key: str):
        self._model = model
        blank = Patches(
            np.full((1, PATCH_SIDE, PATCH_SIDE, 3), 255, np.uint8),
            np.zeros((1, len(classes), PATCH_SIDE, PATCH_SIDE), bool),
        )
        values = model.encoder(blank)
        self._encoder = model.encoder
        if values.nbytes > _SMALL_BYTES:
            self._encoder = _Answers(model, classes, key)
        self._columns = list(_scores(model, classes, values))

    def __call__(
        self, study: Study, slides: Sequence[TiledSlide]
    ) -> Iterator[tuple[TiledSlide, NDArray[np.uint8], Scores]]:
        """Yield each slide that can be read, with its patches' statuses and scores."""
        table = PatchTable(slides, self._encoder, study.fail, study.settings.pool)
        rows = np.flatnonzero(table.ok)
        scores = {name: np.full(len(table), np.nan, np.float32) for name in self._columns}
        if self._encoder is self._model.encoder:
            scores |= model_scores(
                self._model, study.classes, len(table), rows, table.batches(rows)
            )
        elif len(rows):
            for column, answers in zip(scores.values(), table[rows].T, strict=True):
                column[rows] = answers
        stops = np.cumsum([len(slide) for slide in slides]).tolist()
        for slide, stop in zip(slides, stops, strict=True):
            if slide.id not in study.failures:
                own = slice(stop - len(slide), stop)
                yield slide, table.status[own], {name: each[own] for name, each in scores.items()}


class _Answers(Encoder):
    """A model from end to end."""

    name = "predictions"
    shard_patches = NETWORK_SHARD_PATCHES

    def __init__(self, model: Model, classes: Sequence[str], key: str):
        from qcnet.learn.network_encoder import suits_threads  # only a network works on pixels

        self._model, self._classes, self._key = model, classes, key
        self.in_threads = suits_threads()

    def key(self, sources: Sources) -> object:
        return self._key, self._model.encoder.key(sources)

    def __call__(self, patches: Patches) -> Values:
        scores = _scores(self._model, self._classes, self._model.encoder(patches))
        return np.column_stack(list(scores.values()))


def _scores(model: Model, classes: Sequence[str], values: Values) -> Scores:
    return model_scores(model, classes, len(values), np.arange(len(values)), [values])

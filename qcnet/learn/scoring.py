"""The one path from a study's patches to a model's scores, for every command and for Python."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import NDArray

from qcnet.core.progress import bar
from qcnet.core.records import Patches
from qcnet.learn.model import PROBABILITY, Model, Scores
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder, PatchTable, Rows, Values
from qcnet.study.slide import Sources, TiledSlide
from qcnet.study.study import Study

type Method = Callable[[Model, Values], Scores]


class SlideScores(NamedTuple):
    """A model's scores for every patch of a slide. They are NaN where the `Status` is not OK."""

    slide: TiledSlide
    status: NDArray[np.uint8]
    scores: Scores


def score_slides(
    model: Model, study: Study, slides: Sequence[TiledSlide] | None = None, key: str | None = None
) -> Iterator[SlideScores]:
    """Score some of a study's slides, or all, each as it is asked for.

    Args:
        model: Already `fitted_to` the study.
        key: For prediction, text that changes when the model does. Only these slides are then
            read, and a model that works on pixels caches its scores in their place.
    """
    slides = study.slides if slides is None else slides
    method: Method = _all_scores
    held: Sequence[TiledSlide]
    if key is None:
        table, held = study.table(model.encoder), study.slides
    else:
        encoder = model.encoder
        if encoder.bulky:
            encoder, method = _EndToEnd(model, key), _stored_scores
        table, held = PatchTable(slides, encoder, study.fail, study.settings.pool), slides
    starts = dict(zip((slide.id for slide in held), _starts(held), strict=False))
    ok = table.ok
    with bar("Scoring patches", sum(map(len, slides))) as advance:
        for slide in slides:
            own = slice(starts[slide.id], starts[slide.id] + len(slide))
            readable = np.flatnonzero(ok[own])
            found = _apply(method, [(model.for_slide(slide), readable + own.start)], table, advance)
            scores = {}
            for name in dict.fromkeys([*(PROBABILITY + each for each in study.classes), *found]):
                scores[name] = np.full(len(slide), np.nan, np.float32)
                scores[name][readable] = found.get(name, np.nan)
            advance(len(slide) - len(readable))
            yield SlideScores(slide, table.status[own], scores)


def score_rows(model: Model, study: Study, rows: Rows, method: Method | None = None) -> Scores:
    """Score readable patches, in the order given. With no rows there are no columns.

    Args:
        method: What to ask of each slide's model, if not all of its `scores`.
    """
    order = np.argsort(rows) if np.any(rows[1:] < rows[:-1]) else slice(None)
    ordered = rows[order]
    cuts = np.searchsorted(ordered, _starts(study.slides)).tolist()
    spans = [
        (model.for_slide(slide), start, stop)
        for slide, start, stop in zip(study.slides, cuts, cuts[1:], strict=False)
        if start < stop
    ]
    # Slides that share a model are scored together, as a cohort may be thousands of small ones.
    groups = [list(group) for _, group in groupby(spans, key=lambda span: id(span[0]))]
    parts = [(group[0][0], ordered[group[0][1] : group[-1][2]]) for group in groups]
    with bar("Scoring patches", len(rows)) as advance:
        scores = _apply(method or _all_scores, parts, study.table(model.encoder), advance)
    if not isinstance(order, slice):
        for column in scores.values():
            column[order] = column.copy()
    return scores


def probabilities(model: Model | None, study: Study, rows: Rows) -> NDArray[np.float32]:
    """The (N, K) chance that each class is right, for readable rows. With no model, all alike."""
    if model is None or not len(rows):
        return np.full((len(rows), len(study.classes)), 1 / len(study.classes), np.float32)
    return score_rows(model, study, rows, lambda own, v: {"p": own.probabilities(v)})["p"]


def _all_scores(model: Model, values: Values) -> Scores:
    return model.scores(values)


def _apply(
    method: Method,
    parts: Sequence[tuple[Model, Rows]],
    table: PatchTable,
    advance: Callable[[int], None],
) -> Scores:
    batches = []
    for model, rows in parts:
        for values in table.batches(rows):
            batches.append(method(model, values))
            advance(len(values))
    names = batches[0] if batches else ()
    return {n: np.concatenate([each[n] for each in batches], dtype=np.float32) for n in names}


def _starts(slides: Sequence[TiledSlide]) -> list[int]:
    return np.cumsum([0, *map(len, slides)]).tolist()


class _EndToEnd(Encoder):
    """Takes patches all the way to a model's scores, as records with a field for each."""

    name = "scores"
    shard_patches = NETWORK_SHARD_PATCHES

    def __init__(self, model: Model, key: str):
        self._model, self._key = model, key

    @cached_property
    def in_threads(self) -> bool:
        from qcnet.learn.devices import suits_threads  # only a network works on pixels

        return suits_threads()

    def key(self, sources: Sources) -> object:
        return self._key, self._model.encoder.key(sources)

    def __call__(self, patches: Patches) -> Values:
        scores = self._model.scores(self._model.encoder(patches))
        fields = np.dtype([(quote(name), np.float32) for name in scores])  # .npy headers are ASCII
        return unstructured_to_structured(np.column_stack(list(scores.values())), fields)


def _stored_scores(model: Model, records: Values) -> Scores:
    return {unquote(name): records[name] for name in records.dtype.names or ()}

"""Fitting the scorer's head to answers about patches."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qcnet.core.records import ARTEFACT, NONE, TIE
from qcnet.scorer.head import (
    COHORT_SPREAD,
    GROUP_SPREAD,
    SLIDE_SPREAD,
    TASTE_SPREAD,
    Head,
    Offset,
    Offsets,
    leaders,
)
from qcnet.scorer.hierarchy import Floats, Indices, Observed, Posterior, Tier, posterior
from qcnet.study.cache import Rows
from qcnet.study.slide import TiledSlide
from qcnet.study.standing import Standing
from qcnet.study.study import Study

STROKE_WORTH = 0.5
"""In answers, whatever its size: it is one judgement, made from too far off to see nuclei."""

_STROKE_PATCHES = 32  # of a larger stroke, only so many are read
_SLIPS = 0.02  # the share of answers that are given by mistake
_FULL_SPREAD_AT = 3.0  # answers: with fewer, an offset is held closer, so that one slip does little
_TASTES = {0.05: 0.0, 0.3: -1.0, 1.0: -2.0}
"""Shares of the cohort's full spread, and their prior log odds."""


def fit_head(
    prior: Head,
    study: Study,
    embed: Callable[[Rows], Floats],
    answers: Standing,
    strokes: bool = True,
    taste: float | None = None,
) -> Head:
    """Fit an untrained head to every answer but `artefact`.

    Args:
        embed: Gives the (N, K, D) embeddings of rows.
        answers: Those that may be learnt from.
        strokes: Count a stroke once. An oracle judges each patch on its own, and makes none.
        taste: The share of the cohort's full spread to allow. By default the answers choose.
    """
    answers = answers[answers.labels != study.answers.index(ARTEFACT)]
    counts = worth(study, answers) if strokes else np.ones(len(answers))
    answers, counts = answers[counts > 0], counts[counts > 0]
    if not len(answers):
        return prior
    embeddings, head = embed(answers.rows).astype(np.float64), prior
    rejected = answers.labels == study.answers.index(NONE)
    slide_of = study.slide_of[answers.rows].astype(np.intp)
    if (compared := ~rejected & (answers.offered.sum(axis=1) > 1)).any():
        shares = _shares(embeddings, answers, study.answers.index(TIE))
        slips = np.full(len(answers), _SLIPS)
        observed = Observed(embeddings, answers.offered, shares, counts, slide_of, slips)
        observed = Observed(*(each[compared] for each in observed))
        head = _ranked(prior, study, observed, {taste: 0} if taste else _TASTES)
    logits = np.where(answers.offered, head.logits(embeddings), -np.inf)
    rejecting = _rejecting(prior, leaders(embeddings, logits), rejected, counts)
    return replace(head, rejecting=rejecting)


def worth(study: Study, answers: Standing) -> Floats:
    """How many independent answers each counts as.

    A stroke is neighbouring patches that were given one label by one action, or by the manifest.
    """
    counts = np.ones(len(answers))
    if len(np.unique(answers.actions)) == len(answers):
        return counts
    from skimage.measure import label

    said = np.unique(answers.actions * len(study.answers) + answers.labels, return_inverse=True)[1]
    slides, firsts = np.unique(study.slide_of[answers.rows], return_index=True)
    for position, own in zip(slides, np.split(np.arange(len(answers)), firsts[1:]), strict=True):
        slide = study.slides[position]
        cells = slide.grid.cells(slide.corners[answers.rows[own] - study.rows(slide.id)[0]])
        painted = np.zeros(slide.grid.shape, np.intp)
        painted[cells] = said[own] + 1
        strokes = label(painted, connectivity=1)[cells] - 1
        sizes, order = np.bincount(strokes), strokes.argsort(kind="stable")
        places = np.arange(len(own)) - (sizes.cumsum() - sizes)[strokes[order]]
        read = (places % -(-sizes // _STROKE_PATCHES)[strokes[order]] == 0)[order.argsort()]
        each = np.where(sizes > 1, STROKE_WORTH, 1) / np.bincount(strokes, read)
        counts[own] = read * each[strokes]
    return counts


def group_columns(slides: Sequence[TiledSlide]) -> list[str]:
    """The manifest's columns that, coarsest first, leave two slides or more to a mean group."""

    def groups(columns: Sequence[str]) -> int:
        return len({tuple(map(slide.entry.groups.get, columns)) for slide in slides})

    chosen: list[str] = []
    names = {name for slide in slides for name in slide.entry.groups}
    for name in sorted(names, key=lambda name: (groups([name]), name)):
        if groups(chosen) < groups([*chosen, name]) <= len(slides) / 2:
            chosen.append(name)
    return chosen


def _shares(embeddings: Floats, answers: Standing, tie: int) -> Floats:
    """Among many candidates, a tie is between the leaders on offer, not with the plainly bad."""
    estimates = np.where(answers.offered, embeddings[..., 0], -np.inf)
    leading = answers.offered & (estimates >= np.sort(estimates)[:, -2:][:, :1])
    said = answers.labels[:, None]
    named = np.where(said == tie, leading, said == np.arange(leading.shape[1]))
    return np.asarray(named / np.maximum(named.sum(axis=1, keepdims=True), 1))


def _ranked(prior: Head, study: Study, observed: Observed, tastes: dict[float, float]) -> Head:
    """The ranking weights and the offsets, for answers whose nodes are positions in the study."""
    count, candidates, size = observed.options.shape
    offsets = Offsets(study.classes, group_columns(study.slides))
    positions, of_answer = np.unique(observed.nodes, return_inverse=True)
    paths = np.array([offsets.keys(study.slides[each]) for each in positions])[of_answer]
    slides, firsts, nodes = np.unique(paths[:, 1], return_index=True, return_inverse=True)
    groups, group_of = np.unique(paths[firsts, 0], return_inverse=True)
    own = np.broadcast_to(np.eye(candidates), (count, candidates, candidates))
    observed = observed._replace(options=np.concatenate([observed.options, own], 2), nodes=nodes)

    def tier(parents: Indices, members: Indices, spread: float) -> Tier:
        answered = np.minimum(np.bincount(members, observed.counts) / _FULL_SPREAD_AT, 1)
        return Tier(parents, np.outer(spread * np.sqrt(answered), np.ones(candidates)))

    lower = [
        tier(np.zeros(len(groups), np.intp), group_of[nodes], GROUP_SPREAD * bool(offsets.columns)),
        tier(group_of, nodes, SLIDE_SPREAD),
    ]

    def fitted(taste: float) -> Posterior:
        spreads = np.append(np.sqrt(prior.covariance.diagonal()), [COHORT_SPREAD] * candidates)
        spreads[1:] *= taste
        mean = np.append(prior.ranking, np.zeros(candidates))
        return posterior(observed, mean, [Tier(np.zeros(1, np.intp), spreads[None]), *lower])

    # A taste that holds across slides earns the widest prior. What is peculiar to each does not,
    # and fitting it would make the choices on new slides worse than with no answers at all.
    fits = {taste: fitted(taste) for taste in tastes}
    means = fits[max(fits, key=lambda taste: fits[taste].evidence + tastes[taste])].means
    # The covariances stay the widest prior's, so that strategies keep looking for a taste.
    covariances = fits[max(fits)].covariances
    nodes_of = zip(np.concatenate(means), np.concatenate(covariances), strict=True)
    known = {
        key: Offset(mean[size:], covariance[size:, size:])
        for key, (mean, covariance) in zip(["", *groups, *slides], nodes_of, strict=True)
    }
    ranking, covariance = means[0][0, :size], covariances[0][0, :size, :size]
    return Head(ranking, covariance, prior.rejecting, replace(offsets, known=known))


def _rejecting(prior: Head, best: Floats, rejected: NDArray[np.bool_], counts: Floats) -> Floats:
    """The weights that say whether the best candidate on offer is unacceptable."""
    options, shares = np.stack([best, 0 * best], 1), np.stack([rejected, ~rejected], 1) * 1.0
    cohort, slips = np.zeros(len(best), np.intp), np.full(len(best), _SLIPS)
    observed = Observed(options, np.ones(shares.shape, bool), shares, counts, cohort, slips)
    spreads = np.array([[3.0, *[TASTE_SPREAD] * (best.shape[1] - 2), 2.0]])
    return np.asarray(posterior(observed, prior.rejecting, [Tier(cohort[:1], spreads)]).means[0][0])

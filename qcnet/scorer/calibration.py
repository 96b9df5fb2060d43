"""Fitting the verdict network, on tissue that neither the scorer nor the rival segmenters saw."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from qcnet.core.geometry import REFERENCE_MPP
from qcnet.core.parallel import Workers, parallel_map
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.instance_faults import INSTANCE_FAULTS, Labels, with_bad_outlines
from qcnet.nuclei.metrics import MATCH_IOU, Matching
from qcnet.nuclei.verdicts import Verdict
from qcnet.scorer.belief import Belief
from qcnet.scorer.evidence import Evidence
from qcnet.scorer.own_outlines import believed_footprints
from qcnet.scorer.verdict_network import LAYERS, OUTPUTS, judge

type Example = tuple[Belief, Labels, Sequence[Labels]]
"""An image's belief, its true nuclei and each rival segmenter's, those at 0.25 µm/px."""

_EXAMPLES_WORTH_PROCESSES = 50
_UNITS = 48
_BATCH = 512
_MOST_STEPS = 3000


class Lessons(NamedTuple):
    """A row for each nucleus. `counts` is NaN unless it is one of `Evidence.expected`."""

    source: NDArray[np.intp]
    features: NDArray[np.float32]
    verdict: NDArray[np.int64]
    iou: NDArray[np.float32]
    counts: NDArray[np.float32]


def calibrate(
    examples: Iterable[Example], seed: int = 0, workers: Workers = 0
) -> dict[str, NDArray[np.float32]]:
    """The weights that `judge` takes, and `pq_error`: how far off an image's estimated PQ is."""
    tasks = [(each, np.random.default_rng([seed, n])) for n, each in enumerate(examples)]
    brief = len(tasks) < _EXAMPLES_WORTH_PROCESSES
    parts = list(chain(*parallel_map(lessons_of, tasks, "Calibrating", workers, threads=brief)))
    weights = fit(parts, seed)
    errors, sizes = np.concatenate([_pq_errors(weights, part) for part in parts], axis=1)
    mean_square = np.sum(sizes * errors**2) / max(sizes.sum(), 1)
    return weights | {"pq_error": np.array(np.sqrt(mean_square), np.float32)}


def _pq_errors(weights: dict[str, NDArray[np.float32]], part: Lessons) -> NDArray[np.float64]:
    """Two rows: each source's estimated PQ less its true one, and its count of nuclei."""
    chances, iou, count = judge(weights, part.features)
    found, places = np.bincount(part.source), ~np.isnan(part.counts)
    estimated = np.bincount(part.source, chances[:, Verdict.RIGHT] * iou) / (
        found + count[places].sum() + 1e-6
    )
    true = np.bincount(part.source, part.iou) / (found + part.counts[places].sum() + 1e-6)
    return np.array([2 * (estimated - true), found])


def lessons_of(task: tuple[Example, np.random.Generator]) -> list[Lessons]:
    """One image, judged with several sets of candidates: one alone, the rivals, and mixtures."""
    (belief, truth, rivals), rng = task
    true = Footprints.of_labels(truth)
    believed = believed_footprints(belief.maps, true.size)
    # A segmenter may be better than the scorer, and wrong in ways that no rival is.
    good = with_bad_outlines(truth, REFERENCE_MPP, rng.uniform(0.1, 0.4), rng)
    spoilt = [
        _spoilt(each, rng)
        for each in (good, rivals[int(rng.integers(len(rivals)))] if rivals else good)
    ]
    real, planted = ([*map(Footprints.of_labels, each)] for each in (rivals, spoilt))
    pool = [*real, *planted]
    mixture = rng.permutation(len(pool))[: rng.integers(2, len(pool) + 1)]
    pair = rng.permutation(len(pool))[:2]
    sets = real, *([pool[k] for k in each] for each in (mixture, pair, [rng.integers(len(pool))]))
    return [
        _lessons(Evidence(belief.maps, [believed, *candidates], REFERENCE_MPP**2), true)
        for candidates in sets
    ]


def _spoilt(labels: Labels, rng: np.random.Generator) -> Labels:
    for fault in INSTANCE_FAULTS:
        if rng.random() < 0.35:
            labels = fault(labels, REFERENCE_MPP, rng.beta(1, 2), rng)
    return labels


def _lessons(evidence: Evidence, truth: Footprints) -> Lessons:
    rows, drawn = len(evidence.source), evidence.footprints
    verdict, iou = np.zeros(rows, np.int64), np.zeros(rows, np.float32)
    for own in (evidence.source == source for source in np.unique(evidence.source)):
        matching = Matching(drawn[own], truth)
        verdict[own], iou[own] = matching.verdicts, matching.iou
    count = np.full(rows, np.nan, np.float32)
    accounted = Matching(drawn[evidence.expected], truth).accounted
    # The true nuclei that nothing found are shared among those that something did.
    count[evidence.expected] = accounted * truth.count / max(int(accounted.sum()), 1)
    return Lessons(evidence.source, evidence.features, verdict, iou, count)


def fit(parts: Sequence[Lessons], seed: int = 0) -> dict[str, NDArray[np.float32]]:
    """Train the network, with the scaling of its input folded into its first layer."""
    _, features, *targets = (
        torch.from_numpy(np.concatenate(each)) for each in zip(*parts, strict=True)
    )
    centre, spread = features.mean(0), features.std(0, correction=0).clamp(min=0.02)
    features = (features - centre) / spread
    steps = min(_MOST_STEPS, 10 + len(features) // 10)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        widths = pairwise([features.shape[1], *[_UNITS] * (LAYERS - 1), OUTPUTS])
        layers = [nn.Linear(*each) for each in widths]
        network = nn.Sequential(*(part for each in layers for part in (each, nn.ReLU())))[:-1]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.006, steps)
        for batch in torch.randint(len(features), (steps, _BATCH)):
            # Noise keeps it from leaning on details that another laboratory's tissue lacks.
            outputs = network(features[batch] + 0.1 * torch.randn(_BATCH, features.shape[1]))
            optimiser.zero_grad()
            _loss(outputs, *(each[batch] for each in targets)).backward()
            optimiser.step()
            cycle.step()
    with torch.no_grad():
        layers[0].weight.div_(spread)
        layers[0].bias.sub_(layers[0].weight @ centre)
    return {
        f"{name}{index}": value.numpy()
        for index, layer in enumerate(layers)
        for name, value in layer.state_dict().items()
    }


def _loss(outputs: Tensor, verdict: Tensor, iou: Tensor, count: Tensor) -> Tensor:
    right, counted = verdict == Verdict.RIGHT, ~count.isnan()
    above = (iou[right] - MATCH_IOU) / (1 - MATCH_IOU)
    total = (
        functional.cross_entropy(outputs[:, :-2], verdict, reduction="sum")
        + 3
        * functional.binary_cross_entropy_with_logits(outputs[right, -2], above, reduction="sum")
        + functional.poisson_nll_loss(outputs[counted, -1], count[counted], reduction="sum")
    )
    return total / len(outputs)

"""From the evidence on each nucleus to a verdict: a small dense network, run in NumPy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnet.nuclei.metrics import MATCH_IOU
from qcnet.nuclei.verdicts import Floats, Verdict

LAYERS = 3
OUTPUTS = len(Verdict) + 2
"""A logit for each verdict, one for the IoU, and the logarithm of the count."""

MOST_ACCOUNTED = 4.0


class Outputs(NamedTuple):
    """For N nuclei.

    Attributes:
        chances: (N, 5), of each `Verdict`.
        iou: With the true nucleus, if it is right.
        counts: How many true nuclei it stands for, if it is one of `Evidence.expected`.
    """

    chances: Floats
    iou: Floats
    counts: Floats


def judge(weights: Mapping[str, NDArray[np.float32]], features: Floats) -> Outputs:
    """Run the network that `calibrate` fitted on (N, F) features."""
    values = features
    for layer in range(LAYERS):
        values = values @ weights[f"weight{layer}"].T + weights[f"bias{layer}"]
        if layer < LAYERS - 1:
            np.maximum(values, 0, out=values)
    logits, iou, count = values[:, :-2], values[:, -2], values[:, -1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return Outputs(
        odds / odds.sum(axis=1, keepdims=True),
        MATCH_IOU + (1 - MATCH_IOU) * (1 + np.tanh(iou / 2)) / 2,
        np.exp(np.minimum(count, np.log(MOST_ACCOUNTED, dtype=np.float32))),
    )

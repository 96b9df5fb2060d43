"""Which nuclei and fields to ask about, so that the answers improve the merged result most."""

import numpy as np
from numpy.typing import NDArray

from qcnet.nuclei.fusion import Flags, expected_gains
from qcnet.nuclei.verdicts import Verdict, Verdicts
from qcnet.nuclei.versions import SAME_NUCLEUS
from qcnet.study.labels import NUCLEUS
from qcnet.study.marks import Fields
from qcnet.study.slide import TiledSlide

type Floats = NDArray[np.float64]

FIELD_SHARE = 1 / 30
"""Of the questions. A click teaches less than a verdict, but only fields tell of the true count."""
SHORTLIST = 1500
"""So many nuclei are drawn by their stakes, and the questions picked from those."""

_CLOSE_GAIN = 0.05
"""A nucleus that falls this far short of being kept has e times less at stake."""


def teaching_stakes(slide: TiledSlide, verdicts: Verdicts, kept: Flags, kind: str) -> Floats:
    """For each nucleus or field, the doubt in it that bears on what is kept."""
    first, second, _, share = verdicts.overlaps
    pairs = np.flatnonzero((share > SAME_NUCLEUS) & (kept[first] != kept[second]))
    first, second = first[pairs], second[pairs]
    winners, losers = np.where(kept[first], [first, second], [second, first])
    right = verdicts.confidence.astype(float)
    if kind == NUCLEUS:
        gains = expected_gains(verdicts, kept)
        needed = np.where(kept, gains, 0)
        np.maximum.at(needed, losers, gains[winners])
        return right * (1 - right) * np.exp((gains - needed).clip(max=0) / _CLOSE_GAIN)
    fields, places, alone = Fields(slide), verdicts.expected, ~kept
    alone[losers] = False
    spurious = verdicts.chances[alone, Verdict.SPURIOUS].astype(float)
    # Not by the clicks that it would cost, which would favour fields whose count is underrated.
    doubt = fields.sums(verdicts.centres[alone], spurious * (1 - spurious))
    return (doubt + 0.01 * fields.sums(places.centres, places.counts.astype(float))) ** 2


def most_informative(
    contrasts: NDArray[np.floating], chances: NDArray[np.floating], count: int
) -> list[int]:
    """Positions, each of the answer that adds most to what those before it will tell.

    Args:
        contrasts: As `JudgedSlide.contrasts`.
        chances: That each answer is `right`.
    """
    scaled = contrasts * np.sqrt(chances * (1 - chances), dtype=float)[:, None]
    chosen: list[int] = []
    for _ in range(min(count, len(scaled))):
        gains = np.vecdot(scaled, scaled)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        left = np.sqrt(1 + gains[best])
        scaled -= np.outer(scaled @ scaled[best], scaled[best] / (left * (1 + left)))
    return chosen

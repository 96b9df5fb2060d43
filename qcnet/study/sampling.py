"""The audit's sample: which patches are in it, and with what chance each answer was drawn.

Every patch has a lasting random place from 0 to 1. The audit asks about them in that order, so the
patches of a slide that it has reached are a simple random sample of it, whatever else was asked.
Slides that joined the cohort later have been sampled less deeply until they catch up.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qcnet.core.files import digest
from qcnet.study.identity import candidate_identity, sampled_identity
from qcnet.study.labels import PATCH, Frame, Said
from qcnet.study.slide import TiledSlide


def places(slide: TiledSlide, seed: int) -> NDArray[np.float64]:
    """Each patch's place in the sample. It depends on the slide's contents, not its company."""
    rng = np.random.Generator(np.random.PCG64([seed, int(slide.identity, 16)]))
    return 1 - rng.random(slide.grid.shape)[slide.grid.cells(slide.corners)]


def population(slide: TiledSlide) -> Frame:
    """What a frame must hold for each of a slide's nuclei to have had a chance of being drawn."""
    entry, cache = slide.entry, slide.sources.cache
    sources = (  # sampled, as every slide that is predicted needs these
        f"{sampled_identity(each)} {entry.threshold}"
        if isinstance(each, Path)
        else candidate_identity(each, None, cache)
        for each in entry.candidates.values()
    )
    return frozenset([slide.identity, *(digest(slide.identity, each) for each in sources)])


def depths(answers: Sequence[Said]) -> dict[str, float]:
    """For each slide's identity, the share of its patches that the audit has reached."""
    reached: dict[Frame, float] = defaultdict(float)
    for said in answers:
        if said.kind == PATCH and said.frame and said.draw:
            reached[said.frame] = max(reached[said.frame], said.draw)
    found: dict[str, float] = {}
    for frame in sorted(reached, key=reached.__getitem__):
        found |= dict.fromkeys(frame, reached[frame])
    return found


def chances(answers: Sequence[Said]) -> list[float | None]:
    """For each answer, a number to which its chance of being in the audit is proportional.

    For a patch it is that chance. Nuclei and fields are drawn one by one, so for them it is the
    chance of one draw, reduced by the share of draws that left their slide out.
    """
    reached = depths(answers)
    frames = Counter((said.kind, said.frame) for said in answers if said.frame and said.draw)

    def chance(said: Said) -> float | None:
        if not (said.audit and said.frame and said.draw):
            return None
        if said.kind == PATCH:
            return reached.get(said.view.identity or "", said.draw)
        draws = [(frame, count) for (kind, frame), count in frames.items() if kind == said.kind]
        within = sum(count for frame, count in draws if said.view.identity in frame)
        return said.draw * within / sum(count for _, count in draws)

    return [chance(said) for said in answers]

"""When to stop answering: what the next answers are expected to add to the model's accuracy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

NEXT_ANSWERS = 50

_FEWEST_LABELS = 20
_STOP_BELOW, _RESUME_ABOVE = 0.01, 0.02
"""Far enough apart that the advice does not flip from one refit to the next."""
_HEAD_START = 10
"""In labels, what a model knows before any."""


@dataclass(frozen=True)
class Advice:
    """An estimate by the model itself, which is not a measurement.

    Attributes:
        gain: The share of patches that the next `NEXT_ANSWERS` are expected to put right.
    """

    gain: float
    stop: bool

    @classmethod
    def of(
        cls,
        now: NDArray[np.float32],
        before: NDArray[np.float32],
        labels: tuple[int, int],
        open_share: float,
        patches: int,
        stopped: bool,
    ) -> Self:
        """From a sample of the unanswered patches.

        What the last labels put right is carried forward along a learning curve that falls with
        the square root of their number. To that are added the patches that would be answered.

        Args:
            now, before: (N, K) probabilities from this model and from an earlier one.
            labels: How many the earlier had, and this.
            open_share, patches: The unanswered share of the cohort's patches, and their number.
            stopped: The last advice was to stop.
        """
        if not len(now):
            return cls(0, True)
        best = now.max(axis=1)
        gained = float(np.mean(best - now[np.arange(len(now)), before.argmax(axis=1)]))
        then, here, next_ = (np.array([*labels, labels[1] + NEXT_ANSWERS]) + _HEAD_START) ** -0.5
        learnt = min(gained * (here - next_) / (then - here), float(np.mean(1 - best)))
        asked = min(NEXT_ANSWERS, open_share * patches)
        hardest = np.sort(1 - best)[::-1][: max(1, round(asked * len(now) / open_share / patches))]
        gain = float(learnt * open_share + hardest.mean() * asked / patches)
        limit = _RESUME_ABOVE if stopped else _STOP_BELOW
        return cls(gain, labels[1] >= _FEWEST_LABELS and gain < limit)

    @property
    def sentence(self) -> str:
        lead = "It is too early to stop" if self.gain < _STOP_BELOW else "Keep going"
        return (
            f"{'You can stop' if self.stop else lead}: the model expects {NEXT_ANSWERS} "
            f"more answers to put {self.gain:.1%} of the patches right."
        )

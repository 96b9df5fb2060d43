"""The two-thirds rule of Homeyer et al. (2011)."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

TWO_THIRDS = 2 / 3


def uncertain(probabilities: NDArray[np.floating], needed: float = TWO_THIRDS) -> NDArray[np.bool_]:
    """Which rows of (N, K) probabilities give their top class less than the weight needed."""
    # 20 votes of 30 are enough, however they were rounded.
    return reduce(np.maximum, probabilities.T) < needed - 1e-6

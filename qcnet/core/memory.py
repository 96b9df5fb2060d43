"""Keeping the allocator from undoing its own work."""

from functools import cache

import numpy as np


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep up to 62 MB of freed memory for each thread. Elsewhere this does nothing.

    It returns to the system whatever exceeds twice the largest block it has seen freed, up to
    32 MB. A loop over images of a few MB then spends a third of its time on page faults.
    """
    np.empty(31 << 20, np.uint8)

"""Keeping the allocator from undoing its own work."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # of glibc's mallopt


def share_one_heap() -> None:
    """Have glibc serve all threads from one heap, for good. Elsewhere this does nothing.

    A thread's own heap comes in parts of 64 MB, each returned to the system once it is free. A
    network's passes then fault in twice the pages, and the peak is a third higher.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep up to 62 MB of freed memory for each thread. Elsewhere this does nothing.

    It returns to the system whatever exceeds twice the largest block it has seen freed, up to
    32 MB. A loop over images of a few MB then spends a third of its time on page faults.
    """
    bytes(31 << 20)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc keep all freed memory until the block ends. Elsewhere this does nothing.

    Each pass of a network frees what the next needs again, in blocks too large for the above.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_MAX, 65536)
        # The thresholds no longer adapt, so they are left where `reuse_freed_memory` takes them.
        libc.mallopt(_MMAP_THRESHOLD, 31 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 62 << 20)
        libc.malloc_trim(0)

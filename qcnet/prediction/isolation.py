"""Keeping one slide's failure from becoming the cohort's."""

import errno
from collections.abc import Callable, Sequence

from qcnet.core.errors import QcnetError, SlideError
from qcnet.core.records import SlideEntry

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


def failure(error: Exception, entry: SlideEntry) -> str:
    """Why a slide failed. A fault of the call or the disk would fail them all, so it is raised."""
    if isinstance(error, SlideError):
        return str(error)
    if isinstance(error, QcnetError) or getattr(error, "errno", None) in _NO_ROOM:
        raise error
    cause = " ".join(str(error).split()).rstrip(".")
    return f"{entry.path} met an unexpected {type(error).__name__}: {cause}."


def isolating(
    work: Callable[[Sequence[SlideEntry]], None],
    entries: Sequence[SlideEntry],
    fail: Callable[[SlideEntry, str], None],
) -> None:
    """Work on slides together. If that breaks, even by killing a worker, halve them to see which.

    The work must cache what it finishes.
    """
    try:
        work(entries)
        return
    except Exception as error:
        message = failure(error, entries[0])
    if len(entries) == 1:
        fail(entries[0], message)
        return
    half = len(entries) // 2
    isolating(work, entries[:half], fail)
    isolating(work, entries[half:], fail)

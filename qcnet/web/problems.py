"""Putting a failure into words for the page."""

import traceback

from qcnet.core.errors import QcnetError
from qcnet.core.progress import say


def described(error: Exception) -> str:
    """One line about an error. An unexpected one also leaves its traceback in the terminal."""
    if isinstance(error, QcnetError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the disk's free space and permissions."
    say("".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {error}. The terminal has the details."

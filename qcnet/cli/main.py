"""The `qcnet` command. It imports almost nothing until it is ready for Ctrl+C.

Its exit status is 0 when all is done, 1 when some slide failed and the others are finished, 2
after a bad call, config or input, and 3 after an error that qcnet did not foresee.
"""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from qcnet.core.memory import share_one_heap

_INTERRUPTED = "qcnet: Interrupted. The same command carries on from here.\n"
_SHOW_CURSOR = "\x1b[?25h"


def program() -> int:
    """`main` as a process of its own, whose runtime is then ours to tune."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a shell leaves a background job
        signal.signal(signal.SIGINT, _interrupt)
    # By default torch's threads spin for so long between tasks that beside any other work on the
    # machine a network runs twelve times slower, not two.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # The cycle collector's passes over all that torch has made take a second, at import and exit.
    gc.set_threshold(50_000)
    share_one_heap()
    try:
        return main()
    finally:
        if signal.getsignal(signal.SIGINT) == _interrupt:  # nothing is left to catch an exception
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if "triton" not in sys.modules:  # which would report all that is not collected as leaked
            gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        from qcnet.cli.run import run

        return run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.stderr.write(_INTERRUPTED)
        return 128 + signal.SIGINT


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Ctrl+C. A library that is being imported would swallow the exception, rename it or abort.

    So then the process just ends, which is safe, since files are written whole or not at all.
    """
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if not frame:
        raise KeyboardInterrupt
    os.write(2, (_SHOW_CURSOR * os.isatty(2) + _INTERRUPTED).encode())
    os._exit(128 + number)

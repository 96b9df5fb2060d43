"""Running jobs behind the caller, without running more tasks at once than there are cores."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context


class Cores:
    """What the tasks of overlapping jobs take turns on. Once closed, it cancels them."""

    def __init__(self, count: int):
        self._free = threading.Semaphore(count)
        self.closed = False

    def run[T, R](self, function: Callable[[T], R], task: T) -> R:
        """Wait for a core, and hold it for one task."""
        with self._free:
            if self.closed:
                raise CancelledError
            return function(task)


shared_cores: ContextVar[Cores | None] = ContextVar("shared_cores", default=None)
"""Set within `in_background`, for `parallel_map` to find."""


@contextmanager
def in_background(count: int) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that starts jobs behind the caller, to run one after another.

    Their tasks and the caller's share `count` cores, so each fills the other's gaps. The block
    ends when the jobs have. A job's error is raised by the next call, or there. A block within
    another shares the outer one's cores.
    """
    outer = shared_cores.get()
    cores, thread, started = outer or Cores(count), ThreadPoolExecutor(1), list[Future[object]]()

    def behind(job: Callable[[], object]) -> None:
        while started and started[0].done():
            started.pop(0).result()
        started.append(thread.submit(copy_context().run, job))

    token = shared_cores.set(cores)
    try:
        yield behind
        for job in started:
            job.result()
    finally:
        shared_cores.reset(token)
        cores.closed |= outer is None
        thread.shutdown(cancel_futures=True)

"""The one pool of workers: this machine's threads or processes, or a Dask cluster."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

import joblib
from joblib.parallel import LokyBackend

from qcnet.core.memory import reuse_freed_memory
from qcnet.core.progress import in_worker, track

T = TypeVar("T")
R = TypeVar("R")

Workers = int | str | None
"""How many tasks run at once (None for one on each core, 0 for none beside the caller), or the
address of a Dask scheduler."""


_cores: ContextVar["_Cores | None"] = ContextVar("cores", default=None)


def worker_count(workers: Workers) -> int:
    """How many tasks this machine runs at once. A task never starts workers of its own."""
    if in_worker.get():
        return 1
    return max(1, workers) if isinstance(workers, int) else joblib.cpu_count()


def parallel_map(
    function: Callable[[T], R],
    tasks: Sequence[T],
    description: str,
    workers: Workers = None,
    threads: bool = False,
) -> Iterator[R]:
    """Yield `function(task)` for each task, in order, with a progress bar.

    Args:
        threads: On this machine, use threads: for work that is too brief to pay for starting
            processes, or that shares one GPU. Otherwise the function and tasks must pickle.
    """
    results: Iterator[R]
    work, cores = partial(_as_worker, function), None if in_worker.get() else _cores.get()
    if isinstance(workers, str) and tasks and not in_worker.get():
        from qcnet.core.cluster import cluster_map

        results = cluster_map(work, tasks, workers)
    elif len(tasks) > 1 and (count := worker_count(workers)) > 1:
        # loky replaces a worker that has grown, as one does by importing torch. No task is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
        if cores:  # threads wait for a core, and then work or watch a process do so
            work = partial(cores.run, work if threads else partial(_in_process, count, work))
            threads = True
        prefer = "threads" if threads else "processes"
        pool = joblib.Parallel(count, prefer=prefer, return_as="generator", batch_size=1)
        results = pool(joblib.delayed(work)(task) for task in tasks)
    else:
        results = map(partial(cores.run, work) if cores else function, tasks)
    return track(results, description, len(tasks))


@contextmanager
def overlapping(workers: Workers) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that starts jobs behind the caller, to run one after another.

    Their tasks and the caller's share one set of cores, so each fills the other's gaps. The block
    ends when the jobs have. A job's error is raised by the next call, or there.
    """
    cores, started = _Cores(worker_count(workers)), list[Future[object]]()

    def behind(job: Callable[[], object]) -> None:
        while started and started[0].done():
            started.pop(0).result()
        started.append(thread.submit(copy_context().run, job))

    token, thread = _cores.set(cores), ThreadPoolExecutor(1)
    try:
        yield behind
        for job in started:
            job.result()
    finally:
        _cores.reset(token)
        cores.closed = True
        thread.shutdown(cancel_futures=True)


class _Cores:
    def __init__(self, count: int):
        self._free = threading.Semaphore(count)
        self.closed = False

    def run(self, function: Callable[[T], R], task: T) -> R:
        with self._free:
            if self.closed:
                raise CancelledError
            return function(task)


def _in_process(count: int, function: Callable[[T], R], task: T) -> R:
    """Run one task in the pool of `count` processes that all of joblib's callers share."""
    return joblib.Parallel(count, LokyBackend(nesting_level=0))([joblib.delayed(function)(task)])[0]


@contextmanager
def cores_shared(tasks: int) -> Iterator[None]:
    """Divide torch's threads, if it is in use, among tasks. Worker processes get theirs unasked."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // max(1, tasks)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _as_worker(function: Callable[[T], R], task: T) -> R:
    reuse_freed_memory()
    token = in_worker.set(True)
    try:
        return function(task)
    finally:
        in_worker.reset(token)

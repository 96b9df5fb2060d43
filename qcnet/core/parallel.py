"""The one pool of workers: this machine's threads or processes, or a Dask cluster."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import joblib

from qcnet.core.progress import in_worker, track

T = TypeVar("T")
R = TypeVar("R")

Workers = int | str | None
"""How many tasks run at once (None for one on each core, 0 for none beside the caller), or the
address of a Dask scheduler."""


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
    work = partial(_as_worker, function)
    if isinstance(workers, str) and tasks and not in_worker.get():
        from qcnet.core.cluster import cluster_map

        results = cluster_map(work, tasks, workers)
    elif len(tasks) > 1 and (count := worker_count(workers)) > 1:
        # loky replaces a worker that has grown, as one does by importing torch. No task is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
        prefer = "threads" if threads else "processes"
        pool = joblib.Parallel(count, prefer=prefer, return_as="generator", batch_size=1)
        results = pool(joblib.delayed(work)(task) for task in tasks)
    else:
        results = map(function, tasks)
    return track(results, description, len(tasks))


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
    token = in_worker.set(True)
    try:
        return function(task)
    finally:
        in_worker.reset(token)

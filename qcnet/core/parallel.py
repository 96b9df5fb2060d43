"""The one pool of workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib

from qcnet.core.progress import track

T = TypeVar("T")
R = TypeVar("R")


def worker_count(workers: int | None) -> int:
    """How many tasks run at once under a `workers` setting."""
    return joblib.cpu_count() if workers is None else max(1, workers)


def parallel_map(
    function: Callable[[T], R],
    tasks: Sequence[T],
    description: str,
    workers: int | None = None,
    threads: bool = False,
) -> Iterator[R]:
    """Yield `function(task)` for each task, in order, with a progress bar.

    Args:
        workers: How many run at once. None is one for each core; 0 works in this thread.
        threads: Use threads, for work that is too brief to pay for starting processes or that
            shares one GPU. Otherwise the function and tasks must pickle.
    """
    pool = joblib.Parallel(
        n_jobs=worker_count(workers) if len(tasks) > 1 else 1,
        prefer="threads" if threads else "processes",
        return_as="generator",
        batch_size=1,
    )
    return track(pool(joblib.delayed(function)(task) for task in tasks), description, len(tasks))

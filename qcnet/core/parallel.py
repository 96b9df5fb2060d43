"""The one pool of workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib

from qcnet.core.progress import track

T = TypeVar("T")
R = TypeVar("R")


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
    count = joblib.cpu_count() if workers is None else workers
    pool = joblib.Parallel(
        n_jobs=count if count > 1 and len(tasks) > 1 else 1,
        prefer="threads" if threads else "processes",
        return_as="generator",
        batch_size=1,
    )
    return track(pool(joblib.delayed(function)(task) for task in tasks), description, len(tasks))

"""The one pool of workers: this machine's threads or processes, or a Dask cluster."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import joblib
import psutil
from joblib.parallel import LokyBackend

from qcnet.core.background import shared_cores
from qcnet.core.device import DeviceRequest, adopt, requested_device
from qcnet.core.memory import reuse_freed_memory
from qcnet.core.progress import in_worker, track

type Workers = int | str | None
"""How many tasks run at once (None for one on each core, 0 for none beside the caller), or the
address of a Dask scheduler."""


def worker_count(workers: Workers) -> int:
    """How many tasks this machine runs at once. A task never starts workers of its own."""
    if in_worker.get():
        return 1
    return max(1, workers) if isinstance(workers, int) else machine_cores()


def too_brief(amount: int, worth_processes: int, workers: Workers) -> bool:
    """Whether threads would finish before processes, which take a second to start.

    Args:
        worth_processes: Divided by the workers, since the more threads there are, the longer each
            waits for Python.
    """
    return amount < worth_processes // min(worker_count(workers), 8)


def machine_cores() -> int:
    """How many cores this process may use."""
    return joblib.cpu_count()


def parallel_map[T, R](
    function: Callable[[T], R],
    tasks: Sequence[T],
    description: str | None,
    workers: Workers = None,
    threads: bool = False,
) -> Iterator[R]:
    """Yield `function(task)` for each task, in order, with a progress bar if it is described.

    Args:
        threads: On this machine, use threads: for work that is too brief to pay for starting
            processes, or that shares one GPU. Otherwise the function and tasks must pickle.
    """
    results: Iterator[R]
    work, count = partial(_as_worker, requested_device(), function), worker_count(workers)
    cores = None if in_worker.get() else shared_cores.get()
    if isinstance(workers, str) and tasks and not in_worker.get():
        from qcnet.core.cluster import cluster_map

        results = cluster_map(work, tasks, workers, lambda: bool(cores and cores.closed))
    elif len(tasks) < 2 or count == 1:
        results = map(partial(cores.run, work) if cores else function, tasks)
    elif cores:  # a thread holds each task's core, and either does it or waits while a process does
        held = partial(cores.run, work if threads else partial(_in_process, count, work))
        results = _local_map(held, tasks, count, threads=True)
    else:
        results = _local_map(work, tasks, count, threads)
    return track(results, description, len(tasks)) if description else results


def _local_map[T, R](
    function: Callable[[T], R], tasks: Sequence[T], count: int, threads: bool
) -> Iterator[R]:
    # loky replaces a worker that has grown, as one does by importing torch. No task is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    prefer = "threads" if threads else "processes"
    pool = _pool(count, prefer=prefer, return_as="generator", batch_size=1)
    return pool(joblib.delayed(function)(task) for task in tasks)


def _in_process[T, R](count: int, function: Callable[[T], R], task: T) -> R:
    """Run one task in the pool of `count` processes that all of joblib's callers share.

    Its error comes back as a value, or joblib would shut the pool down under the others.
    """
    pool = _pool(count, backend=LokyBackend(nesting_level=0))
    (outcome,) = pool([joblib.delayed(_caught)(function, task)])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _pool(count: int, **options: object) -> joblib.Parallel:
    return joblib.Parallel(count, initializer=_end_with, initargs=(os.getpid(),), **options)


def _end_with(parent: int) -> None:
    """Have a worker end when its command is killed, rather than go on writing to the study."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(parent)
            while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _caught[T, R](function: Callable[[T], R], task: T) -> R | Exception:
    try:
        return function(task)
    except Exception as error:
        return error


@contextmanager
def torch_threads_divided(tasks: int) -> Iterator[None]:
    """Divide torch's threads, if it is in use, among tasks. Worker processes get theirs unasked."""
    if "torch" not in sys.modules:
        yield
        return
    import torch  # which waits, if another thread is part-way through importing it

    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // max(1, tasks)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _as_worker[T, R](device: DeviceRequest, function: Callable[[T], R], task: T) -> R:
    if device.from_elsewhere:
        adopt(device)
    reuse_freed_memory()
    token = in_worker.set(True)
    try:
        return function(task)
    finally:
        in_worker.reset(token)

"""Running tasks on a Dask cluster whose workers see the same files, at the same paths."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial

from qcnet.core.errors import QcnetError

_CONNECT_SECONDS = 15


def cluster_map[T, R](
    function: Callable[[T], R], tasks: Sequence[T], address: str, cancelled: Callable[[], bool]
) -> Iterator[R]:
    """Yield `function(task)` for each task, in order. Dask reruns those of a worker that dies.

    Args:
        cancelled: Asked before each result. Once it says so, the remaining tasks are dropped.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise QcnetError("The scheduler setting needs Dask. Install qcnet[cluster].") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QcnetError(
            f"No Dask scheduler answers at {address}: {error}. Check the address."
        ) from error
    with client:
        # Bound in a partial, since Dask would take the tuples and strings in a task for its own.
        futures = client.map(_call, [partial(function, task) for task in tasks], pure=False)
        futures.reverse()
        while futures:  # letting go of each result as it is used
            if cancelled():
                raise CancelledError
            yield futures.pop().result()


def _call[R](work: Callable[[], R]) -> R:
    return work()

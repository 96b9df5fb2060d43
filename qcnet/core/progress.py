"""Messages and progress bars. Both go to standard error; bars show only on a terminal."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

in_worker = ContextVar("in_worker", default=False)
"""True inside a task of the pool, whose progress its caller shows."""

# Without markup, so that brackets in a file name stay text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

# One display holds every bar, so that work can nest and run in several threads.
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=console,
    transient=True,
    redirect_stdout=False,
)
_lock = threading.Lock()


def say(message: str) -> None:
    """Tell the user something, above any bars."""
    console.print(message)


def a_few(names: Sequence[object], most: int = 10) -> str:
    """A list for a message, cut short with a count of the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


@contextmanager
def bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar for the length of the block. Yields the function that advances it."""
    if in_worker.get():
        yield lambda steps: None
        return
    with _lock:
        task = _bars.add_task(description, total=total)
        if console.is_terminal:
            _bars.start()
    try:
        yield lambda steps: _bars.advance(task, steps)
    finally:
        with _lock:
            _bars.remove_task(task)
            if console.is_terminal and not _bars.tasks:
                _bars.stop()


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate with a bar."""
    with bar(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)


def running() -> list[tuple[str, float, float | None]]:
    """The description, steps done and total of each bar now open."""
    return [(task.description, task.completed, task.total) for task in _bars.tasks]

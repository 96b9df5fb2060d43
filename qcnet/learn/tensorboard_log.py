"""What a study or a simulation shows in TensorBoard, beside its networks' own curves."""

import math
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

MAX_PICTURES = 16


class TensorBoardLog:
    """One TensorBoard run, in exactly this folder. Each call has written when it returns."""

    def __init__(self, folder: Path):
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        """Plot those values that are finite."""
        for name, value in values.items():
            if math.isfinite(value):
                self._writer.add_scalar(f"{group}/{name}", value, step)
        self._writer.flush()

    def pictures(self, tag: str, pictures: Sequence[NDArray[np.uint8]], step: int) -> None:
        """Show RGB images of one size side by side."""
        self._writer.add_images(tag, np.stack(pictures), step, dataformats="NHWC")
        self._writer.flush()

    def hyper_parameters(
        self, settings: Mapping[str, object], results: Mapping[str, float], step: int
    ) -> None:
        """Give the run its row in the table of hyper-parameters, with `final/` results."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        row = hparams_pb(dict(_flattened(settings)))
        self._writer.file_writer.add_summary(row, step)  # type: ignore[attr-defined]
        self.scalars("final", results, step)

    @cached_property
    def _writer(self) -> SummaryWriter:
        from torch.utils.tensorboard import SummaryWriter

        raise_write_errors_once()
        writer = SummaryWriter(self.folder)
        weakref.finalize(self, _close, writer).atexit = False
        return writer


@cache
def raise_write_errors_once() -> None:
    """On a full disk, TensorBoard's thread prints a traceback and raises it in its caller too."""
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        writing = type(failure.thread).__module__.startswith("tensorboard.")
        if not (writing and isinstance(failure.exc_value, OSError)):
            report(failure)

    threading.excepthook = report_others


def _close(writer: SummaryWriter) -> None:
    with suppress(OSError):  # which the write that failed has raised
        writer.close()


def _flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value if isinstance(value, int | float) else str(value)

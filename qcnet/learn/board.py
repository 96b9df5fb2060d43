"""Writing for TensorBoard."""

import math
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from qcnet.imaging.overlay import jpeg

MAX_PICTURES = 16
_COLUMNS = 4
_GAP = 4


class Board:
    """One TensorBoard run, in exactly the folder given.

    Each call writes before it returns. torch's writer leaves that to a thread, which takes a full
    disk for a crash of its own, and it would make a forest import torch.
    """

    def __init__(self, folder: Path):
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        """Plot those values that are finite."""
        finite = ((name, value) for name, value in values.items() if math.isfinite(value))
        self._write((Summary.Value(tag=f"{group}/{n}", simple_value=v) for n, v in finite), step)

    def pictures(self, tag: str, pictures: Sequence[NDArray[np.uint8]], step: int) -> None:
        """Show RGB images of one size as a contact sheet."""
        height, width = (side + _GAP for side in pictures[0].shape[:2])
        rows, columns = -(-len(pictures) // _COLUMNS), min(len(pictures), _COLUMNS)
        sheet = Image.new("RGB", (columns * width, rows * height), "white")
        for index, picture in enumerate(pictures):
            row, column = divmod(index, _COLUMNS)
            sheet.paste(Image.fromarray(picture), (column * width, row * height))
        encoded = jpeg(np.asarray(sheet))
        image = Summary.Image(height=sheet.height, width=sheet.width, encoded_image_string=encoded)
        self._write([Summary.Value(tag=tag, image=image)], step)

    def hyper_parameters(self, settings: Mapping[str, object]) -> None:
        """Give the run its row in the table of hyper-parameters."""
        self._write(hparams_pb(dict(_flattened(settings))).value, 0)

    def _write(self, values: Iterable[Summary.Value], step: int) -> None:
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            records = RecordWriter(file)
            if not file.tell():  # without a version, a step that goes back would erase the rest
                records.write(Event(file_version="brain.Event:2").SerializeToString())
            records.write(event.SerializeToString())


def _flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value if isinstance(value, int | float) else str(value)

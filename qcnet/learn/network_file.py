"""Lightning's checkpoints, without importing Lightning and without running code from them."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from qcnet.core.card import Card, incompatible, unreadable, vet_archive
from qcnet.core.errors import QcnetError
from qcnet.core.files import atomic


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Save atomically, and by way of memory, since torch hides a full disk in a RuntimeError."""
    torch.save(checkpoint, buffer := io.BytesIO())
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def save_module(
    path: Path, module: nn.Module, hyper_parameters: dict[str, Any], card: Card, /, **entries: Any
) -> None:
    """Write the weights, hyper-parameters, card and any other `entries`."""
    checkpoint = {
        "pytorch-lightning_version": version("pytorch-lightning"),
        "hyper_parameters": hyper_parameters,
        "state_dict": {name: value.cpu() for name, value in module.state_dict().items()},
        "qcnet": card.stored(),
    }
    write_checkpoint(path, checkpoint | entries)


def read_tensors(path: Path) -> Any:
    """A file's tensors and plain values."""
    vet_archive(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # of any kind at all
        raise incompatible(path, "torch", error) from error


@dataclass(frozen=True)
class Checkpoint:
    """A network's file, read but not yet built."""

    path: Path
    entries: dict[str, Any]
    card: Card

    @classmethod
    def read(cls, path: Path) -> Self:
        entries = read_tensors(path)
        return cls(path, entries, Card.of(entries, path))

    def restored[M: nn.Module](
        self, kind: str, build: Callable[[dict[str, Any]], M], strict: bool = True
    ) -> M:
        """The module that `build` makes from the hyper-parameters, with its weights."""
        if self.card.kind != kind:
            raise QcnetError(f"{self.path} holds a {self.card.kind}, not a {kind}. Use qcnet.load.")
        try:
            module = build(self.entries["hyper_parameters"])
            module.load_state_dict(self.entries["state_dict"], strict=strict)
        except QcnetError as error:
            raise QcnetError(f"{self.path} cannot be used: {error}") from error
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise incompatible(self.path, "torch", error) from error
        if not all(value.isfinite().all() for value in module.state_dict().values()):
            raise unreadable(self.path)
        return module.eval()

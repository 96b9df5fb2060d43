"""Lightning modules whose checkpoints describe themselves and load without running code."""

import io
from pathlib import Path
from typing import Any, ClassVar, Self

import pytorch_lightning as pl
import torch

from qcnet.core.card import Card
from qcnet.core.files import atomic
from qcnet.nn.checkpoint import read_checkpoint, restored


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Save atomically, and by way of memory, since torch hides a full disk in a RuntimeError."""
    torch.save(checkpoint, buffer := io.BytesIO())
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


class DescribedModule(pl.LightningModule):
    """A module with a `card`. Its hyper-parameters must be plain values."""

    kind: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.card = Card(self.kind)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["qcnet"] = self.card.stored()

    def save(self, path: Path, **entries: Any) -> None:
        """Write the weights, hyper-parameters, card and any other `entries`, atomically."""
        checkpoint = {
            "pytorch-lightning_version": pl.__version__,
            "hyper_parameters": dict(self.hparams),
            "state_dict": {name: value.cpu() for name, value in self.state_dict().items()},
        }
        self.on_save_checkpoint(checkpoint)
        write_checkpoint(path, checkpoint | entries)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        strict: bool = True,
        weights_only: bool | None = True,
        **hyper_parameters: Any,
    ) -> Self:
        """Load a local checkpoint, on the CPU unless `map_location` names a device.

        Lightning's own loader downloads URLs and calls any function that the file names as its
        instantiator. This one does neither, and loads weights only whatever `weights_only` says.
        """
        path = Path(checkpoint_path)
        checkpoint, card = read_checkpoint(path, cls.kind)
        module = restored(lambda saved: cls(**saved | hyper_parameters), checkpoint, path, strict)
        module.card = card
        return module.to(map_location or "cpu")

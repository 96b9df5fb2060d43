"""Lightning modules whose checkpoints describe themselves and load without running code."""

from pathlib import Path
from typing import Any, ClassVar, Self

import pytorch_lightning as pl
import torch

from qcnet.core.card import Card
from qcnet.learn.network_file import Checkpoint, save_module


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
        save_module(path, self, dict(self.hparams), self.card, **entries)

    @classmethod
    def of(cls, checkpoint: Checkpoint, strict: bool = True, **hyper_parameters: Any) -> Self:
        """The module in a checkpoint, with any of its hyper-parameters replaced."""
        module = checkpoint.restored(cls.kind, lambda own: cls(**own | hyper_parameters), strict)
        module.card = checkpoint.card
        return module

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
        checkpoint = Checkpoint.read(Path(checkpoint_path))
        return cls.of(checkpoint, strict, **hyper_parameters).to(map_location or "cpu")

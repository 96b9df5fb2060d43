"""Lightning modules whose checkpoints describe themselves and load without running code."""

from pathlib import Path
from typing import Any, ClassVar, Self

import pytorch_lightning as pl
import torch

from qcnet.core.card import Card, unreadable
from qcnet.core.errors import QcnetError
from qcnet.core.files import atomic


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Card]:
    """A checkpoint's tensors and plain values, and its card."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in any way at all
        raise unreadable(path) from error
    return checkpoint, Card.of(checkpoint, path)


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
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(checkpoint | entries, file)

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
        checkpoint, card = read_checkpoint(path)
        if card.kind != cls.kind:
            raise QcnetError(f"{path} holds a {card.kind}, not a {cls.kind}. Use qcnet.load.")
        try:
            module = cls(**checkpoint["hyper_parameters"] | hyper_parameters)
            module.load_state_dict(checkpoint["state_dict"], strict=strict)
        except (KeyError, TypeError, RuntimeError) as error:
            raise unreadable(path) from error
        module.card = card
        return module.to(map_location or "cpu").eval()

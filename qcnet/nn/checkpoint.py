"""Reading checkpoints, without running code and without importing Lightning."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from qcnet.core.card import Card, unreadable, vet_archive
from qcnet.core.errors import QcnetError

M = TypeVar("M", bound=nn.Module)


def read_checkpoint(path: Path, kind: str | None = None) -> tuple[dict[str, Any], Card]:
    """A checkpoint's tensors and plain values, and its card, which must be of any `kind` given."""
    vet_archive(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in any way at all
        raise unreadable(path) from error
    card = Card.of(checkpoint, path)
    if kind not in (None, card.kind):
        raise QcnetError(f"{path} holds a {card.kind}, not a {kind}. Use qcnet.load.")
    return checkpoint, card


def restored(
    build: Callable[[dict[str, Any]], M],
    checkpoint: dict[str, Any],
    path: Path,
    strict: bool = True,
) -> M:
    """The module that `build` makes from a checkpoint's hyper-parameters, with its weights."""
    try:
        module = build(checkpoint["hyper_parameters"])
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
    except QcnetError as error:
        raise QcnetError(f"{path} cannot be used: {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise unreadable(path) from error
    if not all(value.isfinite().all() for value in module.state_dict().values()):
        raise unreadable(path)
    return module.eval()

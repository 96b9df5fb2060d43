"""What a checkpoint says about itself."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from qcnet.core.errors import QcnetError, require

CHECKPOINT_FORMAT = 2
"""Format 1 lacks the card's `answers` and `origin`, and the entries that later models added."""

MAX_CHECKPOINT_BYTES = 4 << 30
"""Unpacked. A checkpoint must also unpack to less than 32 MB plus 100 times its size."""


@dataclass(frozen=True)
class Card:
    """All that is needed to prepare patches for a model and to read its answers.

    Attributes:
        kind: The learner that made the model.
        classes: The name of each column of its probabilities. Empty if it takes any candidates.
        patch_px: The patch side it was fitted at, in pixels at 0.25 µm/px.
        gains: The built-in segmenter's gains, if that made the candidates.
        mask: The candidate in the network's fourth channel, or "all".
        round: The round that produced it, counted from 0.
        labels: How many labels it was fitted on.
        answers: A key of those labels, which changes when any does.
        origin: A key of the pretrained weights it came from, if they were not the shipped ones.
        test_split: A key of the patients who were held out, if any were.
        tiles: Its classes are kinds of tissue, not candidates.
        feature_mpp: The µm/px of its spectral and its texture features, if it uses those.
    """

    kind: str
    classes: tuple[str, ...] = ()
    patch_px: int | None = None
    gains: tuple[float, ...] = ()
    mask: str | None = None
    round: int | None = None
    labels: int = 0
    answers: str | None = None
    origin: str | None = None
    test_split: str | None = None
    tiles: bool = False
    feature_mpp: tuple[float, ...] = ()
    qcnet_version: str = field(default_factory=lambda: version("qcnet"))

    def stored(self) -> dict[str, Any]:
        """The card as plain values, under a checkpoint's "qcnet" key."""
        return {"format": CHECKPOINT_FORMAT, **asdict(self)}

    @classmethod
    def of(cls, checkpoint: object, path: Path) -> Card:
        """The card in a checkpoint read from `path`."""
        stored = checkpoint.get("qcnet") if isinstance(checkpoint, dict) else None
        if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
            raise QcnetError(f"{path} is not a qcnet checkpoint. Use one that qcnet saved.")
        if stored["format"] > CHECKPOINT_FORMAT:
            raise QcnetError(
                f"{path} has checkpoint format {stored['format']}, and this qcnet reads up to "
                f"{CHECKPOINT_FORMAT}. Upgrade qcnet."
            )
        try:
            fields = {key: value for key, value in stored.items() if key != "format"}
            # By way of JSON, which refuses tensors and NaN and is how `predict` caches a card.
            for name, value in json.loads(json.dumps(fields, allow_nan=False)).items():
                fields[name] = tuple(value) if isinstance(value, list) else value
            card = cls(**fields)
            sound = all(isinstance(name, str) for name in (card.kind, *card.classes)) and all(
                number > 0 for number in (card.patch_px or 1, *card.gains, *card.feature_mpp)
            )
        except (TypeError, ValueError) as error:
            raise unreadable(path) from error
        if not sound:
            raise unreadable(path)
        return card


def vet_archive(path: Path) -> None:
    """Refuse a checkpoint that unpacks to too much or fails its checksums, which torch ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            fits = size <= min(MAX_CHECKPOINT_BYTES, (32 << 20) + 100 * path.stat().st_size)
            damaged = fits and archive.testzip()
    except Exception as error:  # a damaged file fails in any way at all
        raise unreadable(path) from error
    require(fits, f"{path} unpacks to {size >> 20:,} MB, too much for a model. Use another.")
    if damaged:
        raise unreadable(path)


def incompatible(path: Path, library: str, error: Exception) -> QcnetError:
    """The error for a checkpoint whose checksums hold, but which a library will not load."""
    return QcnetError(
        f"{path} is intact, but qcnet {version('qcnet')} with {library} {version(library)} cannot "
        f"load it ({type(error).__name__}). Either it holds more than a qcnet model, or other "
        "versions wrote it: keep it, and upgrade both or use those that did."
    )


def unreadable(path: Path) -> QcnetError:
    """The error for a checkpoint that is missing, or whose contents are no model."""
    if not path.is_file():
        return QcnetError(f"{path} does not exist. Check the checkpoint's path.")
    return QcnetError(
        f"{path} is damaged, or holds more than a qcnet model and was not loaded. "
        "Copy it again, use another, or delete it if it is one of a study's rounds."
    )

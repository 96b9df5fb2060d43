"""The checkpoint that a prediction uses."""

import hashlib
from functools import cached_property
from pathlib import Path

from qcnet.core.card import Card, unreadable
from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import require
from qcnet.learn import checkpoints
from qcnet.learn.model import Model
from qcnet.prediction.settings import PredictSettings


class SavedModel:
    """A model that is loaded only when it is needed, so that a rerun need not import torch.

    Attributes:
        checkpoint: The model's file, unless it is the shipped scorer.
        key: Changes when the model does.
        any_candidates: As the model's own.
    """

    def __init__(self, out: Path, settings: PredictSettings):
        self.checkpoint = next(reversed(checkpoints.round_checkpoints(out)), None)
        if settings.checkpoint is not None:
            self.checkpoint = checkpoints.resolve(Path(settings.checkpoint).absolute())
        self._path = self.checkpoint or checkpoints.shipped_scorer()
        self.key = _hashed(self._path)
        known = recall_json(
            out / "cache" / "cards" / f"{self.key}.json",
            lambda: {"qcnet": self.model.card.stored(), "any": self.model.any_candidates},
        )
        self.card = Card.of(known, self._path)
        self.any_candidates: bool = known["any"]

    @cached_property
    def model(self) -> Model:
        model = checkpoints.load(self._path)
        require(_hashed(self._path) == self.key, f"{self._path} has just changed. Run this again.")
        return model

    @property
    def study(self) -> Path | None:
        """The folder of the study whose round this is."""
        if self.checkpoint is None or len(self.checkpoint.parents) < 2:
            return None
        study = self.checkpoint.parents[1]
        return study if self.checkpoint in checkpoints.round_checkpoints(study) else None


def _hashed(path: Path) -> str:
    if not path.is_file():
        raise unreadable(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

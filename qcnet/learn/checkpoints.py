"""Finding and loading saved models."""

import pkgutil
import re
from pathlib import Path

from qcnet.core.errors import require
from qcnet.core.files import shipped
from qcnet.learn.model import Model

NETWORK_SUFFIX, TABLE_SUFFIX = ".ckpt", ".skops"
_WITHDRAWN = "checkpoints/withdrawn"

# By name, so that a forest needs no torch and a scorer no Lightning. A file picks only among these.
_TABLE_LOADER = "qcnet.classical.model:ClassicalModel.load"
_NETWORK_LOADERS = {
    "cnn": "qcnet.cnn.model:CNNModel.of",
    "scorer": "qcnet.scorer.model:ScorerModel.of",
}


def round_checkpoints(study: Path) -> list[Path]:
    """The checkpoint of each finished round in a study's folder, oldest first."""
    return _rounds_in(study / "checkpoints")


def next_round(study: Path) -> int:
    """The number of a study's next round. No number is used twice."""
    taken = round_checkpoints(study) + _rounds_in(study / _WITHDRAWN)
    return max(map(round_of, taken), default=-1) + 1


def withdraw(study: Path) -> Path:
    """Set every round aside, so that none is the study's model. Returns where they are."""
    (folder := study / _WITHDRAWN).mkdir(exist_ok=True)
    for checkpoint in round_checkpoints(study):
        checkpoint.replace(folder / checkpoint.name)
    return folder


def _rounds_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("round_*") if re.fullmatch(r"round_\d+", path.stem))
    return sorted(found, key=round_of)


def round_of(checkpoint: Path) -> int:
    """The round that a study's checkpoint comes from."""
    return int(checkpoint.stem.removeprefix("round_"))


def round_path(study: Path, round: int, suffix: str) -> Path:
    """Where a round's checkpoint is kept."""
    return study / "checkpoints" / f"round_{round:03d}{suffix}"


def shipped_scorer() -> Path:
    """The checkpoint that comes with qcnet."""
    return shipped("checkpoints") / "scorer.ckpt"


def resolve(path: str | Path) -> Path:
    """The checkpoint at a path, or the latest one if the path is a study's folder."""
    path = Path(path)
    if not path.is_dir():
        return path
    found = round_checkpoints(path)
    require(found, f"{path} holds no trained round. Name a checkpoint file, or train first.")
    return found[-1]


def load(path: str | Path | None = None) -> Model:
    """Load any saved learner, ready to predict on arrays. No code in the file is run.

    Args:
        path: A checkpoint, or a study's folder for its latest round. By default, the scorer that
            comes with qcnet.
    """
    path = shipped_scorer() if path is None else resolve(path)
    if path.suffix == TABLE_SUFFIX:
        return pkgutil.resolve_name(_TABLE_LOADER)(path)
    from qcnet.learn.network_file import Checkpoint

    checkpoint = Checkpoint.read(path)
    kind = checkpoint.card.kind
    require(
        kind in _NETWORK_LOADERS,
        f"{path} holds a network of kind '{kind}', which this qcnet does not know. Upgrade qcnet.",
    )
    return pkgutil.resolve_name(_NETWORK_LOADERS[kind])(checkpoint)

"""A pretrained scorer as plain arrays, so that a worker can hold one without importing torch."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from qcnet.core.card import unreadable
from qcnet.core.files import fingerprint
from qcnet.learn.checkpoints import shipped_scorer
from qcnet.learn.model import weights_key
from qcnet.scorer.belief import Belief
from qcnet.scorer.evidence import FEATURES
from qcnet.scorer.verdict_network import OUTPUTS, judge

if TYPE_CHECKING:
    import torch

    from qcnet.learn.feeder import DeviceNetwork, Forward
    from qcnet.learn.network_file import Checkpoint
    from qcnet.scorer.network import BeliefNetwork

KIND = "scorer"
_GPU_TILES = 16

type Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Weights:
    """Those of the belief network and of the verdict network."""

    hyper_parameters: dict[str, Any]
    network: Arrays
    verdicts: Arrays

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        from qcnet.scorer.network import BeliefNetwork

        network = checkpoint.restored(KIND, lambda saved: BeliefNetwork(saved["width"]))
        try:
            verdicts = arrays_of(checkpoint.entries["verdicts"])
            chances = judge(verdicts, np.ones((1, FEATURES), np.float32)).chances
            chances += float(verdicts["pq_error"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise unreadable(checkpoint.path) from error
        if chances.shape != (1, OUTPUTS - 2) or not np.isfinite(chances).all():
            raise unreadable(checkpoint.path)
        return cls(
            checkpoint.entries["hyper_parameters"], arrays_of(network.state_dict()), verdicts
        )

    @cached_property
    def belief_key(self) -> str:
        """Changes with any weight of the belief network."""
        return weights_key(self.network)

    @cached_property
    def key(self) -> str:
        return self.belief_key + weights_key(self.verdicts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def module(self) -> BeliefNetwork:
        """A copy of the belief network."""
        import torch

        from qcnet.scorer.network import BeliefNetwork

        with torch.random.fork_rng(devices=[]):  # its first weights must not use up a run's seed
            network = BeliefNetwork(self.hyper_parameters["width"])
        network.load_state_dict({name: torch.tensor(each) for name, each in self.network.items()})
        return network.eval()

    def _frozen(self, device: torch.device) -> Forward:
        from qcnet.scorer.network import FrozenNetwork

        return FrozenNetwork(self.module(), device).run

    def believe(self, rgb: NDArray[np.uint8]) -> Belief:
        """Look at an (H, W, 3) image at the belief's resolution."""
        from qcnet.scorer.network import beliefs

        return beliefs(_running(self)(rgb[None]), *rgb.shape[:2])[0]


def file_of(weights: str | None) -> Path:
    """The checkpoint that a setting names, or else the shipped one."""
    return Path(weights).absolute() if weights else shipped_scorer()


def file_key(weights: str | None) -> str:
    """A key of that file's contents."""
    if not (path := file_of(weights)).is_file():
        raise unreadable(path)
    return _hashed(path, fingerprint(path))


def arrays_of(tensors: dict[str, Any]) -> Arrays:
    return {name: value.cpu().numpy() for name, value in tensors.items()}


@lru_cache(maxsize=2)
def _running(weights: Weights) -> DeviceNetwork:
    from qcnet.learn.feeder import DeviceNetwork

    return DeviceNetwork(weights._frozen, gpu_batch=_GPU_TILES)


@lru_cache
def _hashed(path: Path, version: str) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]

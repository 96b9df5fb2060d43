"""The base of encoders that run a network."""

import hashlib
from functools import cached_property
from typing import TypeVar

from torch import nn

from qcnet.core.parallel import worker_count
from qcnet.learn.devices import best_device
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder

M = TypeVar("M", bound=nn.Module)

_MOST_THREADS = 4


def suits_threads() -> bool:
    """Whether to run a network in threads rather than processes, which each import torch.

    Threads share one GPU. On a CPU a few seldom wait for Python, as torch works without it.
    """
    return best_device().type != "cpu" or worker_count(None) <= _MOST_THREADS


class NetworkEncoder[M: nn.Module](Encoder):
    """Runs a module whose weights no longer change, on the best device there is."""

    shard_patches = NETWORK_SHARD_PATCHES

    def __init__(self, module: M):
        self.module = module
        self.in_threads = suits_threads()

    @cached_property
    def weights_key(self) -> str:
        """Changes with any weight, so that cached values never outlive their network."""
        hashed = hashlib.sha256()
        for value in self.module.state_dict().values():
            hashed.update(value.cpu().numpy().tobytes())
        return hashed.hexdigest()

    def on_device(self) -> M:
        """The module, ready to run."""
        return self.module.to(best_device())

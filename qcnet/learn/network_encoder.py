"""The base of encoders that run a network."""

import hashlib
from functools import cached_property
from typing import Generic, TypeVar

from torch import nn

from qcnet.nn.hardware import best_device
from qcnet.study.cache import Encoder

M = TypeVar("M", bound=nn.Module)


class NetworkEncoder(Encoder, Generic[M]):
    """Runs a module whose weights no longer change, on the best device there is."""

    def __init__(self, module: M):
        self.module = module
        self.in_threads = best_device().type != "cpu"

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

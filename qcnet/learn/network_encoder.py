"""The base of encoders that run a network."""

import copy
import hashlib
import threading
from functools import cached_property

from torch import nn

from qcnet.learn.devices import best_device
from qcnet.learn.devices import suits_threads as suits_threads
from qcnet.study.cache import NETWORK_SHARD_PATCHES, Encoder

_lock = threading.Lock()


class NetworkEncoder[M: nn.Module](Encoder):
    """Runs a module whose weights no longer change. The module itself stays on the CPU."""

    shard_patches = NETWORK_SHARD_PATCHES

    def __init__(self, module: M):
        self.module = module

    @cached_property
    def in_threads(self) -> bool:
        return suits_threads()

    @cached_property
    def weights_key(self) -> str:
        """Changes with any weight, so that cached values never outlive their network."""
        hashed = hashlib.sha256()
        for value in self.module.state_dict().values():
            hashed.update(value.cpu().numpy().tobytes())
        return hashed.hexdigest()

    def on_device(self) -> M:
        """The module, ready to run."""
        with _lock:
            device = best_device()
            return self.module if device.type == "cpu" else copy.deepcopy(self.module).to(device)

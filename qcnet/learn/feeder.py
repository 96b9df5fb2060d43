"""Running networks for prediction. Each GPU has one owner, a thread that any others may feed."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qcnet.learn.devices import CPU, devices, in_batches, sole_use

type Array = NDArray[Any]
type Forward = Callable[[Tensor], Tensor]

_lock = threading.Lock()


@dataclass(eq=False)
class DeviceNetwork:
    """A frozen network as a function from arrays to arrays, which any threads may call at once.

    Args:
        build: Makes the function for one device, once. It must copy a module, not move it, so that
            what is pickled for workers and saved in checkpoints stays on the CPU.
        cpu_batch: How many inputs a CPU takes at a time.
        gpu_batch: The most that a GPU takes, from however many callers.
    """

    build: Callable[[torch.device], Forward]
    cpu_batch: int = 1
    gpu_batch: int = 64
    _built: dict[torch.device, Forward] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, inputs: Array) -> Array:
        """The (N, ...) outputs for (N, ...) inputs, of which there is at least one."""
        if (chosen := devices()) == (CPU,):
            return self.apply(torch.from_numpy(np.require(inputs, requirements=["C", "W"]))).numpy()
        with _lock:
            feeder = _feeder(chosen)
        return feeder.run(self, inputs)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_built": {}}

    @torch.no_grad()
    def apply(self, inputs: Tensor) -> Tensor:
        """Run on the device that holds the inputs. On a GPU, only its owner calls this."""
        device = inputs.device
        with _lock:
            if device not in self._built:
                self._built[device] = self.build(device)
        return in_batches(self._built[device], inputs, device, self.cpu_batch, self.gpu_batch)


class Gpu:
    """Starts batches on one device."""

    def __init__(self, device: torch.device):
        self.device = device

    def start(self, network: DeviceNetwork, parts: Sequence[Array]) -> Callable[[], Array]:
        """Queue these inputs as one batch. Returns a function that waits for its outputs."""
        cuda, dtype = self.device.type == "cuda", torch.from_numpy(parts[0][:0].copy()).dtype
        shape = sum(map(len, parts)), *parts[0].shape[1:]
        batch = torch.empty(shape, dtype=dtype, pin_memory=cuda)
        np.concatenate(parts, out=batch.numpy())
        if not cuda:
            with sole_use(self.device):
                return network.apply(batch.to(self.device)).cpu().numpy
        with torch.cuda.device(self.device):
            with torch.cuda.stream(self._copying):  # beside the last batch's arithmetic
                inputs = batch.to(self.device, non_blocking=True)
            computing = torch.cuda.current_stream()
            computing.wait_stream(self._copying)
            inputs.record_stream(computing)
            outputs = network.apply(inputs).to(CPU, non_blocking=True)
            done = computing.record_event()

        def wait() -> Array:
            done.synchronize()
            return outputs.numpy()

        return wait

    @cached_property
    def _copying(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)


@dataclass(eq=False)
class _Request:
    network: DeviceNetwork
    inputs: Array
    outputs: Future[Array] = field(default_factory=Future)

    @property
    def kind(self) -> object:
        """Requests of one kind may share a batch."""
        return self.network, self.inputs.shape[1:], self.inputs.dtype


class Feeder:
    """Merges waiting inputs into batches, and keeps each GPU one batch ahead of the one it runs."""

    def __init__(self, gpus: Sequence[Gpu]):
        self._waiting: deque[_Request] = deque()
        self._arrived = threading.Condition()
        for gpu in gpus:
            threading.Thread(target=self._own, args=(gpu,), daemon=True).start()

    def run(self, network: DeviceNetwork, inputs: Array) -> Array:
        """Wait for a network's outputs, or raise its error."""
        size = network.gpu_batch
        requests = [_Request(network, inputs[at : at + size]) for at in range(0, len(inputs), size)]
        with self._arrived:
            self._waiting.extend(requests)
            self._arrived.notify_all()
        return np.concatenate([request.outputs.result() for request in requests])

    def _own(self, gpu: Gpu) -> None:
        running: Callable[[], None] | None = None
        while True:
            batch = self._take(wait=running is None)
            finishing, running = running, self._start(gpu, batch) if batch else None
            if finishing:
                finishing()
            del batch, finishing  # or an idle owner would keep the last network on its GPU

    def _take(self, wait: bool) -> list[_Request]:
        """The oldest request, and as many more of its kind as fit in a batch."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._waiting or not wait)
            if not self._waiting:
                return []
            batch = [first := self._waiting.popleft()]
            room = first.network.gpu_batch - len(first.inputs)
            for request in list(self._waiting) if room else ():
                if request.kind == first.kind and len(request.inputs) <= room:
                    self._waiting.remove(request)
                    batch.append(request)
                    room -= len(request.inputs)
            return batch

    @staticmethod
    def _start(gpu: Gpu, batch: list[_Request]) -> Callable[[], None] | None:
        """Returns the function that hands out the batch's outputs, unless it has failed."""

        def fail(error: Exception) -> None:
            for request in batch:
                request.outputs.set_exception(error)

        def finish() -> None:
            try:
                parts = np.split(wait(), np.cumsum([len(each.inputs) for each in batch[:-1]]))
            except Exception as error:  # which belongs to the callers
                fail(error)
            else:
                for request, outputs in zip(batch, parts, strict=True):
                    request.outputs.set_result(outputs)

        try:
            wait = gpu.start(batch[0].network, [request.inputs for request in batch])
        except Exception as error:
            fail(error)
            return None
        return finish


@cache
def _feeder(chosen: tuple[torch.device, ...]) -> Feeder:
    return Feeder([Gpu(device) for device in chosen])

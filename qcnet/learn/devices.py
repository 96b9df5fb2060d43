"""Which devices networks run on, and in which number format."""

import itertools
import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path

import psutil
import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch import Tensor
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional

from qcnet.core.device import DeviceRequest, requested_device
from qcnet.core.errors import require
from qcnet.core.files import digest
from qcnet.core.memory import reuse_freed_memory
from qcnet.core.parallel import machine_cores
from qcnet.core.progress import say

CPU = torch.device("cpu")
_MOST_THREADS = 4
_choosing, _using_mps = threading.Lock(), threading.RLock()


def devices() -> tuple[torch.device, ...]:
    """Where this process predicts: every GPU that `--device` allows, a worker's own, or the CPU."""
    with _choosing:
        return _chosen(requested_device())


def best_device() -> torch.device:
    """The first of `devices`, which is the one to train on."""
    return devices()[0]


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest float that the hardware runs natively. Emulated, one is slower than float32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        if generation >= 7:
            return torch.bfloat16 if generation >= 8 else torch.float16
    # The first follows ATEN_CPU_CAPABILITY, which can hold torch to an older processor's kernels.
    native = get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native and device.type == "cpu" else torch.float32


def suits_threads() -> bool:
    """Whether to run a network from threads rather than processes, which each import torch.

    Threads share the GPUs. On a CPU a few seldom wait for Python, as torch works without it.
    """
    return best_device() != CPU or machine_cores() <= _MOST_THREADS


def sole_use(device: torch.device) -> AbstractContextManager[object]:
    """Keep other threads off a device that cannot be driven from two at once."""
    return _using_mps if device.type == "mps" else nullcontext()


def in_batches(
    function: Callable[[Tensor], Tensor],
    inputs: Tensor,
    device: torch.device,
    on_cpu: int,
    on_gpu: int,
) -> Tensor:
    """Apply a function to non-empty inputs on a device, in the batches that suit it.

    A CPU is fastest on as few as keep their maps in its cache. A GPU's batches are halved until
    they fit its memory.
    """
    reuse_freed_memory()
    results: list[Tensor] = []
    done, size = 0, max(1, on_cpu if device.type == "cpu" else on_gpu)
    while done < len(inputs):
        try:
            results.append(function(inputs[done : done + size].to(device)))
            done += size
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
    return torch.cat(results) if len(results) > 1 else results[0]


@cache
def _chosen(request: DeviceRequest) -> tuple[torch.device, ...]:
    name = request.name or "auto"
    present = [] if name == "cpu" else _present()
    allowed = [each for each in present if name in ("auto", each.type, str(each))]
    require(
        allowed or name in ("auto", "cpu"),
        f"--device is {name}, but torch {torch.__version__} finds "
        f"{', '.join(map(str, present)) or 'no GPU'} here. Use one of those, or cpu.",
    )
    if request.from_elsewhere and len(allowed) > 1:
        allowed = [allowed[_worker_number()[0] % len(allowed)]]
    chosen = tuple(filter(_works, allowed)) or (CPU,)
    if request.name and not request.from_elsewhere:
        dtype = str(fast_dtype(chosen[0])).removeprefix("torch.")
        say(f"Device: {', '.join(map(str, chosen))}, in {dtype}.")
    return chosen


def _present() -> list[torch.device]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    return [torch.device(accelerator.type, index) for index in range(count) if accelerator]


def _works(device: torch.device) -> bool:
    """torch lists a card that it has no kernels for, and fails only when one is run."""
    try:
        with warnings.catch_warnings(action="ignore"), sole_use(device):
            ones = torch.ones(1, 1, 3, 3, device=device)
            functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        say(
            f"{device} is not used, as torch {torch.__version__} cannot run on it: {cause}. "
            "An old card needs torch built for an older CUDA. With no GPU left, the CPU is used."
        )
        return False
    return True


@cache
def _worker_number() -> tuple[int, BaseFileLock]:
    """The lowest number that none of this user's workers on this machine holds, and its lock."""
    user = digest(psutil.Process().username())
    for number in itertools.count():
        path = Path(tempfile.gettempdir(), f"qcnet-{user}-worker-{number}.lock")
        with suppress(Timeout):
            (lock := FileLock(path, blocking=False, thread_local=False)).acquire()
            break
    return number, lock

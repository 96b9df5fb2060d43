"""Which device and number format the network runs in."""

from collections.abc import Callable

import torch
from torch import Tensor

from qcnet.core.memory import reuse_freed_memory


def best_device() -> torch.device:
    """A GPU if there is one, else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest float that the hardware runs natively. Emulated, one is slower than float32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        has_tensor_cores = torch.cuda.get_device_capability(device)[0] >= 7
        return torch.float16 if has_tensor_cores else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def in_batches(
    function: Callable[[Tensor], Tensor],
    inputs: Tensor,
    device: torch.device,
    on_cpu: int,
    on_gpu: int,
) -> Tensor:
    """Apply a function to non-empty inputs on a device, in the batches that suit it.

    A CPU is fastest on as few as keep their maps in its cache. A GPU's batches are halved until
    they fit its memory, and it is sent the next while it works on the last.
    """
    reuse_freed_memory()
    if device.type == "cuda" and inputs.device.type == "cpu":
        inputs = inputs.pin_memory()
    results: list[Tensor] = []
    done, size = 0, max(1, on_cpu if device.type == "cpu" else on_gpu)
    while done < len(inputs):
        try:
            batch = inputs[done : done + size].to(device, non_blocking=device.type == "cuda")
            results.append(function(batch))
            done += size
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
    return torch.cat(results)

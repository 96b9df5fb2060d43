"""The Muon optimiser (Jordan et al. 2024) for convolutions, which PyTorch's own does not take."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from qcnet.learn.devices import fast_dtype

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.775, 2.0315
_ADAM_STEP = 0.2  # the root mean square of a typical Adam step, so that its rates carry over


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose steps are equally long in every direction.

    A kernel counts as a matrix with a row for each output channel, and a vector as one column.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - _MOMENTUM)
                matrix = weight.grad.lerp(velocity, _MOMENTUM).reshape(len(weight), -1)
                length = group["lr"] * _ADAM_STEP * max(matrix.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonal(matrix).reshape(weight.shape), alpha=length)
        return loss


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near one by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    if len(matrix) == 1:
        return matrix
    matrix = matrix.to(fast_dtype(matrix.device))
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix

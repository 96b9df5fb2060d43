import pytest
import torch

from qcnet.learn.muon import Muon


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 6, 1, 1)])
def test_kernels_move_as_pytorchs_muon_moves_matrices(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    kernel, matrix = start.clone(memory_format=torch.channels_last), start.flatten(1).clone()
    ours = Muon([kernel], 0.1, 0.05)
    theirs = torch.optim.Muon([matrix], 0.1, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        kernel.grad = torch.randn(shape, generator=generator)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * (kernel - start).norm()

import pytest
import torch

from facedet_fast.training import muon
from facedet_fast.training.muon import Muon


@pytest.fixture(autouse=True, params=[torch.float32, torch.bfloat16])
def _in_each_precision(request, monkeypatch):
    monkeypatch.setattr(muon, "fastest_dtype", lambda device: request.param)


@pytest.mark.parametrize("shape", [(16, 24, 3, 3), (48, 16, 1, 1)])
def test_it_steps_as_torchs_own_does(shape):
    torch.manual_seed(0)
    start = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    kernel, matrix = start.clone(), start.flatten(1).clone()
    ours = Muon([{"params": [kernel]}], lr=0.01, weight_decay=0.05)
    theirs = torch.optim.Muon([matrix], 0.01, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1)
        ours.step()
        theirs.step()
    # torch's rounds to bfloat16 at each of its fifteen products.
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * (matrix - start.flatten(1)).norm()


def test_a_gradient_of_low_rank_or_of_zeros_gives_a_bounded_step():
    kernel = torch.zeros(32, 32, 3, 3)
    optimizer = Muon([{"params": [kernel]}], lr=1.0, weight_decay=0.0)
    kernel.grad = torch.zeros_like(kernel)
    optimizer.step()
    assert not kernel.any()
    kernel.grad = torch.ones_like(kernel)
    optimizer.step()
    assert torch.linalg.matrix_norm(kernel.flatten(1), 2) < 1.3 * 0.2 * 288**0.5

"""`optimize_for_inference` beside the same network in eager torch. Both use TF32."""

import copy

import pytest
import torch

from benchmarks.test_networks import SIDE, network
from facedet_fast import optimize_for_inference


@pytest.mark.parametrize("implementation", ["triton", "eager torch"])
@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
@torch.no_grad()
def test_inference(measure, shrink, device, monkeypatch, name, batch, implementation):
    """A dry run takes the CPU's kernels: the interpreter would need minutes."""
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    model = copy.deepcopy(network(name)).to(device, memory_format=torch.channels_last)
    images = torch.randn(shrink(batch, 1), 3, SIDE, SIDE, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    run = optimize_for_inference(model) if implementation == "triton" else model
    expected = network(name)(images[:1].cpu())
    assert (run(images)[:1].cpu() - expected).norm() <= 0.02 * expected.norm()
    targets = {"eager torch": 1} if implementation == "triton" else None
    case = f"optimize_for_inference, {name}, batch {batch}"
    measure(case, implementation, lambda: run(images), calls=5, rounds=10, targets=targets)

"""The detector's network beside the same module under torch.compile.

Each goes from a list of byte images on the GPU to every level's heads on the host, in float16.
"""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from facedet_fast.detector.gpu_runner import GpuRunner
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.weights import model_of, read_weights
from facedet_fast.reports.sample import sample_photograph

MODES = {"torch.compile": "default", "torch.compile with CUDA graphs": "reduce-overhead"}
TARGETS = dict.fromkeys(MODES, 2)


def heads_of(network, dtype, levels, images):
    pixels = torch.stack(images).to(dtype, memory_format=torch.channels_last)
    heads = network(pixels)
    for level in levels[1:]:
        for window in (int(level.step), 1), (1, int(level.step)):  # rounded as the detector does
            pixels = (F.avg_pool2d(pixels, window) + 0.5).floor()
        heads += network(pixels)
    return torch.cat([head.permute(0, 2, 3, 1).flatten() for head in heads]).float()


@pytest.mark.parametrize("implementation", ["triton", *MODES])
@pytest.mark.parametrize("batch", [1, 32])
@torch.no_grad()
def test_network(measure, shrink, device, monkeypatch, batch, implementation):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    size = shrink((640, 480), (16, 16))
    portrait = torch.tensor(np.array(sample_photograph().resize(size))).permute(2, 0, 1)
    images = [portrait.roll(nth, 2).contiguous().to(device) for nth in range(shrink(batch, 1))]
    weights = read_weights()
    runner = GpuRunner(model_of(weights), weights.tensors, "auto", torch.device(device))
    prepared = [runner.start(image, False, lambda *_: 1.0, 0.5) for image in images]
    levels = prepared[0].pyramid.levels
    network = load_network(weights).to(device, memory_format=torch.channels_last)
    expected = heads_of(network, torch.float32, levels, images).cpu()

    if implementation == "triton":
        call = functools.partial(runner.heads, prepared)
        result = torch.cat([torch.from_numpy(head).flatten() for head in call()])
    else:
        torch.compiler.reset()
        options = shrink({"mode": MODES[implementation]}, {"backend": "eager"})
        compiled = torch.compile(heads_of, dynamic=False, fullgraph=True, **options)
        network.half()
        result = torch.empty_like(expected, pin_memory=device == "cuda")

        def call():
            result.copy_(compiled(network, torch.float16, levels, images))

        call()
    torch.testing.assert_close(result, expected, rtol=0, atol=0.01 * float(expected.abs().max()))

    targets = TARGETS if implementation == "triton" else None
    measure(f"detector, {batch} x 640x480", implementation, call, calls=10, targets=targets)

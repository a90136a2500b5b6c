"""Convolution beside cuDNN and unfold-then-matmul. Small layers include their bias and ReLU."""

import functools

import pytest
import torch
import torch.nn.functional as F

import facedet_fast
from benchmarks.gpu.inputs import DTYPES, FORMATS, LARGE_LAYERS, SMALL_LAYERS, whole_layer

LAYERS = LARGE_LAYERS | SMALL_LAYERS


def unfold_then_matmul(input, weight, bias, stride, padding, groups):
    taps = weight.shape[-1]
    columns = F.unfold(input, taps, padding=padding, stride=stride).unflatten(1, (groups, -1))
    out = (weight.flatten(1).unflatten(0, (groups, -1)) @ columns).flatten(1, 2)
    if bias is not None:
        out += bias[:, None]
    return out.unflatten(2, ((input.shape[2] + 2 * padding - taps) // stride + 1, -1))


@pytest.fixture(autouse=True)
def peers_at_their_best(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision(precision)


@pytest.mark.parametrize("implementation", ["triton", "cuDNN", "unfold"])
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("name", LAYERS)
def test_conv2d_unfold(measure, shrink, device, name, precision, memory_format, implementation):
    tensors, options = whole_layer(LAYERS[name], precision, memory_format, device, shrink)
    small = name in SMALL_LAYERS
    input, weight, bias = *tensors[:2], tensors[2] if small else None

    def run_peer(peer):
        out = peer(input, weight, bias, **options)
        return out.relu_() if small else out

    call = {
        "triton": functools.partial(
            facedet_fast.conv2d_unfold,
            *(input, weight, bias),
            **options,
            activation="relu" if small else None,
            backend="triton",
        ),
        "cuDNN": functools.partial(run_peer, F.conv2d),
        "unfold": functools.partial(run_peer, unfold_then_matmul),
    }[implementation]
    result, expected = call(), run_peer(unfold_then_matmul)
    # cuDNN may choose Winograd or an FFT, which round.
    error = 0.01 * float(expected.abs().max()) if implementation == "cuDNN" else 0
    torch.testing.assert_close(result, expected, rtol=0, atol=error)

    input.normal_()
    weight.normal_()
    targets = {"unfold": 2, "cuDNN": 1 if small else 0.7} if implementation == "triton" else None
    case = f"conv2d_unfold, {name}, {precision}, {memory_format}"
    measure(case, implementation, call, calls=10, rounds=10, targets=targets)

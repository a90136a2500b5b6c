"""Convolution beside cuDNN and unfold-then-matmul. Small layers include their bias and ReLU."""

import functools

import pytest
import torch
import torch.nn.functional as F

import facedet_fast
from benchmarks.gpu.inputs import LARGE_LAYERS, SMALL_LAYERS

LAYERS = LARGE_LAYERS | SMALL_LAYERS
FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}
DTYPES = {"TF32": torch.float32, "float16": torch.float16}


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
    layer, small = LAYERS[name], name in SMALL_LAYERS
    channels = {"inputs": 4, "outputs": 4, "groups": min(layer.groups, 4)}
    layer = shrink(layer, layer._replace(batch=1, side=6, **channels))
    torch.manual_seed(0)
    tensors = [t.to(device, DTYPES[precision]) for t in layer.tensors(FORMATS[memory_format])]
    # Every precision sums small whole numbers exactly, so the check can be tight.
    input, weight, bias = (tensor.random_(-2, 3) for tensor in tensors)
    bias = bias if small else None
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}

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

    # Tensor cores draw less power on small whole numbers, and so run faster than in real use.
    input.normal_()
    weight.normal_()
    targets = {"unfold": 2, "cuDNN": 1 if small else 0.7} if implementation == "triton" else None
    case = f"conv2d_unfold, {name}, {precision}, {memory_format}"
    measure(case, implementation, call, calls=10, rounds=10, targets=targets)

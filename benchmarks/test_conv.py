"""Convolution beside F.conv2d and unfold-then-matmul, with weight packing included."""

import copy

import pytest
import torch
import torch.nn.functional as F

from facedet_fast import im2col, swap_convolutions
from facedet_fast.profiling.peers import CONV
from facedet_fast.profiling.workloads import LAYERS

FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}


def assert_near(result, expected):
    assert (result - expected).norm() <= 5e-6 * expected.norm()


@pytest.mark.parametrize("name", CONV)
@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("layer", LAYERS)
def test_forward(time_calls, layer, layout, name):
    if name == "unfold" and layout != "NCHW":
        pytest.skip("F.unfold works in NCHW")
    tensors, options = LAYERS[layer].tensors(FORMATS[layout]), LAYERS[layer].options
    exact = F.conv2d(*(tensor.double() for tensor in tensors), *options)
    assert_near(CONV[name](*tensors, *options), exact)
    flops = 2 * exact.numel() * tensors[1][0].numel()
    time_calls(f"conv {layout}: {layer}", name, CONV[name], [(*tensors, *options)], flops=flops)


@pytest.mark.parametrize("name", ["ours", "F.conv2d"])
@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("layer", LAYERS)
def test_forward_and_backward(time_calls, layer, layout, name):
    tensors, options = LAYERS[layer].tensors(FORMATS[layout]), LAYERS[layer].options
    grad = torch.randn_like(F.conv2d(*tensors, *options))

    def gradients(conv, tensors, grad):
        return torch.autograd.grad(conv(*tensors, *options), tensors, grad)

    wide = [tensor.double().requires_grad_() for tensor in tensors]
    arguments = CONV[name], [tensor.requires_grad_() for tensor in tensors], grad
    for result, exact in zip(
        gradients(*arguments), gradients(F.conv2d, wide, grad.double()), strict=True
    ):
        assert_near(result, exact)
    time_calls(f"conv backward {layout}: {layer}", name, gradients, [arguments])


@pytest.mark.parametrize(("name", "function"), [("ours", im2col), ("F.unfold", F.unfold)])
@pytest.mark.parametrize("layer", ["mobilenet-stem", "resnet-3x3-64", "resnet-3x3-256"])
def test_im2col(time_calls, layer, name, function):
    shape = LAYERS[layer]
    arguments = shape.tensors()[0], shape.kernel, shape.dilation, shape.padding, shape.stride
    assert torch.equal(function(*arguments), F.unfold(*arguments))
    time_calls(f"im2col: {layer}", name, function, [arguments])


@pytest.mark.parametrize("name", ["ours", "F.conv2d"])
@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("network", ["resnet18", "mobilenet_v2"])
@torch.no_grad()
def test_whole_networks(time_calls, network, layout, name):
    original = getattr(pytest.importorskip("torchvision").models, network)().eval()
    original.to(memory_format=FORMATS[layout])
    model = swap_convolutions(copy.deepcopy(original)) if name == "ours" else original
    image = torch.randn(1, 3, 224, 224).to(memory_format=FORMATS[layout])
    assert_near(model(image), original(image))
    time_calls(f"network: {network}, {layout}", name, model, [(image,)])

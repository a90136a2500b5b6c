"""The depthwise kernels, in each pass and memory format."""

from math import inf

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import conv2d_unfold, set_num_threads
from tests.ops.exact_conv import FORMATS, assert_rounded_once, whole_numbers, with_gradients


@settings(max_examples=80)
@given(st.integers(0, 2**32), st.sampled_from([torch.float32, torch.bfloat16]))
def test_depthwise_layers_and_their_gradients(run_cpu, seed, dtype):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    set_num_threads(int(rng.choice([1, 2, 3, 6])))
    channels = int(rng.choice([4, 16, 17, 31, 48, 70]))
    kernel = np.array([rng.choice([1, 2, 3, 5, 7]), rng.choice([3, 5, 7])])
    stride = [int(rng.integers(1, 4)), int(rng.integers(1, 3))]
    padding = rng.integers(0, kernel + 1)
    sides = np.maximum(kernel - 2 * padding, 1) + rng.integers(0, rng.choice([3, 20, 70]), 2)
    options = stride, padding.tolist(), 1, channels
    image = whole_numbers((rng.integers(1, 4), channels, *sides), rng, dtype)
    weight = whole_numbers((channels, 1, *kernel), rng, dtype)
    bias = torch.randint(-9, 9, (channels,)).to(dtype) if rng.random() < 0.7 else None
    grad = whole_numbers(conv2d_unfold(image, weight, bias, *options).shape, rng, dtype)
    assert_rounded_once((image, weight, bias, grad), *options)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("kernel", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinity_reaches_only_what_it_is_multiplied_into(
    run_cpu, memory_format, kernel, stride
):
    image, weight = torch.ones(1, 20, 12, 42), torch.ones(20, 1, kernel, kernel)
    grad = torch.ones_like(F.conv2d(image, weight, None, stride, groups=20))
    image[0, 0, 0, 0] = image[0, 7, 5, 40] = image[0, 19, 11, 41] = inf
    grad[0, 3, 0, 0] = grad[0, 18, -1, -1] = inf
    tensors = image.to(memory_format=memory_format), weight, None, grad
    assert_rounded_once(tensors, stride, 0, 1, 20)


def test_a_layer_too_large_for_the_cache(run_cpu):
    image, weight, grad = (
        torch.randint(-2, 3, shape).float().to(memory_format=torch.channels_last)
        for shape in [(2, 24, 210, 220), (24, 1, 3, 3), (2, 24, 210, 220)]
    )
    ours, exact = (
        with_gradients(convolve, image, weight, None, grad, 1, 1, 1, 24)
        for convolve in (conv2d_unfold, F.conv2d)
    )
    assert all(map(torch.equal, ours, exact))

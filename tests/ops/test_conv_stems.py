"""The input gradient of layers with few input channels, which has a kernel of its own."""

from math import inf

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import conv2d_unfold, set_num_threads
from tests.ops.exact_conv import assert_rounded_once, whole_numbers

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(DTYPES), st.sampled_from([3, 20, 150]))
def test_gradients_are_rounded_once(run_cpu, seed, dtype, largest):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    set_num_threads(int(rng.choice([1, 2, 5])))
    kernel, stride, padding, dilation = (
        rng.choice(choices, 2)
        for choices in ([1, 2, 3, 4, 7], [1, 2, 2, 3, 4, 40], [0, 1, 3, 9], [1, 1, 1, 2, 3])
    )
    sides = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, largest, 2)
    options = stride.tolist(), padding.tolist(), dilation.tolist(), 1
    channels = rng.choice([1, 3, 3, 4, 7])
    image = whole_numbers((rng.integers(1, 3), channels, *sides), rng, dtype)
    weight = whole_numbers((rng.choice([1, 5, 18]), channels, *kernel), rng, dtype)
    grad = whole_numbers(conv2d_unfold(image, weight, None, *options).shape, rng, dtype)
    assert_rounded_once((image, weight, None, grad), *options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_bad_gradient_reaches_only_its_own_window(run_cpu, dtype):
    image, weight = torch.ones(1, 3, 21, 21, dtype=dtype), torch.ones(4, 3, 3, 3, dtype=dtype)
    grad = torch.ones(1, 4, 11, 11, dtype=dtype)
    grad[0, 1, 5, 10] = grad[0, 2, 0, 3] = inf
    assert_rounded_once((image, weight, None, grad), 2, 1, 1, 1)


def test_a_vast_stride_needs_no_vast_buffer():
    image = torch.ones(1, 3, 5, 5, requires_grad=True)
    conv2d_unfold(image, torch.ones(4, 3, 2, 2), stride=2**30).sum().backward()
    assert image.grad.sum() == 4 * 3 * 2 * 2

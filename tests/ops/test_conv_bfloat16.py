"""The bfloat16 kernels, and the data that must not reach the processor's own products."""

from math import inf, nan

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import conv2d_unfold, reference, set_num_threads
from tests.ops.exact_conv import FORMATS, assert_rounded_once, whole_numbers, with_gradients

# (groups, inputs and outputs of each): stems, odd counts, several panels and blocks of weights.
DENSE = [(1, 2, 1), (1, 3, 32), (1, 4, 20), (1, 7, 70), (1, 19, 5), (1, 40, 50), (1, 301, 64)]
DENSE += [(2, 3, 20), (3, 24, 40), (2, 17, 16), (4, 8, 4), (3, 1, 20)]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(DENSE), st.sampled_from([2, 9, 30]))
def test_dense_layers_and_their_gradients_are_rounded_once(run_cpu, seed, channels, largest):
    (groups, inputs, outputs), rng = channels, np.random.default_rng(seed)
    torch.manual_seed(seed)
    set_num_threads(int(rng.choice([1, 2, 3])))
    kernel, stride, padding, dilation = (
        rng.choice(choices, 2)
        for choices in ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 1, 1, 2, 6], [1, 1, 1, 2])
    )
    sides = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, largest, 2)
    options = stride.tolist(), padding.tolist(), dilation.tolist(), groups
    image = whole_numbers((rng.choice([1, 1, 2, 3]), groups * inputs, *sides), rng)
    weight = whole_numbers((groups * outputs, inputs, *kernel), rng)
    bias = torch.randint(-9, 9, (len(weight),)).bfloat16() if rng.random() < 0.7 else None
    grad = whole_numbers(conv2d_unfold(image, weight, bias, *options).shape, rng)
    assert_rounded_once((image, weight, bias, grad), *options)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(
    ("image_power", "weight_power", "bias_power"),
    [
        (-133, 100, -33),  # subnormal inputs
        (100, -133, -33),  # subnormal weights
        (-66, -66, -132),  # subnormal products of normal numbers
        (-63, -63, -inf),  # normal products, whose sums may cancel to subnormals
        (-56, -56, -119),  # the smallest that the processor's instruction is given
        (-inf, 0, -133),  # a subnormal bias, which is all that an image of zeros gives
    ],
)
def test_subnormals_are_kept(run_cpu, memory_format, image_power, weight_power, bias_power):
    def scaled(power, *shape):
        return (torch.randint(-3, 4, shape).double() * 2.0**power).bfloat16()

    image = scaled(image_power, 2, 8, 6, 6).to(memory_format=memory_format)
    weight, grad = scaled(weight_power, 20, 8, 3, 3), scaled(weight_power, 2, 20, 4, 4)
    bias = scaled(bias_power, 20)
    result, _, weight_grad = with_gradients(conv2d_unfold, image, weight, bias, grad)
    wide = (tensor.double() for tensor in (image, weight, bias, grad))
    exact, _, exact_weight_grad = with_gradients(F.conv2d, *wide)
    assert torch.equal(result, exact.float().bfloat16())
    assert torch.equal(weight_grad, exact_weight_grad.bfloat16())


def test_one_subnormal_among_ordinary_values_is_kept_wherever_it_is(run_cpu):
    weight = torch.eye(7).view(7, 7, 1, 1).bfloat16()
    for position in range(7 * 11):
        image = torch.ones(1, 7, 1, 11, dtype=torch.bfloat16)
        image.view(-1)[position] = 1e-39
        assert torch.equal(conv2d_unfold(image, weight), image)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("poison", [nan, inf])
@pytest.mark.parametrize(("inputs", "groups"), [(3, 1), (19, 1), (32, 1), (18, 2), (32, 32)])
def test_a_bad_value_reaches_only_its_own_windows(run_cpu, memory_format, poison, inputs, groups):
    image, weight, grad = (
        torch.randint(1, 4, shape).bfloat16()
        for shape in [(1, inputs, 9, 9), (32, inputs // groups, 3, 3), (1, 32, 7, 7)]
    )
    image[0, 0, 8, 5] = image[0, inputs // 2, 3, 4] = poison
    assert_rounded_once(
        (image.to(memory_format=memory_format), weight, None, grad), 1, 0, 1, groups
    )


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize(("inputs", "groups"), [(6, 1), (400, 1), (40, 40)])
def test_activations_see_the_unrounded_sums(run_cpu, activation, inputs, groups):
    for memory_format in FORMATS:
        image = torch.randn(2, inputs, 5, 18).bfloat16().to(memory_format=memory_format)
        weight, bias = (
            torch.randn(40, inputs // groups, 3, 3).bfloat16(),
            torch.randn(40).bfloat16(),
        )
        sums = F.conv2d(image.double(), weight.double(), bias.double(), groups=groups)
        result = conv2d_unfold(image, weight, bias, groups=groups, activation=activation)
        exact = reference.ACTIVATIONS[activation](sums)
        torch.testing.assert_close(result.double(), exact, rtol=2**-8, atol=2e-4)

"""By default a convolution is as right as a direct sum, on data that Winograd's method is not."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import conv2d_unfold, set_num_threads


def chance(shape, share):
    return torch.rand(shape) < share


def by_channel(shape):
    return 1, shape[1], 1, 1


def by_pixel(shape):
    return shape[0], 1, *shape[2:]


def small(rng):
    """From no effect to exactly zero."""
    return float(rng.choice([0, 1e-7, 1e-5, 1e-3, 1e-2, 0.03, 0.1]))


def quieten(values, where, rng):
    return torch.where(where, values * small(rng), values)


def blobs(shape):
    return F.avg_pool2d(torch.randn(shape), 5, 1, 2) > 0.1


# Each makes normal values less even. A case applies several.
IMAGE_CHANGES = [
    lambda x, rng: x.relu(),
    lambda x, rng: x + 10 ** rng.uniform(0, 5),
    lambda x, rng: x * torch.empty_like(x).cauchy_(),
    lambda x, rng: x * torch.empty_like(x).log_normal_(0, rng.uniform(0.5, 4)),
    lambda x, rng: x * torch.empty(by_pixel(x.shape)).log_normal_(0, rng.uniform(0.5, 4)),
    lambda x, rng: x * torch.empty(by_channel(x.shape)).log_normal_(0, rng.uniform(0.5, 4)),
    lambda x, rng: quieten(x, ~chance(x.shape, 10 ** rng.uniform(-3, -0.3)), rng),
    lambda x, rng: quieten(x, ~chance(by_pixel(x.shape), 10 ** rng.uniform(-2, -0.1)), rng),
    lambda x, rng: quieten(x, blobs(by_pixel(x.shape)), rng),
    lambda x, rng: quieten(x, blobs(x.shape) & chance(by_channel(x.shape), 0.9), rng),
    lambda x, rng: torch.where(chance(x.shape, 1e-4), x * 10 ** rng.uniform(1, 12), x),
    lambda x, rng: x.sign(),
]
WEIGHT_CHANGES = [
    lambda w, rng: w.abs(),
    lambda w, rng: w * torch.empty_like(w).log_normal_(0, rng.uniform(0.5, 3)),
    lambda w, rng: w * torch.empty(by_channel(w.shape)).log_normal_(0, rng.uniform(0.5, 4)),
    lambda w, rng: w * torch.empty(len(w), 1, 1, 1).log_normal_(0, 4),
    lambda w, rng: quieten(w, chance(w.shape, rng.uniform(0, 0.95)), rng),
    lambda w, rng: quieten(w, chance((3, 3), 0.5), rng),
    lambda w, rng: quieten(w, chance((3, 3), 0.7) & chance(by_channel(w.shape), 0.3), rng),
    lambda w, rng: quieten(w, chance((3, 3), 0.7) & chance((len(w), 1, 1, 1), 0.05), rng),
    lambda w, rng: quieten(w, chance((*w.shape[:2], 1, 1), rng.uniform(0, 1)), rng),
    lambda w, rng: quieten(w, chance(by_channel(w.shape), rng.uniform(0, 1)), rng),
    lambda w, rng: w * small(rng) + torch.nn.init.dirac_(torch.empty_like(w)),
]


def changed(shape, changes, most, rng):
    values = torch.randn(shape)
    for nth in rng.choice(len(changes), rng.integers(most + 1), replace=False):
        values = changes[nth](values, rng)
    return values.to(memory_format=[torch.contiguous_format, torch.channels_last][rng.integers(2)])


def untidy_layer(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    set_num_threads(int(rng.choice([1, 2, 3])))
    channels = [(1, 12, 40), (1, 16, 16), (1, 33, 70), (1, 64, 64), (2, 24, 24), (1, 150, 37)]
    groups, inputs, outputs = channels[rng.integers(len(channels))]
    shape = rng.integers(1, 3), groups * inputs, *rng.integers(10, 45, 2)
    image = changed(shape, IMAGE_CHANGES, 3, rng)
    weight = changed((groups * outputs, inputs, 3, 3), WEIGHT_CHANGES, 2, rng)
    options = 1, int(rng.integers(4)), 1, groups
    grad = changed(F.conv2d(image, weight, None, *options).shape, IMAGE_CHANGES, 3, rng)
    return image, weight, grad, options


def with_gradients(convolve, image, weight, grad, options, **keywords):
    operands = image.detach().requires_grad_(), weight.detach().requires_grad_()
    result = convolve(*operands, None, *options, **keywords)
    return result.detach(), *torch.autograd.grad(result, operands, grad)


def window_errors(image, weight, grad, options, **keywords):
    """The worst error of the result and each gradient, over its own sum of |weight| x |input|."""
    wide = [tensor.double() for tensor in (image, weight, grad)]
    results = with_gradients(conv2d_unfold, image, weight, grad, options, **keywords)
    exacts = with_gradients(F.conv2d, *wide, options)
    sums = with_gradients(F.conv2d, *(tensor.abs() for tensor in wide), options)
    return [
        ((result - exact).abs() / total.clamp(min=1e-300)).max().item()
        for result, exact, total in zip(results, exacts, sums, strict=True)
    ]


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_each_output_is_as_right_as_its_own_window_allows(run_cpu, seed):
    assert max(window_errors(*untidy_layer(seed))) <= 1e-4


def test_zeros_and_counts_of_a_sparse_mask_are_exact(run_cpu):
    mask, ones = chance((1, 16, 128, 128), 0.001).float(), torch.ones(16, 16, 3, 3)
    assert torch.equal(conv2d_unfold(mask, ones, padding=1), F.conv2d(mask, ones, padding=1))


@pytest.mark.parametrize("step", [1, 1 / 16])
@pytest.mark.parametrize("kind", ["laplacian", "no zeros"])
def test_whole_numbers_are_exact(run_cpu, kind, step):
    depths = torch.randint(39_990, 40_010, (1, 16, 64, 64)).float()
    weight = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]).expand(16, 16, 3, 3)
    if kind == "no zeros":
        weight = torch.randint(1, 4, weight.shape) * torch.randn(weight.shape).sign()
    grad = torch.randint(-2, 3, (1, 16, 62, 62)).float()
    operands = depths, weight * step, grad * chance(grad.shape, 0.02)
    exacts = with_gradients(F.conv2d, *(tensor.double() for tensor in operands), ())
    for result, exact in zip(with_gradients(conv2d_unfold, *operands, ()), exacts, strict=True):
        assert torch.equal(result.double(), exact)


def test_the_input_gradient_reaches_only_where_the_taps_do(run_cpu):
    weight = torch.randn(32, 32, 3, 3) * torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    grad = torch.zeros(1, 32, 30, 30)
    grad[0, 3, 9, 9] = 1
    _, image_grad, _ = with_gradients(conv2d_unfold, torch.randn(1, 32, 32, 32), weight, grad, ())
    assert image_grad.any(dim=1).sum() == 4


@pytest.mark.parametrize("channels", [32, 256])  # weights transformed ahead, and as they are used
@pytest.mark.parametrize("threads", [1, 2])
def test_only_the_cells_near_an_outlier_are_summed_directly(run_cpu, channels, threads):
    set_num_threads(threads)
    side = 64 if channels == 32 else 16
    image, weight = torch.randn(1, channels, side, side).relu(), torch.randn(64, channels, 3, 3)
    image[0, 5, 6, 6] = -1e30
    result, direct, winograd = (
        conv2d_unfold(image, weight, padding=1, activation="leaky_relu", algorithm=algorithm)
        for algorithm in ("auto", "im2col", "winograd")
    )
    expected = winograd.clone()
    expected[..., 4:8, 4:8] = direct[..., 4:8, 4:8]
    assert torch.equal(result, expected)
    assert not torch.equal(result, direct)


def test_dead_channels_and_filters_keep_winograd(run_cpu):
    image, weight = torch.randn(1, 64, 32, 32).relu(), torch.randn(64, 64, 3, 3)
    weight[:, :5] *= 1e-8
    weight[7], weight[9] = 0, weight[9] * 1e-12
    assert torch.equal(
        conv2d_unfold(image, weight), conv2d_unfold(image, weight, algorithm="winograd")
    )

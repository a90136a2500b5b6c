from math import inf, nan

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import col2im, conv2d_unfold, im2col, reference, set_num_threads
from facedet_fast.profiling.workloads import LAYERS

FORMATS = [torch.contiguous_format, torch.channels_last]
# (groups, inputs and outputs of each): every operand form of the GEMM, and ragged channel counts.
CHANNELS = [(1, 1, 1), (1, 3, 32), (1, 5, 70), (1, 19, 5), (1, 40, 50), (1, 150, 17), (2, 3, 20)]
CHANNELS += [(3, 1, 2), (5, 1, 1), (70, 1, 1), (11, 2, 2), (19, 4, 4), (3, 8, 8), (2, 16, 16)]
CHANNELS += [(3, 24, 40), (21, 1, 2), (16, 1, 3)]


def assert_accurate(result, exact, bound=5e-6):
    """In the L2 norm, and in each element, so that a wrong border cannot hide."""
    assert result.shape == exact.shape
    bound = 1e-13 if result.dtype == torch.float64 else bound
    error = result.double() - exact
    assert error.norm() <= bound * exact.norm()
    assert error.abs().max() <= 4 * bound * exact.abs().max()


def laid_out(tensor, rng):
    if rng.random() < 0.2:  # neither format: every other element of a larger tensor
        return tensor.repeat_interleave(2, dim=3)[..., ::2]
    return tensor.to(memory_format=FORMATS[rng.integers(2)])


def random_layer(seed, largest):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    groups, inputs, outputs = CHANNELS[rng.integers(len(CHANNELS))]
    kernel, stride, padding, dilation = (
        rng.choice(choices, 2).tolist()
        for choices in ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3, 7], [0, 0, 1, 2, 6], [1, 1, 1, 2, 9])
    )
    if rng.random() < 0.3:
        kernel, stride, dilation = [3, 3], [1, 1], [1, 1]
    smallest = np.maximum(
        np.multiply(dilation, np.subtract(kernel, 1)) + 1 - np.multiply(padding, 2), 1
    )
    sides = smallest + rng.integers(0, largest, 2)
    dtype = torch.float64 if rng.random() < 0.2 else torch.float32
    image = laid_out(torch.randn(rng.integers(1, 4), groups * inputs, *sides, dtype=dtype), rng)
    weight = laid_out(torch.randn(groups * outputs, inputs, *kernel, dtype=dtype), rng)
    set_num_threads(int(rng.choice([1, 2, 3, 6])))
    return [image, weight, torch.randn(len(weight), dtype=dtype)], (
        stride,
        padding,
        dilation,
        groups,
    )


def test_values_and_gradients_match_torch(run):
    @settings(max_examples=run.examples(100, 12))
    @given(st.integers(0, 2**32), st.sampled_from([3, 14, 45] if run.compiled else [3, 6]))
    def check(seed, largest):
        tensors, options = random_layer(seed, largest)
        wide = [tensor.double().contiguous().detach().requires_grad_() for tensor in tensors]
        exact = F.conv2d(*wide, *options)
        result = run(conv2d_unfold, *(tensor.requires_grad_() for tensor in tensors), *options)
        assert_accurate(result, exact)
        grad = torch.randn_like(result) + 0.5
        for ours, theirs in zip(
            torch.autograd.grad(result, tensors, grad),
            torch.autograd.grad(exact, wide, grad.double()),
            strict=True,
        ):
            assert_accurate(ours, theirs)

    check()


def weight_gradient(convolve, image, weight, grad, *options, **keywords):
    weight = weight.detach().requires_grad_()
    return torch.autograd.grad(convolve(image, weight, None, *options, **keywords), weight, grad)[0]


@settings(max_examples=30)
@given(
    st.integers(0, 2**32), st.sampled_from([(1, 32, 48), (1, 45, 70), (3, 24, 40), (1, 150, 37)])
)
def test_winograds_weight_gradient(run_cpu, seed, channels):
    (groups, inputs, outputs), rng = channels, np.random.default_rng(seed)
    torch.manual_seed(seed)
    set_num_threads(int(rng.choice([1, 2, 3, 6])))
    shape = rng.integers(1, 4), groups * inputs, *rng.integers(30, 50, 2)
    image = laid_out(torch.randn(shape).relu(), rng)
    weight = laid_out(torch.randn(groups * outputs, inputs, 3, 3), rng)
    options = 1, int(rng.integers(3)), 1, groups
    grad = laid_out(torch.randn_like(F.conv2d(image, weight, None, *options)), rng)
    exact = weight_gradient(F.conv2d, image.double(), weight.double(), grad.double(), *options)
    result, direct = (
        weight_gradient(conv2d_unfold, image, weight, grad, *options, algorithm=algorithm)
        for algorithm in ("winograd", "im2col")
    )
    assert_accurate(result, exact)
    assert not torch.equal(result, direct)

    image[0, 0, 0, 0] = inf  # only some taps read a corner
    result, direct = (
        weight_gradient(conv2d_unfold, image, weight, grad, *options, algorithm=algorithm)
        for algorithm in ("winograd", "im2col")
    )
    assert torch.equal(result, direct)


@pytest.mark.parametrize("name", LAYERS)
def test_real_layers(run_cpu, name):
    layer = LAYERS[name]
    exact = F.conv2d(*(tensor.double() for tensor in layer.tensors()), *layer.options)
    for memory_format in FORMATS:
        result = run_cpu(conv2d_unfold, *layer.tensors(memory_format), *layer.options)
        assert_accurate(result, exact)
        assert result.is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_activations(run_kernel, activation, dtype):
    function = reference.ACTIVATIONS[activation]
    values = torch.cat([torch.linspace(-30, 30, 601), torch.tensor([nan, inf, -1e4, 1e4])]).to(
        dtype
    )
    image, one = values.view(1, 1, 1, -1), torch.ones(1, 1, 1, 1, dtype=dtype)
    result = run_kernel(conv2d_unfold, image, one, activation=activation)
    slack = 32 * torch.finfo(dtype).eps
    torch.testing.assert_close(result, function(image), equal_nan=True, rtol=slack, atol=1e-30)

    side, channels = (24, 32) if run_kernel.compiled else (4, 2)  # the first takes Winograd
    tensors = [
        torch.randn(1, channels, side, side, dtype=dtype),
        torch.randn(40, channels, 3, 3, dtype=dtype) / 9,
    ]
    wide = [tensor.double().detach().requires_grad_() for tensor in tensors]
    tensors = [tensor.requires_grad_() for tensor in tensors]
    result, exact = (
        run_kernel(conv2d_unfold, *tensors, activation=activation),
        function(F.conv2d(*wide)),
    )
    assert_accurate(result, exact)
    assert_accurate(
        torch.autograd.grad(result.sum(), tensors)[1], torch.autograd.grad(exact.sum(), wide)[1]
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_widens_exactly_and_rounds_as_torch_does(run_cpu, dtype):
    every_value = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 1, 256, 256)
    for factor in 1, 1.5, 0.75, 3e-3, 417:
        weight = torch.full((1, 1, 1, 1), factor, dtype=dtype)
        expected = (every_value.float() * weight.float()).to(dtype)
        result = run_cpu(conv2d_unfold, every_value, weight)
        torch.testing.assert_close(result, expected, atol=0, rtol=0, equal_nan=True)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.sampled_from([3, 90]),
    st.sampled_from([torch.float16, torch.bfloat16]),
)
def test_half_precision_in_bands_equals_float32_rounded_once(run_cpu, seed, largest, dtype):
    tensors, options = random_layer(seed, largest)
    # Small whole numbers, so that the order of the sums cannot matter.
    half = [torch.empty_strided(t.shape, t.stride(), dtype=dtype).copy_(t.round()) for t in tensors]
    image = half[0].requires_grad_()
    wide = [tensor.detach().float().requires_grad_() for tensor in half]
    result, exact = conv2d_unfold(*half, *options, algorithm="im2col"), F.conv2d(*wide, *options)
    assert torch.equal(result, exact.to(dtype))
    grad = torch.randn_like(result).round()
    (ours,) = torch.autograd.grad(result, image, grad)
    assert_accurate(
        ours, torch.autograd.grad(exact, wide[0], grad.float())[0], torch.finfo(dtype).eps
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_float32(run, dtype):
    run.skip_unless_supported(dtype)
    side = 210 if run.compiled else 9  # several bands
    tensors = [
        torch.randn(shape).to(dtype).requires_grad_()
        for shape in [(2, 24, side, side), (40, 24, 3, 3)]
    ]
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    options = {"padding": 2, "dilation": (2, 1), "stride": (1, 2)}
    result, exact = run(conv2d_unfold, *tensors, **options), F.conv2d(*wide, **options)
    assert result.dtype == dtype
    grad = torch.randn_like(result)
    ours, theirs = (
        torch.autograd.grad(result, tensors, grad),
        torch.autograd.grad(exact, wide, grad.double()),
    )
    for value, expected in zip((result, *ours), (exact, *theirs), strict=True):
        assert_accurate(value, expected, torch.finfo(dtype).eps / 2)


@pytest.mark.parametrize("poison", [nan, inf])
@pytest.mark.parametrize("groups", [1, 8, 32])
def test_a_bad_value_reaches_only_its_own_windows(run, poison, groups):
    side = 30 if run.compiled else 8
    image, weight = torch.randn(1, 32, side, side), torch.randn(32, 32 // groups, 3, 3)
    image[0, 0, 5, 6] = poison
    reached = torch.zeros(image.shape, dtype=torch.bool)
    reached[0, : 32 // groups, 4:7, 5:8] = True
    assert torch.equal(
        ~run(conv2d_unfold, image, weight, padding=1, groups=groups).isfinite(), reached
    )


def test_im2col_algorithm_is_exact_on_integers(run_cpu):
    image, weight = (
        torch.randint(9, (1, 64, 32, 32)).float(),
        torch.randint(9, (64, 64, 3, 3)).float(),
    )
    exact = F.conv2d(image.double(), weight.double())
    assert torch.equal(run_cpu(conv2d_unfold, image, weight, algorithm="im2col").double(), exact)


def test_groups_see_only_their_own_channels(run):
    image = torch.tensor([0, 0, 0, 1.0]).view(1, 4, 1, 1)
    result = run(conv2d_unfold, image, torch.ones(16, 2, 1, 1), groups=2)
    assert result.flatten().tolist() == [0] * 8 + [1] * 8


def test_same_padding_puts_the_extra_at_the_bottom_and_right(run):
    result = run(conv2d_unfold, torch.ones(1, 2, 2), torch.ones(1, 1, 2, 2), padding="same")
    assert result.tolist() == [[[4, 2], [2, 1]]]


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("side", [1, 6])
@pytest.mark.parametrize("weight_format", FORMATS)
@pytest.mark.parametrize("image_format", FORMATS)
def test_memory_format_follows_torch(run_kernel, channels, side, image_format, weight_format):
    image = torch.randn(2, channels, side, side).to(memory_format=image_format)
    weight = torch.randn(5, channels, 3, 3).to(memory_format=weight_format)
    result = run_kernel(conv2d_unfold, image, weight, padding=2)
    torch.testing.assert_close(result, F.conv2d(image, weight, padding=2), check_stride=True)


def test_a_worked_layer(run_cpu):
    image, layer = torch.rand(2, 3, 224, 224), torch.nn.Conv2d(3, 64, 3, 2, 1)
    result = run_cpu(conv2d_unfold, image, layer.weight, layer.bias, 2, 1)
    assert result.shape == (2, 64, 112, 112)
    assert (result - layer(image)).abs().max() < 1e-5
    assert (result - F.conv2d(image, layer.weight.flip(2, 3), layer.bias, 2, 1)).abs().max() > 0.1
    assert run_cpu(im2col, image, 3, 1, 1, 2).shape == (2, 27, 112 * 112)


def test_an_empty_batch(run):
    weight = torch.randn(4, 3, 3, 3, requires_grad=True)
    result = run(conv2d_unfold, torch.empty(0, 3, 8, 8), weight)
    result.sum().backward()
    assert result.shape == (0, 4, 6, 6)
    assert not weight.grad.any()


def test_weights_changed_behind_torchs_back_are_seen():
    image, weight = torch.randn(1, 32, 20, 20), torch.randn(32, 32, 3, 3)
    before = conv2d_unfold(image, weight)
    weight.numpy()[...] *= 2
    assert torch.equal(conv2d_unfold(image, weight), before * 2)


@pytest.mark.parametrize("backend", [None, "reference"])
def test_numpy_views(backend):
    frame, weight = np.random.default_rng(0).random((9, 11, 3)), torch.randn(4, 3, 2, 3).double()
    image = frame[::-1, ::-1, ::-1].transpose(2, 0, 1)
    result = conv2d_unfold(image, weight.numpy(), padding=1, backend=backend)
    np.testing.assert_allclose(result, F.conv2d(torch.tensor(image.copy()), weight, padding=1))
    assert isinstance(result, np.ndarray)


def test_im2col_and_col2im_match_torch(run):
    @settings(max_examples=run.examples(60, 8))
    @given(st.integers(0, 2**32))
    def check(seed):
        (image, weight, _), (stride, padding, dilation, _) = random_layer(seed, 25)
        image = image[:, :7].detach().requires_grad_()
        window = weight.shape[2:], dilation, padding, stride
        columns = run(im2col, image, *window)
        assert torch.equal(columns, F.unfold(image, *window))
        values = torch.randn_like(columns).requires_grad_()
        folded = run(col2im, values, image.shape[2:], *window)
        torch.testing.assert_close(folded, F.fold(values, image.shape[2:], *window))
        torch.testing.assert_close(torch.autograd.grad(columns, image, values)[0], folded)
        torch.testing.assert_close(torch.autograd.grad(folded, values, image)[0], columns)

    check()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(1, 3, 4, 9), (2, 3, 7, 7)], {"padding": 1}, "spans 7x7, more than .* 6x11"),
        ([(1, 4, 9, 9), (2, 3, 3, 3)], {}, "input has 4 channels.* needs 3"),
        ([(9, 9), (2, 3, 3, 3)], {}, r"input .* got \[9, 9\]"),
        ([(1, 3, 9, 9), (2, 3, 3)], {}, r"weight .* got \[2, 3, 3\]"),
        ([(1, 6, 9, 9), (3, 3, 3, 3)], {"groups": 2}, "3 filters"),
        ([(1, 3, 9, 9), (2, 3, 3, 3), (3,)], {}, r"bias .* got \[3\]"),
        ([(1, 3, 9, 9), (2, 3, 3, 3)], {"stride": 0}, "stride must be at least 1"),
        ([(1, 3, 9, 9), (2, 3, 3, 3)], {"padding": (1, 1, 1)}, "padding"),
        ([(1, 3, 9, 9), (2, 3, 3, 3)], {"padding": "same", "stride": 2}, "needs stride 1"),
        ([(1, 3, 9, 9), (2, 3, 3, 3)], {"activation": "swish"}, "activation .* got 'swish'"),
        ([(1, 3, 9, 9), (2, 3, 3, 3)], {"backend": "cuda"}, "only NMS"),
    ],
)
def test_bad_arguments_are_named(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        conv2d_unfold(*map(torch.zeros, shapes), **options)


def test_dtypes_must_agree():
    with pytest.raises(TypeError, match="weight has dtype float64, but input has float32"):
        conv2d_unfold(torch.zeros(1, 1, 3, 3), torch.zeros(1, 1, 1, 1).double())
    with pytest.raises(TypeError, match="input must be floating point"):
        im2col(np.zeros((1, 1, 3, 3), np.uint8), 2)


def test_arguments_stay_resizable():
    image, weight = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 1, 1)
    for tensor in conv2d_unfold(image, weight), image, weight:
        assert tensor.resize_(1000).numel() == 1000


def test_a_remembered_layer_still_gets_its_gradient():
    image, weight = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 1, 1, requires_grad=True)
    with torch.no_grad():
        assert not conv2d_unfold(image, weight).requires_grad
    conv2d_unfold(image, weight).sum().backward()
    assert weight.grad.item() == 9

"""The convolution, pooling and column launchers, on what the public ops seldom ask of them."""

import math

import pytest
import torch
import torch.nn.functional as F

from facedet_fast.kernels import columns, conv, conv_grad, conv_tiles, launch, pool

SAME = (1, -1, 1, None)
PLAIN = (1, 0, 1, None)
ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
}

# Groups, outputs and inputs of a group, that between them reach each kernel.
LAYERS = {"gemm": (2, 6, 5), "vector gemm": (1, 8, 16), "depthwise": (35, 1, 1), "tiny": (3, 2, 3)}
every_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


@pytest.fixture(autouse=True)
def fresh_plans(device):
    """Tests patch what plans are made from. Their tensors go where the kernels run."""
    torch.manual_seed(0)
    with torch.device(device):
        yield
    conv._plan.cache_clear()
    conv_grad._plan.cache_clear()


@pytest.fixture(params=[torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def dtype(request):
    if request.param == torch.bfloat16:
        request.getfixturevalue("compiled")
    return request.param


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact even in TF32: results must be equal."""
    return torch.randint(-3, 4, shape).to(dtype)


def poisoned(*shape, dtype=torch.float32):
    return torch.full(shape, math.nan, dtype=dtype)


def channels_inner(tensor):
    return tensor.movedim(-3, -1).contiguous().movedim(-1, -3)


def gather(input, taps, size, rows, cols, padding=0.0):
    """[B,C,KH,KW,OH,OW] in float64, straight from the definition of an axis."""
    indices = []
    for axis, count, length, extent in zip((rows, cols), taps, size, input.shape[2:], strict=True):
        stride, origin, dilation, index = axis
        if index is None:
            index = origin + torch.arange(length) * stride + torch.arange(count)[:, None] * dilation
        indices.append(index.where((index >= 0) & (index < extent), extent))
    padded = F.pad(input.double(), (0, 1, 0, 1), value=padding)
    return padded[:, :, indices[0][:, None, :, None], indices[1][None, :, None, :]]


def convolve(input, weight, size, rows, cols):
    patches = gather(input, weight.shape[3:], size, rows, cols).unflatten(1, (len(weight), -1))
    return torch.einsum("bgikluv,goikl->bgouv", patches, weight.double()).flatten(1, 2)


def check_conv(out, input, weight, rows, cols):
    bias = whole(out.shape[1], dtype=out.dtype)
    conv.conv2d(out, input, weight, bias, rows, cols, None)
    expected = convolve(input, weight, out.shape[2:], rows, cols) + bias[:, None, None]
    torch.testing.assert_close(out, expected.to(out.dtype), rtol=0, atol=0, equal_nan=True)


def table(taps, outputs, extent):
    return torch.randint(-1, extent, (taps, outputs), dtype=torch.int32)


@every_layer
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
def test_conv_with_negative_dilation_into_a_slice(layer, arrange, dtype):
    groups, outputs, inputs = layer
    input = arrange(whole(2, groups * inputs, 6, 7, dtype=dtype))
    weight = arrange(whole(groups, outputs, inputs, 3, 2, dtype=dtype))
    canvas = arrange(poisoned(2, groups * outputs, 10, 8, dtype=dtype))
    check_conv(canvas[:, :, 1::2, ::2], input, weight, (1, 2, -2, None), (2, -1, 3, None))
    assert canvas[:, :, ::2].isnan().all()
    assert canvas[..., 1::2].isnan().all()


@every_layer
@pytest.mark.parametrize("tabulated_rows", [False, True])
def test_conv_with_tables_and_a_transposed_weight(layer, tabulated_rows):
    groups, outputs, inputs = layer
    weight = whole(groups, inputs, outputs, 4, 3).transpose(1, 2)[..., ::2, :]
    rows = (0, 0, 0, table(2, 5, 6)) if tabulated_rows else SAME
    input, out = whole(2, groups * inputs, 6, 7), poisoned(2, groups * outputs, 5, 9)
    check_conv(out, input, weight, rows, (0, 0, 0, table(3, 9, 7)))


@pytest.mark.parametrize(
    ("tile", "inputs"),
    [(tile, 80) for tile in conv_tiles.VECTOR_TILES]
    + [(tile, 7) for tile in conv_tiles.SCALAR_TILES],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_every_gemm_tile_with_ragged_edges(tile, inputs, dtype, monkeypatch):
    monkeypatch.setattr(conv_tiles, "choose_tile", lambda *_: tile)
    monkeypatch.setattr(conv_tiles, "LARGE", 0 if tile in conv_tiles.VECTOR_TILES else math.inf)
    outputs = tile.channels + 3
    input, weight = (
        whole(2, inputs, 9, 8, dtype=dtype),
        whole(1, outputs, inputs, 3, 3, dtype=dtype),
    )
    check_conv(poisoned(2, outputs, 9, 8, dtype=dtype), input, weight, SAME, SAME)


@pytest.mark.parametrize("tile", conv_tiles.STEM_TILES, ids=str)
def test_every_stem_tile_on_padded_channels(tile, monkeypatch, launched):
    monkeypatch.setattr(conv_tiles, "LARGE", 0)
    monkeypatch.setattr(conv_tiles, "choose_tile", lambda tiles, *_: tiles[tiles.index(tile)])
    input, out = whole(2, 3, 17, 15).half(), channels_inner(poisoned(2, 40, 9, 8).half())
    input[1, 2, 0, 4] = math.nan
    check_conv(out, input, whole(1, 40, 3, 5, 5).half(), (2, -2, 1, None), (2, -2, 1, None))
    assert launched == ["_repack_kernel", "_repack_kernel", "_gemm_kernel"]


@pytest.mark.parametrize("channels", [18, 20, 24])
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
def test_large_layers_whose_channels_are_no_multiple_of_16(channels, arrange, monkeypatch):
    monkeypatch.setattr(conv_tiles, "LARGE", 0)
    tensors = (
        poisoned(2, channels, 3, 5),
        whole(2, channels, 3, 5),
        whole(1, channels, channels, 3, 3),
    )
    check_conv(*(arrange(tensor.half()) for tensor in tensors), SAME, SAME)


@pytest.mark.parametrize("tile", conv_tiles.DEEP_TILES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_small_planar_layer_is_one_launch(tile, dtype, monkeypatch, launched):
    monkeypatch.setattr(conv_tiles, "choose_tile", lambda tiles, *_: tiles[tiles.index(tile)])
    input, weight = whole(1, 64, 5, 7, dtype=dtype), whole(1, 35, 64, 3, 3, dtype=dtype)
    check_conv(poisoned(1, 35, 5, 7, dtype=dtype), input, weight, SAME, SAME)
    assert len(launched) == 1


@pytest.mark.parametrize(
    ("taps", "rows"),
    [(3, SAME), (3, (2, -1, 1, None)), (3, (1, 1, -1, None)), (5, (2, -2, 1, None))],
    ids=["same", "strided", "flipped", "5x5"],
)
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
def test_depthwise_bands_with_ragged_edges(taps, rows, arrange, launched):
    channels = 20 if arrange is channels_inner else 3
    input, out = (
        arrange(t.half()) for t in (whole(2, channels, 10, 4), poisoned(2, channels, 9, 3))
    )
    weight = whole(channels, 1, 1, taps, taps).half()
    check_conv(out, input, weight, rows, (1, -1, 2, None))
    assert launched == ["depthwise_kernel"]


def test_a_deep_grouped_layer_is_repacked_from_any_strides(launched):
    input, weight = whole(2, 128, 5, 9)[..., ::2], whole(2, 64, 9, 3, 3).transpose(1, 2)
    check_conv(poisoned(2, 18, 5, 5), input, weight, SAME, SAME)
    assert launched.count("_repack_kernel") == 2


@pytest.mark.parametrize(("width", "origin"), [(8, 0), (10, 0), (8, 1)])
def test_pointwise_planes_are_joined_only_where_that_is_right(width, origin):
    input = whole(2, 32, 4, width)[..., :8]
    axis = (1, origin, 1, None)
    check_conv(poisoned(2, 48, 4, 8), input, whole(2, 24, 16, 1, 1), PLAIN, axis)


@every_layer
def test_nan_reaches_only_its_windows_and_its_group(layer):
    groups, outputs, inputs = layer
    input, out = whole(2, groups * inputs, 6, 6), torch.zeros(2, groups * outputs, 6, 6)
    input[1, -inputs, 0, 0] = math.nan
    check_conv(out, input, whole(groups, outputs, inputs, 3, 3), SAME, SAME)
    assert out.isnan().sum() == outputs * 4


@every_layer
@pytest.mark.parametrize(("shift", "arrange"), [(0, torch.clone), (1, channels_inner)])
def test_conv_with_a_shortcut(layer, shift, arrange):
    groups, outputs, inputs = layer
    input = arrange(whole(2, groups * inputs, 5, 3)).half()
    weight = whole(groups, outputs, inputs, 3, 2).half()
    added = arrange(whole(2, groups * outputs, 6 >> shift, 4 >> shift).half())
    out = arrange(poisoned(2, groups * outputs, 5, 3))
    conv.conv2d(out, input, weight, None, SAME, SAME, "relu", shortcut=conv.Shortcut(added, shift))
    enlarged = F.interpolate(added.double(), scale_factor=2**shift)[..., :5, :3]
    expected = convolve(input, weight, (5, 3), SAME, SAME) + enlarged
    assert torch.equal(out.double(), expected.relu())


def test_a_shortcut_keeps_pointwise_planes_apart():
    input, added, out = whole(1, 16, 4, 8), whole(1, 16, 2, 4), poisoned(1, 16, 4, 8)
    weight, shortcut = torch.eye(16).view(1, 16, 16, 1, 1), conv.Shortcut(added, 1)
    conv.conv2d(out, input, weight, None, PLAIN, PLAIN, None, shortcut=shortcut)
    assert torch.equal(out, input + F.interpolate(added, scale_factor=2))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-14)])
def test_activations(name, dtype, tolerance):
    values = [math.nan, math.inf, -1000, 1000, *(step / 3 for step in range(-24, 25))]
    input = torch.tensor(values, dtype=dtype).view(1, 1, 1, -1)
    out = torch.zeros_like(input)
    conv.conv2d(out, input, torch.ones(1, 1, 1, 1, 1, dtype=dtype), None, PLAIN, PLAIN, name)
    expected = ACTIVATIONS[name](input.cpu())  # torch's CUDA hardswish has a float32 1/6
    torch.testing.assert_close(out.cpu(), expected, rtol=tolerance, atol=0, equal_nan=True)


@pytest.mark.parametrize(("allowed", "precision"), [(False, "ieee"), (True, "tf32")])
def test_tf32_follows_cudnn(allowed, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
    assert conv_tiles.dot_precision(torch.float32) == precision


def test_float32_without_tf32_keeps_every_bit(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    input, out = torch.randn(1, 16, 4, 4), poisoned(1, 16, 4, 4)
    conv.conv2d(out, input, torch.eye(16).view(1, 16, 16, 1, 1), None, PLAIN, PLAIN, None)
    assert torch.equal(out, input)


@pytest.mark.parametrize("side", [1, 3])
def test_images_and_filters_of_one_pixel_are_copied_whole(device, monkeypatch, side):
    """In channels_last, the unused stride of their rows equals that from one image to the next."""
    monkeypatch.setattr(conv_tiles, "LARGE", 0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    input, weight = (
        torch.empty(shape, memory_format=torch.channels_last).random_(-2, 3)
        for shape in [(3, 7, side, side), (10, 7, 1, 1)]
    )
    out = torch.empty(3, 10, side, side, device=device)
    conv.conv2d(
        out, input.to(device), weight.to(device).unflatten(0, (1, 10)), None, PLAIN, PLAIN, None
    )
    assert torch.equal(out.cpu(), torch.nn.functional.conv2d(input, weight))


@pytest.mark.parametrize("pixels_first", [False, True])
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
def test_tf32_rounds_to_nearest(compiled, monkeypatch, arrange, pixels_first):
    """Truncation would shrink these sums of positive products by 7e-4. Copies round on the way."""
    tile = conv_tiles.Tile(32, 64, 4, 3, pixels_first=pixels_first)
    monkeypatch.setattr(conv_tiles, "choose_tile", lambda *_: tile)
    monkeypatch.setattr(conv_tiles, "LARGE", 0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    input, weight = arrange(torch.rand(1, 32, 9, 9)), torch.rand(1, 32, 32, 1, 1)
    grad, out, weight_grad = torch.rand_like(input), input.clone(), weight.clone()
    conv.conv2d(out, input, weight, None, PLAIN, PLAIN, None)
    conv_grad.conv2d_weight_grad(weight_grad, input, grad, PLAIN, PLAIN)
    for ours, exact in [
        (out, convolve(input, weight, (9, 9), PLAIN, PLAIN)),
        (weight_grad.view(32, 32), torch.einsum("boyx,biyx->oi", grad.double(), input.double())),
    ]:
        error = ours / exact - 1
        assert error.mean().abs() < 3e-5
        assert 1e-5 < error.abs().max() < 4e-4


@every_layer
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
def test_weight_gradient_over_several_splits(layer, arrange, dtype):
    groups, outputs, inputs = layer
    rows, cols = (2, -1, 2, None), (1, -2, 1, None)
    input = arrange(whole(2, groups * inputs, 9, 14, dtype=dtype))
    grad = arrange(whole(2, groups * outputs, 5, 15, dtype=dtype))
    out = poisoned(groups, inputs, outputs, 2, 3, dtype=dtype).transpose(1, 2)
    conv_grad.conv2d_weight_grad(out, input, grad, rows, cols)
    patches = gather(input, (2, 3), (5, 15), rows, cols).unflatten(1, (groups, -1))
    expected = torch.einsum(
        "bgikluv,bgouv->goikl", patches, grad.double().unflatten(1, (groups, -1))
    )
    assert torch.equal(out, expected.to(dtype))


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("arrange", [torch.clone, channels_inner])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_pooling_skips_padding_and_keeps_nan(kind, arrange, dtype):
    input = arrange(whole(2, 35, 6, 7, dtype=dtype) - 5)
    input[0, 3, 2] = math.nan
    row_table, col_table = table(3, 5, 6), table(2, 8, 7)
    row_table[1, 0] = 2
    out = torch.zeros(2, 35, 8, 5, dtype=dtype).transpose(2, 3)
    pool.pool2d(out, input, row_table, col_table, kind)
    axes = (0, 0, 0, row_table), (0, 0, 0, col_table)
    patches = gather(input, (3, 2), (5, 8), *axes, padding=-math.inf if kind == "max" else 0.0)
    expected = patches.amax((2, 3)) if kind == "max" else patches.sum((2, 3))
    torch.testing.assert_close(out, expected.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_im2col_with_a_table(dtype):
    input = channels_inner(whole(2, 3, 6, 7, dtype=dtype))
    out = poisoned(2, 3, 2, 3, 20, 8, dtype=dtype)
    rows, cols = (0, 0, 0, table(2, 20, 6)), (1, 1, -1, None)
    columns.im2col(out, input, rows, cols)
    assert torch.equal(out.double(), gather(input, (2, 3), (20, 8), rows, cols))


def test_col2im_is_fold(dtype):
    matrix, out = whole(2, 5, 3, 2, 7, 5, dtype=dtype), poisoned(2, 5, 13, 14, dtype=dtype)
    columns.col2im(out, matrix, (2, -2, 2, None), (3, 0, 1, None))
    expected = F.fold(matrix.double().view(2, 30, 35), (13, 14), (3, 2), (2, 1), (2, 0), (2, 3))
    assert torch.equal(out.double(), expected)


@pytest.mark.parametrize("axis", range(4))
def test_offsets_beyond_32_bits(axis):
    """One axis has a huge stride. The pages in between are never touched."""
    shape, strides = (3, 3, 3, 3), [27, 9, 3, 1]
    strides[axis] = 2**30 + 81
    input = torch.empty_strided(shape, strides, dtype=torch.float16).copy_(whole(*shape))
    for weight in whole(1, 16, 3, 3, 3).half(), whole(3, 1, 1, 3, 3).half():
        channels = weight.shape[0] * weight.shape[1]
        check_conv(poisoned(3, channels, 3, 3).half(), input, weight, SAME, SAME)
        grad, far, near = whole(3, channels, 3, 3).half(), weight.clone(), weight.clone()
        conv_grad.conv2d_weight_grad(far, input, grad, SAME, SAME)
        conv_grad.conv2d_weight_grad(near, input.contiguous(), grad, SAME, SAME)
        assert torch.equal(far, near)
    matrix = poisoned(3, 3, 3, 3, 3, 3).half()
    columns.im2col(matrix, input, SAME, SAME)
    assert torch.equal(matrix.double(), gather(input, (3, 3), (3, 3), SAME, SAME))
    check_conv(input, whole(*shape).half(), whole(1, 3, 3, 3, 3).half(), SAME, SAME)


@pytest.mark.skipif(not launch.INTERPRETED, reason="needs the interpreter")
def test_the_interpreter_refuses_bfloat16():
    input = whole(1, 1, 2, 2, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="bfloat16"):
        conv.conv2d(input.clone(), input, input[None], None, PLAIN, PLAIN, None)

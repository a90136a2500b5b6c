"""The native plan against the plain PyTorch module, on every instruction set."""

import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import _core, reference
from facedet_fast.detector import cpu_runner
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.layers import IMAGE, Layer, heads, residual_block
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.quantize import quantize, whole_weight
from facedet_fast.detector.single_stage import SingleStageNetwork, decode_boxes
from facedet_fast.detector.weights import read_weights
from facedet_fast.training.export import export_single_stage

LAYOUTS = {
    "RGB": lambda pixels: pixels,
    "BGR": lambda pixels: pixels[..., ::-1].copy()[..., ::-1],
    "RGBX": lambda pixels: np.dstack([pixels, pixels[..., :1]])[..., :3],
    "BGRX": lambda pixels: np.dstack([pixels[..., ::-1], pixels[..., :1]])[..., 2::-1],
    "planar": lambda pixels: pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "mirrored": lambda pixels: pixels[::-1, ::-1].copy()[::-1, ::-1],
    "transposed": np.asfortranarray,
}


@st.composite
def images(draw, shortest=8, longest=190):
    shape = draw(st.integers(shortest, longest)), draw(st.integers(shortest, longest)), 3
    pixels = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 256, shape, np.uint8)
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](pixels)


@st.composite
def networks(draw, quantizable):
    """A random network with float16 kernels, and its plan."""
    widths = st.sampled_from([16, 32, 48, 64, 80] if quantizable else [5, 16, 24, 70])
    stem = draw(widths)
    if quantizable or draw(st.booleans()):
        layers = [Layer("s4", IMAGE, stem, kernel=4, stride=4)]
    else:
        layers = [Layer("s2", IMAGE, stem, 5, 2), Layer("s4", "s2", stem, stride=2, kind="pool")]
    for stride in 8, 16, 32:
        channels, kind = draw(widths), "relu" if quantizable or draw(st.booleans()) else "linear"
        kernel = draw(st.sampled_from([1, 3]))
        layers.append(Layer(f"down{stride}", f"s{stride // 2}", channels, kernel, 2, kind=kind))
        layers += residual_block(f"s{stride}", f"down{stride}", channels)
    torch.manual_seed(draw(st.integers(0, 99)))
    network = SingleStageNetwork(layers + heads("s8", "s16", "s32"))
    for parameter in network.parameters():
        parameter.data = (parameter + 0.05 * torch.randn_like(parameter)).half().float()
    pixels = torch.rand(4, 3, 64, 64) * 255
    for _ in range(8):
        network(pixels)  # moves the BatchNorm statistics
    header, tensors = export_single_stage(network.eval(), [pixels])
    return network, Plan.of(header["layers"], tensors)


def as_batch(pixels):
    return torch.tensor(pixels.copy()).permute(2, 0, 1)[None].float()


def cells(head):
    return head[0].permute(1, 2, 0).detach().numpy()


def heads_however_divided(runner, pixels, band_pixels, threads):
    whole = runner.heads(pixels, 1.0, 1)
    with patch.object(cpu_runner, "BAND_PIXELS", band_pixels):
        for head, divided in zip(whole, runner.heads(pixels, 1.0, threads), strict=True):
            np.testing.assert_array_equal(head, divided)
    return whole


DIVISIONS = {"band_pixels": st.sampled_from([50, 2000, 9000, 10**6]), "threads": st.integers(1, 5)}


@settings(max_examples=15)
@given(drawn=networks(quantizable=False), pixels=images(), **DIVISIONS)
def test_float32_equals_the_module(run_cpu, drawn, pixels, band_pixels, threads):
    network, plan = drawn
    actual = heads_however_divided(CpuRunner(plan, "float32"), pixels, band_pixels, threads)
    for head, expected in zip(actual, map(cells, network(as_batch(pixels))), strict=True):
        np.testing.assert_allclose(head, expected, atol=1e-5 * np.abs(expected).max())


def integer_heads(plan, pixels, sum_bits):
    """The quantized plan, with exact sums and the kernel's fused multiply-adds."""
    found = {IMAGE: as_batch(pixels).double()}
    for layer, arrays in zip(plan.layers, quantize(plan, sum_bits).values(), strict=True):
        weight, bias, scale, shortcut_scale = (
            None if array is None else torch.tensor(array).double()
            for array in (whole_weight(arrays.weight, arrays.factors), *arrays[1:4])
        )
        sums = F.conv2d(found[layer.source], weight, None, layer.stride, layer.padding).float()
        result = (sums.double() * scale[:, None, None] + bias[:, None, None]).float()
        if layer.shortcut:
            zoom = 1 + plan.enlarges_shortcut(layer)
            shortcut = F.interpolate(found[layer.shortcut], scale_factor=zoom)
            shortcut = shortcut[..., : result.shape[2], : result.shape[3]]
            result = (result + shortcut * shortcut_scale[:, None, None]).float()
        found[layer.name] = (
            result if layer.kind == "head" else result.round().clamp(0, 255).double()
        )
    return [cells(found[name]) for name in plan.heads]


@settings(max_examples=15)
@given(drawn=networks(quantizable=True), pixels=images(), **DIVISIONS)
def test_int8_equals_exact_integer_arithmetic(run_cpu, drawn, pixels, band_pixels, threads):
    plan, widths = drawn[1], list(filter(_core.sums_bytes_in, (16, 32)))
    if not widths:
        with pytest.raises(ValueError, match="needs the instruction set"):
            CpuRunner(plan, "int8")
    for sum_bits in widths:
        with patch.object(cpu_runner, "byte_sum_bits", return_value=sum_bits):
            runner = CpuRunner(plan, "int8")
        actual = heads_however_divided(runner, pixels, band_pixels, threads)
        for head, expected in zip(actual, integer_heads(plan, pixels, sum_bits), strict=True):
            np.testing.assert_array_equal(head, expected)


def test_no_input_can_overflow_a_16_bit_sum():
    for weight, *_ in quantize(Plan.of_weights(read_weights()), 16).values():
        words = np.pad(weight, [(0, 0), (0, -weight.shape[1] % 4), (0, 0), (0, 0)])
        sharing = words.transpose(0, 2, 3, 1).reshape(-1, 4, 2, 2).astype(int)
        for signed in sharing, -sharing:
            assert 255 * signed.clip(min=0).sum(axis=(1, 3)).max() < 2**15


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("auto", 0.06)])
def test_the_shipped_plan_equals_its_module_at_every_level(run_cpu, portrait, precision, tolerance):
    pixels, network = np.asarray(portrait)[:403, :509], load_network()
    runner = CpuRunner(Plan.of_weights(read_weights()), precision)
    actual = heads_however_divided(runner, pixels, 30_000, 3)
    quarter = _core.resample(pixels, (100, 127, 4), 1)[..., :3]
    expected = [cells(head) for level in (pixels, quarter) for head in network(as_batch(level))]
    for head, wanted in zip(actual, expected, strict=True):
        assert np.sqrt(np.mean((head - wanted) ** 2)) < tolerance


@settings(max_examples=60)
@given(
    pixels=images(1, 70),
    step=st.sampled_from([0.5, 0.77, 1, 1.04, 2, 2.5, 4, 9.3]),
    threads=st.integers(1, 3),
)
def test_resample_takes_the_mean_over_each_pixels_square(run_cpu, pixels, step, threads):
    def shares(inputs):
        span = min(max(step, 1), inputs)
        starts = ((np.arange(max(int(inputs / step), 1)) + 0.5) * step - span / 2).clip(
            0, inputs - span
        )
        return np.diff((np.arange(inputs + 1) - starts[:, None]).clip(0, span)) / span

    down, across = map(shares, pixels.shape[:2])
    expected = np.einsum("yi,ijc,xj->yxc", down, pixels, across, optimize=True)
    actual = _core.resample(pixels, (len(down), len(across), step), threads)[..., :3]
    # Each of two passes rounds its result, and its weights to 8 bits.
    assert np.abs(actual - expected).max() <= (1 if step in (0.5, 1, 2, 4) else 3)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), threshold=st.sampled_from([0.0, 0.1, 0.5, 0.9, 1.0]))
def test_faces_are_decoded_suppressed_and_voted_on(run_cpu, seed, threshold):
    network, rng = SingleStageNetwork([Layer("s4", IMAGE, 16, 4, 4)]), np.random.default_rng(seed)
    grids = tuple(network.grids["s4"]._replace(stride=stride) for stride in (16, 8))
    levels, geometry = pyramid_for(220, 170, 1.0, grids)
    maps, boxes, scores = [], [], []
    for (level, grid), row in zip(itertools.product(levels, grids), geometry, strict=True):
        shape = -(-level.rows // grid.stride), -(-level.columns // grid.stride)
        maps.append((rng.normal(size=(*shape, 5)) * [0.8, 0.3, 0.3, 0.2, 0.2]).astype(np.float32))
        zoomed = grid._replace(stride=row[0].item(), centre=row[1].item())
        decoded = decode_boxes(torch.tensor(maps[-1]), *torch.tensor(np.indices(shape)), zoomed)
        heights = decoded[..., 3] - decoded[..., 1]
        decoded = decoded.clamp(min=0).minimum(torch.tensor([170, 220] * 2))
        valid = (
            (heights >= row[3])
            & (heights <= row[4])
            & (decoded[..., 2:] > decoded[..., :2]).all(-1)
        )
        boxes.append(decoded[valid])
        scores.append(torch.tensor(2.5 * maps[-1][..., 0] - 1.25).sigmoid()[valid])
    boxes, scores = torch.cat(boxes), torch.cat(scores)
    kept = reference.fast_nms(boxes, scores, 0.35)
    kept = kept[scores[kept] > threshold]
    votes = (
        scores * (reference.box_iou(boxes[kept], boxes) > 0.5) * (scores > scores[kept, None] / 2)
    )

    actual_boxes, actual_scores = _core.find_faces(maps, geometry, 170, 220, threshold)
    np.testing.assert_allclose(actual_scores, scores[kept], atol=1e-6)
    np.testing.assert_allclose(actual_boxes, votes @ boxes / votes.sum(1, keepdim=True), atol=1e-3)

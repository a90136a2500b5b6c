"""The compiled network against the plain PyTorch module, on every instruction set."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from facedet_fast import _core
from facedet_fast.detector.architecture import model_on, residual_block
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.weights import model_of, read_weights
from facedet_fast.graph import IMAGE, Conv, Graph, Level, MaxPool, cpu
from facedet_fast.graph.cpu import CpuNetwork
from facedet_fast.graph.folding import fold
from facedet_fast.graph.module import GraphModule
from facedet_fast.graph.nodes import padding_of
from facedet_fast.graph.quantize import quantize, whole_weight, with_rgbx_stem
from facedet_fast.reports.sample import sample_photograph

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
        layers = [Conv("s4", IMAGE, stem, kernel=4, stride=4)]
    else:
        layers = [Conv("s2", IMAGE, stem, 5, 2), MaxPool("s4", "s2")]
    for stride in 8, 16, 32:
        channels, activation = draw(widths), "relu" if quantizable or draw(st.booleans()) else None
        kernel = draw(st.sampled_from([1, 3]))
        layers.append(
            Conv(f"down{stride}", f"s{stride // 2}", channels, kernel, 2, None, activation)
        )
        layers += residual_block(f"s{stride}", f"down{stride}", channels, channels)
    torch.manual_seed(draw(st.integers(0, 99)))
    network = GraphModule(model_on(layers, "s8", "s16", "s32", landmarks=draw(st.booleans())).graph)
    for parameter in network.parameters():
        parameter.data = (parameter + 0.05 * torch.randn_like(parameter)).half().float()
    pixels = torch.rand(4, 3, 64, 64) * 255
    for _ in range(8):
        network(pixels)  # moves the BatchNorm statistics
    return network, fold(network.graph, network.eval().export([pixels]))


def shipped_plan():
    weights = read_weights()
    return fold(model_of(weights).graph, weights.tensors)


def as_batch(pixels):
    return torch.tensor(pixels.copy()).permute(2, 0, 1)[None].float()


def cells(head):
    return head[0].permute(1, 2, 0).detach().numpy()


def heads_however_divided(network, pixels, band_pixels, threads, *smaller_levels):
    levels = Level(*pixels.shape[:2], 1), *smaller_levels
    whole = network.outputs(pixels, levels, 1)
    network.band_pixels = band_pixels
    for head, divided in zip(whole, network.outputs(pixels, levels, threads), strict=True):
        np.testing.assert_array_equal(head, divided)
    return whole


DIVISIONS = {"band_pixels": st.sampled_from([50, 2000, 9000, 10**6]), "threads": st.integers(1, 5)}


@settings(max_examples=15)
@given(drawn=networks(quantizable=False), pixels=images(), **DIVISIONS)
def test_float32_equals_the_module(run_cpu, drawn, pixels, band_pixels, threads):
    network, plan = drawn
    actual = heads_however_divided(CpuNetwork(plan, "float32"), pixels, band_pixels, threads)
    for head, expected in zip(actual, map(cells, network(as_batch(pixels))), strict=True):
        np.testing.assert_allclose(head, expected, atol=1e-5 * np.abs(expected).max())


def integer_heads(plan, pixels, sum_bits):
    """The quantized plan, with exact sums and the kernel's fused multiply-adds."""
    graph, found = plan.graph, {IMAGE: F.pad(as_batch(pixels).double(), (0, 0, 0, 0, 0, 1))}
    quantized = quantize(with_rgbx_stem(plan), sum_bits)
    for node, arrays in zip(graph.nodes, quantized.values(), strict=True):
        weight, bias, scale, residual_scale = (
            None if array is None else torch.tensor(array).double()
            for array in (whole_weight(arrays.weight, arrays.factors), *arrays[1:4])
        )
        window = node.stride, padding_of(node)
        sums = F.conv2d(found[node.input], weight.permute(0, 3, 1, 2), None, *window).float()
        result = (sums.double() * scale[:, None, None] + bias[:, None, None]).float()
        if node.residual:
            residual = F.interpolate(found[node.residual], scale_factor=graph.residual_zoom(node))
            residual = residual[..., : result.shape[2], : result.shape[3]]
            result = (result + residual * residual_scale[:, None, None]).float()
        found[node.name] = result.round().clamp(0, 255).double() if node.activation else result
    return [cells(found[name]) for name in graph.outputs]


@settings(max_examples=15)
@given(drawn=networks(quantizable=True), pixels=images(), **DIVISIONS)
def test_int8_equals_exact_integer_arithmetic(run_cpu, drawn, pixels, band_pixels, threads):
    plan, widths = drawn[1], list(filter(_core.sums_bytes_in, (16, 32)))
    if not widths:
        with pytest.raises(ValueError, match="needs the instruction set"):
            CpuNetwork(plan, "int8")
    for sum_bits in widths:
        with patch.object(cpu, "byte_sum_bits", return_value=sum_bits):
            runner = CpuNetwork(plan, "int8")
        actual = heads_however_divided(runner, pixels, band_pixels, threads)
        for head, expected in zip(actual, integer_heads(plan, pixels, sum_bits), strict=True):
            np.testing.assert_array_equal(head, expected)


@st.composite
def odd_graphs(draw, quantizable):
    """Any wiring that a weights file may hold, however useless."""
    widths = st.sampled_from([16, 32] if quantizable else [1, 3, 16, 20])
    kernels, strides = st.sampled_from([1, 2, 3, 3, 4, 7]), st.sampled_from([1, 1, 1, 2, 2, 5])
    stem = (4, 4) if quantizable else (draw(kernels), draw(strides))
    nodes = [Conv("0", IMAGE, draw(widths), *stem)]
    for nth in range(1, draw(st.integers(2, 5))):
        names = str(nth), draw(st.sampled_from(nodes)).name
        node = Conv(*names, draw(widths), draw(kernels), draw(strides))
        if not quantizable and draw(st.integers(0, 3)) == 0:
            nodes.append(MaxPool(*names, node.kernel, node.stride))
            continue
        grids = Graph((*nodes, node), (node.name,)).grids
        stride = grids[node.name].stride
        fitting = [one.name for one in nodes if grids[one.name].stride in (stride, 2 * stride)]
        if fitting and draw(st.booleans()):
            residual = draw(st.sampled_from(fitting))
            node = node._replace(residual=residual, channels=grids[residual].channels)
        nodes.append(node)
    if quantizable:
        channels = nodes[-1].channels if nodes[-1].residual else draw(st.integers(1, 70))
        nodes[-1] = nodes[-1]._replace(activation=None, channels=channels)
    return Graph(tuple(nodes), (nodes[-1].name,), 128, 64)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@settings(max_examples=40)
@given(data=st.data(), pixels=images(1, 90), **DIVISIONS)
def test_any_graph_runs_rightly(run_cpu, precision, data, pixels, band_pixels, threads):
    if precision == "int8" and not cpu.byte_sum_bits():
        pytest.skip("this instruction set has no int8")
    graph = data.draw(odd_graphs(quantizable=precision == "int8"))
    try:
        for side in *pixels.shape[:2], graph.smallest_side:
            graph.sides(side)
    except ValueError:
        reject()
    torch.manual_seed(0)
    module = GraphModule(graph).half().float().eval()
    plan = fold(graph, module.export([as_batch(pixels)]))
    (actual,) = heads_however_divided(CpuNetwork(plan, precision), pixels, band_pixels, threads)
    if precision == "int8":
        (expected,) = integer_heads(plan, pixels, cpu.byte_sum_bits())
    else:
        (expected,) = map(cells, module(as_batch(pixels)))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * max(np.abs(expected).max(), 1))


def test_no_input_can_overflow_a_16_bit_sum():
    for weight, *_ in quantize(with_rgbx_stem(shipped_plan()), 16).values():
        sharing = weight.reshape(-1, 4, 2, 2).astype(int)
        for signed in sharing, -sharing:
            assert 255 * signed.clip(min=0).sum(axis=(1, 3)).max() < 2**15


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("auto", 0.06)])
def test_the_shipped_plan_equals_its_module_at_every_level(run_cpu, precision, tolerance):
    pixels, network = np.asarray(sample_photograph())[:403, :509], load_network()
    runner = CpuNetwork(shipped_plan(), precision)
    actual = heads_however_divided(runner, pixels, 30_000, 3, Level(100, 127, 4))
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


def small_network():
    nodes = (
        Conv("stem", IMAGE, 16, 4, 4),
        Conv("down", "stem", 16, stride=2),
        Conv("merged", "stem", 16, residual="down"),
        Conv("out", "merged", 3, 1, activation=None),
    )
    module = GraphModule(Graph(nodes, ("out",))).eval()
    return CpuNetwork(fold(module.graph, module.export([torch.rand(1, 3, 16, 16)])), "auto").native


@settings(max_examples=120)
@given(data=st.data())
def test_whatever_sizes_python_claims_the_core_runs_or_refuses_them(run_cpu, data):
    """Under the sanitizers, this shows that no size that it accepts reaches other memory."""

    def near(*sides):
        errors = st.sampled_from([0, 0, 0, 0, 0, 0, -1, -1, 1, -9, 2**40])
        return [side + data.draw(errors) for side in sides]

    rows, columns = near(9, 5, 9, 9), near(6, 3, 6, 6)
    level = _core.Level(rows=37, columns=26, step=1, layer_rows=rows, layer_columns=columns)
    try:
        (output,) = small_network().outputs(np.zeros((37, 26, 3), np.uint8), (level,), 200, 2)
    except ValueError as error:
        assert str(error).startswith("layer ")  # noqa: PT017
    else:
        assert output.shape == (rows[-1], columns[-1], 3)
        assert np.isfinite(output).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": 0}, "layer 0 does not convolve the image"),
        ({"residual": 0}, "layer 0 reads no earlier layer"),
        ({"weight": np.zeros((2, 1, 1, 3), np.float32)}, "layer 0 does not fit its input's"),
        ({"weight": np.zeros((2, 1, 1, 4), np.int8)}, "wrong form"),
        ({"weight": np.zeros((2, 1, 1, 4), np.int8), "scale": np.ones(2, "f")}, "no float32"),
        ({"bias": np.zeros(1, np.float32)}, "wrong form"),
        ({"kernel": (3, 3)}, "wrong form"),
        ({"stride": (0, 1)}, "wrong form"),
    ],
)
def test_the_core_refuses_a_layer_that_would_reach_other_memory(change, message):
    def network(**fields):
        layers = [_core.Layer.conv(**fields)]
        return _core.Network(layers=layers, sum_bits=0, input_scale=1, input_offset=0)

    fields = {"input": None, "channels": 2, "kernel": (1, 1), "stride": (1, 1), "padding": (0, 0)}
    fields |= {"is_output": True, "residual": None, "upsample_residual": False}
    fields |= {"weight": np.zeros((2, 1, 1, 4), np.float32), "bias": np.zeros(2, np.float32)}
    network(**fields)
    with pytest.raises(ValueError, match=message):
        network(**fields | change)

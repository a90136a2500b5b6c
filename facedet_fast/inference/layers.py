"""How each torch function that computes something becomes a node of the graph.

A rule takes the run, the name of the call, and then the function's own arguments, by torch's names.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import fx

from facedet_fast.graph import nodes
from facedet_fast.graph.folding import batch_norm_affine
from facedet_fast.graph.tensor_graph import Parameters
from facedet_fast.inference.builder import Feature, RunBuilder, Unsupported, constant_of
from facedet_fast.inference.layouts import looks_channels_last
from facedet_fast.inference.views import Expanded, Padded
from facedet_fast.ops.checks import integer, number, pair
from facedet_fast.ops.geometry import padding_sides

# torch multiplies by the rounded inverse of a factor, which for some larger ones skips a pixel.
_LARGEST_ZOOM = 8


def conv2d(
    run: RunBuilder,
    name: str,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Feature:
    padded = run.values.get(input)
    x, extra = padded if isinstance(padded, Padded) else (run.image(input), (0, 0, 0, 0))
    filters = run.array(weight)
    outputs, inputs, *kernel = filters.shape
    stride, dilation = pair("stride", stride, 1), pair("dilation", dilation, 1)
    own = padding_sides(padding, kernel, stride, dilation)
    top, left, bottom, right = (first + second for first, second in zip(own, extra, strict=True))
    if inputs * integer("groups", groups, 1) != x.channels or outputs % groups or not filters.size:
        raise Unsupported("its weights do not fit its input")
    node = nodes.Conv(
        name,
        x.name,
        outputs,
        kernel=tuple(kernel),
        stride=stride,
        activation=None,
        batch_norm=False,
        padding=(top, left, bottom, right),
        dilation=dilation,
        groups=groups,
    )
    parameters = Parameters(filters.transpose(0, 2, 3, 1), _vector(run, bias, outputs, 0))
    like = x._replace(is_pixel=x.is_pixel and not (top or left or bottom or right))
    layout = True if looks_channels_last(weight.meta["value"]) else None
    return run.add(node, like, layout, parameters)


def linear(run: RunBuilder, name: str, input: Any, weight: Any, bias: Any = None) -> Feature:
    x = run.values.get(input)
    if not isinstance(x, Feature) or not x.is_flat:
        raise Unsupported("it does not follow global pooling")
    matrix = run.array(weight)
    if matrix.shape[1:] != (x.channels,) or not matrix.size:
        raise Unsupported("its weights do not fit its input")
    node = nodes.Conv(name, x.name, len(matrix), kernel=1, activation=None, batch_norm=False)
    parameters = Parameters(matrix[:, None, None], _vector(run, bias, len(matrix), 0))
    return run.add(node, x, False, parameters)


def batch_norm(
    run: RunBuilder,
    name: str,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Feature:
    if training is not False or running_mean is None or running_var is None:
        raise Unsupported("it normalises by the batch's own statistics")
    x = run.feature(input)
    given = (running_mean, 0), (running_var, 1), (weight, 1), (bias, 0)
    mean, variance, gain, shift = (_vector(run, one, x.channels, default) for one, default in given)
    scale, shift = batch_norm_affine(mean, variance, gain, shift, number("eps", eps))
    return run.add(nodes.Affine(name, x.name), x, parameters=Parameters(scale, shift))


def activation(kind: str, run: RunBuilder, name: str, input: Any, inplace: bool = False) -> Feature:
    x = run.feature(input)
    return run.add(nodes.Affine(name, x.name, activation=kind), x)


def hardtanh(
    run: RunBuilder, name: str, input: Any, min_val: Any, max_val: Any, inplace: bool = False
) -> Feature:
    if (min_val, max_val) != (0, 6):
        raise Unsupported("its bounds are not 0 and 6")
    return activation("relu6", run, name, input)


def leaky_relu(
    run: RunBuilder, name: str, input: Any, negative_slope: Any = 0.01, inplace: bool = False
) -> Feature:
    x, slope = run.feature(input), number("negative_slope", negative_slope)
    return run.add(nodes.Affine(name, x.name, activation="leaky_relu", slope=slope), x)


def gelu(run: RunBuilder, name: str, input: Any, *, approximate: str = "none") -> Feature:
    if approximate != "none":
        raise Unsupported("it is the tanh approximation")
    return activation("gelu", run, name, input)


def add(run: RunBuilder, name: str, input: Any, other: Any) -> Feature:
    if _is_constant(input):
        input, other = other, input
    x = run.feature(input)
    if _is_constant(other):
        return _affine(run, name, x, shift=_per_channel(run, other, x))
    residual = run.feature(other)
    if x[1:] != residual[1:]:
        raise Unsupported("it broadcasts")
    return run.add(nodes.Affine(name, x.name, residual.name), x)


def mul(run: RunBuilder, name: str, input: Any, other: Any) -> Feature:
    if _is_constant(input) or isinstance(run.values.get(input), Expanded):
        input, other = other, input
    x = run.feature(input)
    if _is_constant(other):
        return _affine(run, name, x, scale=_per_channel(run, other, x))
    expanded = run.values.get(other)
    is_expanded = isinstance(expanded, Expanded) and expanded.like == x
    y = expanded.pixel if expanded and is_expanded else run.feature(other)
    for first, second in (x, y), (y, x):
        if run.nodes[second.name] == nodes.Affine(second.name, first.name, activation="sigmoid"):
            return run.add(nodes.Affine(name, first.name, activation="silu"), first)
        if second.is_pixel and (x.channels, x.is_flat) == (y.channels, y.is_flat):
            return run.add(nodes.ScaleChannels(name, first.name, second.name), first)
    raise Unsupported("neither factor is one value for each channel")


def sub(run: RunBuilder, name: str, input: Any, other: Any) -> Feature:
    x = run.feature(input)
    return _affine(run, name, x, shift=-_per_channel(run, other, x))


def div(run: RunBuilder, name: str, input: Any, other: Any) -> Feature:
    x = run.feature(input)
    return _affine(run, name, x, scale=1 / _per_channel(run, other, x))


def max_pool2d(
    run: RunBuilder,
    name: str,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Feature:
    if pair("dilation", dilation, 1) != (1, 1) or return_indices:
        raise Unsupported("it is dilated, or returns indices")
    x, window = run.image(input), _pool_window(kernel_size, stride, padding, ceil_mode)
    return run.add(nodes.MaxPool(name, x.name, *window), x._replace(is_pixel=False))


def avg_pool2d(
    run: RunBuilder,
    name: str,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Feature:
    x, window = run.image(input), _pool_window(kernel_size, stride, padding, ceil_mode)
    count_padding = count_include_pad is True and any(pair("padding", padding, 0))
    if divisor_override is not None or (ceil_mode and count_padding):
        raise Unsupported("its divisor is neither its window nor the part inside the image")
    node = nodes.AveragePool(name, x.name, *window, count_padding)
    return run.add(node, x._replace(is_pixel=False))


def adaptive_avg_pool2d(run: RunBuilder, name: str, input: Any, output_size: Any) -> Feature:
    if output_size not in (1, (1, 1), [1, 1]):
        raise Unsupported("its output is not one pixel")
    x = run.image(input)
    return run.add(nodes.GlobalAveragePool(name, x.name), x._replace(is_pixel=True))


def mean(run: RunBuilder, name: str, input: Any, dim: Any, keepdim: Any = False) -> Feature:
    if not isinstance(dim, tuple | list) or set(dim) not in ({2, 3}, {-2, -1}):
        raise Unsupported("it is not over the rows and columns")
    x = run.image(input)
    like = x._replace(is_pixel=True, is_flat=not keepdim)
    return run.add(nodes.GlobalAveragePool(name, x.name), like, False)


def interpolate(
    run: RunBuilder,
    name: str,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
) -> Feature:
    factors = scale_factor if isinstance(scale_factor, tuple | list) else (scale_factor,) * 2
    is_whole = all(factor in range(1, _LARGEST_ZOOM + 1) for factor in factors)
    if not is_whole or (size, mode, align_corners, antialias) != (None, "nearest", None, False):
        raise Unsupported('it is not "nearest" by a whole factor')
    x, (rows, columns) = run.image(input), factors
    node = nodes.Upsample(name, x.name, (int(rows), int(columns)))
    return run.add(node, x._replace(is_pixel=False))


def cat(run: RunBuilder, name: str, tensors: Any, dim: Any = 0) -> Feature:
    if dim != 1 or not isinstance(tensors, tuple | list):
        raise Unsupported("it is not along the channels")
    features = [run.feature(tensor) for tensor in tensors]
    if len({feature.is_flat for feature in features}) != 1:
        raise Unsupported("its inputs differ in rank")
    parts = tuple(nodes.Channels(feature.name, 0, feature.channels) for feature in features)
    layout = tuple(feature.name for feature in features)
    return run.add(nodes.GatherChannels(name, parts), features[0], layout)


def _pool_window(
    kernel_size: Any, stride: Any, padding: Any, ceil_mode: Any
) -> tuple[tuple[int, int], tuple[int, int], nodes.Padding, bool]:
    kernel, (rows, columns) = pair("kernel_size", kernel_size, 1), pair("padding", padding, 0)
    if 2 * rows > kernel[0] or 2 * columns > kernel[1]:
        raise Unsupported("its padding is more than half its window")
    stride = kernel if stride in (None, (), []) else pair("stride", stride, 1)
    return kernel, stride, (rows, columns, rows, columns), bool(ceil_mode)


def _is_constant(argument: Any) -> bool:
    return not isinstance(argument, fx.Node) or constant_of(argument) is not None


def _vector(run: RunBuilder, argument: Any, length: int, default: float) -> np.ndarray:
    vector = np.full(length, default, np.float32) if argument is None else run.array(argument)
    if vector.shape != (length,):
        raise Unsupported("its weights do not fit its input")
    return vector


def _per_channel(run: RunBuilder, argument: Any, x: Feature) -> np.ndarray:
    """Return a number, or a constant that broadcasts against `x`, as one value for each channel."""
    if not _is_constant(argument):
        raise Unsupported("its second argument depends on the input")
    is_number = isinstance(argument, int | float)
    values = np.float32(argument) if is_number else run.array(argument)
    try:
        shape = (1, x.channels) if x.is_flat else (1, x.channels, 1, 1)
        return np.broadcast_to(values, shape).flatten()
    except ValueError:
        raise Unsupported("its constant is not one value for each channel") from None


def _affine(run: RunBuilder, name: str, x: Feature, scale: Any = 1, shift: Any = 0) -> Feature:
    scale, shift = (np.full(x.channels, values, np.float32) for values in (scale, shift))
    return run.add(nodes.Affine(name, x.name), x, parameters=Parameters(scale, shift))


LAYER_RULES: dict[str, Callable[..., Feature]] = {
    **{
        kind: partial(activation, kind)
        for kind in ("relu", "relu6", "hardswish", "silu", "sigmoid", "hardsigmoid")
    },
    "adaptive_avg_pool2d": adaptive_avg_pool2d,
    "add": add,
    "avg_pool2d": avg_pool2d,
    "batch_norm": batch_norm,
    "cat": cat,
    "concat": cat,
    "concatenate": cat,
    "conv2d": conv2d,
    "div": div,
    "gelu": gelu,
    "hardtanh": hardtanh,
    "interpolate": interpolate,
    "leaky_relu": leaky_relu,
    "linear": linear,
    "max_pool2d": max_pool2d,
    "mean": mean,
    "mul": mul,
    "sub": sub,
    "truediv": div,
}

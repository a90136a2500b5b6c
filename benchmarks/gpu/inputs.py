"""The shared workloads, as the GPU benchmarks take them."""

import itertools

import torch

from facedet_fast.profiling.workloads import LAYERS, make_boxes

# Each layer is a compilation for every precision and format, so these stand for the rest.
_CHOSEN = (
    "resnet-stem",
    "resnet-3x3-64",
    "resnet-3x3-256",
    "resnet-3x3-strided",
    "resnet-1x1-expand",
    "mobilenet-1x1-24",
    "mobilenet-depthwise",
)
LARGE_LAYERS = {f"{name} x 64": LAYERS[name]._replace(batch=64) for name in _CHOSEN}
SMALL_LAYERS = {name: LAYERS[name] for name in (*_CHOSEN, "demo-one-window", "demo-256-windows")}
FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}
DTYPES = {"TF32": torch.float32, "float16": torch.float16}
THRESHOLD = 0.45


def detections(layout, count, device, seed):
    return tuple(torch.from_numpy(array).to(device) for array in make_boxes(layout, count, seed))


def varied_detections(layout, count, device):
    """Four scenes whose counts differ, as a detector's do, and average `count`."""
    counts = [count + share * count // 100 for share in (-7, 2, -2, 7)]
    return [detections(layout, size, device, seed) for seed, size in enumerate(counts)]


def in_turn(function, inputs):
    """Each call of the result takes the next of `inputs`."""
    rotating = itertools.cycle(inputs)
    return lambda: function(*next(rotating))


def whole_layer(layer, precision, memory_format, device, shrink):
    """The input, weight and bias, and the options.

    Every precision sums their small whole numbers exactly, so a check can be tight. Tensor cores
    draw less power on such numbers and run faster, so refill them before timing.
    """
    channels = {"inputs": 4, "outputs": 4, "groups": min(layer.groups, 4)}
    layer = shrink(layer, layer._replace(batch=1, side=6, **channels))
    shapes = (
        (layer.batch, layer.inputs, layer.side, layer.side),
        (layer.outputs, layer.inputs // layer.groups, layer.kernel, layer.kernel),
    )
    kind = {"dtype": DTYPES[precision], "device": device}
    tensors = [torch.empty(shape, memory_format=FORMATS[memory_format], **kind) for shape in shapes]
    tensors.append(torch.empty(layer.outputs, **kind))
    torch.manual_seed(0)
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}
    return [tensor.random_(-2, 3) for tensor in tensors], options

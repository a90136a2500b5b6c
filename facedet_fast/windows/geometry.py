"""The lab's arithmetic: windows, output sizes, receptive fields and the cost of a network."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from facedet_fast.ops.checks import integer
from facedet_fast.ops.geometry import output_size


def windows_along(size: int, window: int = 32, stride: int = 4) -> int:
    """How many windows fit along one side."""
    return max(output_size(size, integer("window", window, 1), integer("stride", stride, 1)), 0)


def scaled_size(height: int, width: int, scale: float) -> tuple[int, int]:
    """An image's size at one level of the pyramid: each side is rounded down."""
    return int(height * scale), int(width * scale)


def window_count(
    height: int, width: int, window: int = 32, stride: int = 4, scales: Iterable[float] = (1.0,)
) -> int:
    """The windows of an image, over every level of its pyramid."""
    sizes = [scaled_size(height, width, scale) for scale in scales]
    return sum(
        windows_along(h, window, stride) * windows_along(w, window, stride) for h, w in sizes
    )


def receptive_field(layers: Iterable[Sequence[int]]) -> tuple[int, int]:
    """The side that one output sees, and the step between outputs, in input pixels.

    Each layer is (kernel, stride) or (kernel, stride, dilation).
    """
    field = jump = 1
    for kernel, stride, *dilation in layers:
        field += (kernel - 1) * (dilation[0] if dilation else 1) * jump
        jump *= stride
    return field, jump


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def multiply_adds(module: nn.Module, input_shape: Sequence[int]) -> int:
    """Those of the convolutions and linear layers, in one forward pass."""
    shapes_only = copy.deepcopy(module).eval().to("meta", torch.float32)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        shapes_only(torch.empty(tuple(input_shape), device="meta", dtype=torch.float32))
    return counter.get_total_flops() // 2

"""The arithmetic of windows, output sizes, receptive fields and the cost of a network."""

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
    """Count the windows of an image, over every level of its pyramid.

    Args:
        height, width: the image's, in pixels.
        window, stride: the side of a window, and the step between two.
        scales: the levels' sizes, relative to the image. Their sides are rounded down.

    Returns:
        The number of windows. A level that is smaller than a window has none.

    Raises:
        ValueError: if `window` or `stride` is below 1.

    Example:
        >>> window_count(224, 224, 32, 4, scales=(1, 0.8, 0.6, 0.5, 0.4))
        5112
    """
    sizes = [scaled_size(height, width, scale) for scale in scales]
    return sum(
        windows_along(h, window, stride) * windows_along(w, window, stride) for h, w in sizes
    )


def receptive_field(layers: Iterable[Sequence[int]]) -> tuple[int, int]:
    """How much of the input one output of a stack of layers sees.

    Args:
        layers: each is (kernel, stride) or (kernel, stride, dilation), from the input on.

    Returns:
        The side that one output sees, and the step between outputs, in input pixels.

    Example:
        >>> receptive_field([(3, 2)] * 4)
        (31, 16)
    """
    field = jump = 1
    for kernel, stride, *dilation in layers:
        field += (kernel - 1) * (dilation[0] if dilation else 1) * jump
        jump *= stride
    return field, jump


def parameter_count(module: nn.Module) -> int:
    """Count a module's parameters.

    Args:
        module: any module.

    Returns:
        Their elements. A parameter that several layers share counts once.

    Example:
        >>> parameter_count(nn.Conv2d(64, 64, 3))
        36928
    """
    return sum(parameter.numel() for parameter in module.parameters())


def multiply_adds(module: nn.Module, input_shape: Sequence[int]) -> int:
    """Count the arithmetic of one forward pass, without doing it.

    Args:
        module: one that runs on the meta device. It is left as it is.
        input_shape: such as (B, C, H, W).

    Returns:
        The multiply-adds of its convolutions and linear layers.

    Raises:
        RuntimeError: if the module does not take that shape.

    Example:
        >>> multiply_adds(nn.Conv2d(64, 64, 3, padding=1), (1, 64, 56, 56))
        115605504
    """
    shapes_only = copy.deepcopy(module).eval().to("meta", torch.float32)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        shapes_only(torch.empty(tuple(input_shape), device="meta", dtype=torch.float32))
    return counter.get_total_flops() // 2

"""Training-mode BatchNorm, a residual and a ReLU as one op, for channels_last tensors on the CPU.

torch reads and writes the activations about twice as often for the three apart. Here the ReLU's
mask is recomputed, so the backward pass does not read the result either.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.compiling import cached_njit
from facedet_fast.training.intrinsics import narrow, widen
from facedet_fast.training.workers import give_numba_torchs_threads

# Sums are taken in this many fixed parts, so that they do not depend on the thread count.
_PARTS = 16
# A line is this many pixels. Per-channel values are repeated to its length, so each loop is flat.
_LINE_PIXELS = 8
_SCALE, _SHIFT, _MEAN, _INVERSE_DEVIATION = range(4)  # the lines that the forward pass leaves


def batch_norm_relu(
    input: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None, relu: bool
) -> Tensor:
    """Return `norm(input) + residual`, through a ReLU if `relu`, and update `norm`'s statistics.

    `input` and `residual` are float32 or bfloat16 [B,C,H,W].
    """
    give_numba_torchs_threads()
    return _BatchNormRelu.apply(input, norm.weight, norm.bias, residual, norm, relu)


def elements_of(tensor: Tensor) -> np.ndarray:
    """Return [B,C,H,W] as a flat array in channels_last order, with bfloat16 as its bits."""
    array = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.detach()
    return array.numpy().transpose(0, 2, 3, 1).ravel()


class _BatchNormRelu(torch.autograd.Function):
    """An empty array stands for no residual, so that one compiled kernel serves both cases."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        norm: Any,
        relu: bool,
    ) -> Tensor:
        x = elements_of(input)
        added = x[:0] if residual is None else elements_of(residual)
        result = torch.empty_like(input, memory_format=torch.channels_last)
        floor = np.float32(0 if relu else -np.inf)
        learnt = weight.detach().numpy(), bias.detach().numpy()
        running = norm.running_mean.numpy(), norm.running_var.numpy()
        lines = _forward(
            elements_of(result), x, added, floor, *learnt, *running, norm.momentum, norm.eps
        )
        norm.num_batches_tracked.numpy()[...] += 1
        ctx.operands = x, added, floor, lines
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, added, floor, lines = ctx.operands
        del ctx.operands  # or the activations would live as long as the loss does
        input_grad = torch.empty_like(grad, memory_format=torch.channels_last)
        residual_grad = torch.empty_like(input_grad) if len(added) else None
        dx = elements_of(input_grad)
        d_added = dx[:0] if residual_grad is None else elements_of(residual_grad)
        learnt = _backward(dx, d_added, elements_of(grad), x, added, floor, lines)
        return input_grad, *map(torch.from_numpy, learnt), residual_grad, None, None


@numba.njit(inline="always")
def _line_starts(part: int, total: int, line: int) -> range:
    lines = -(-total // line)
    return range(lines * np.int64(part) // _PARTS * line, lines * (part + 1) // _PARTS * line, line)


@numba.njit
def _zeroed_sums(line: int) -> np.ndarray:
    """Apart from the parallel kernels, which would start their threads for this too."""
    return np.zeros((2, _PARTS, line), np.float32)


@numba.njit
def _channel_total(sums: np.ndarray, channel: int) -> float:
    """Add up one channel of [parts,line]."""
    total, flat = 0.0, sums.ravel()
    for i in range(channel, len(flat), sums.shape[1] // _LINE_PIXELS):
        total += flat[i]
    return total


@numba.njit(inline="always")
def _activation(x: np.ndarray, added: np.ndarray, lines: np.ndarray, i: int) -> np.float32:
    """The value before the ReLU. The compiler lifts the test out of the loop."""
    value = widen(x[i]) * lines[_SCALE, i] + lines[_SHIFT, i]
    return value + widen(added[i]) if len(added) else value


@cached_njit(parallel=True, fastmath={"contract"})
def _forward(
    result: np.ndarray,
    input: np.ndarray,
    residual: np.ndarray,
    floor: float,
    weight: np.ndarray,
    bias: np.ndarray,
    running_mean: np.ndarray,
    running_variance: np.ndarray,
    momentum: float,
    epsilon: float,
) -> np.ndarray:
    """Fill `result`, update the running statistics, and return the lines of constants."""
    channels = len(weight)
    line, count = channels * _LINE_PIXELS, len(input) // channels
    lines, sums = np.empty((4, line), np.float32), _zeroed_sums(line)
    # Sums about the running mean lose no digits to a large offset.
    for i in range(line):
        lines[_MEAN, i] = running_mean[i % channels]
    for part in numba.prange(_PARTS):
        pivot, first, second = lines[_MEAN], sums[0, part], sums[1, part]
        for start in _line_starts(part, len(input), line):
            x = input[start : start + line]
            for i in range(len(x)):
                centred = widen(x[i]) - pivot[i]
                first[i] += centred
                second[i] += centred * centred

    for channel in range(channels):
        offset = _channel_total(sums[0], channel) / count
        variance = max(_channel_total(sums[1], channel) / count - offset**2, 0.0)
        mean, inverse_deviation = running_mean[channel] + offset, (variance + epsilon) ** -0.5
        scale = weight[channel] * inverse_deviation
        for i in range(channel, line, channels):
            lines[_SCALE, i], lines[_SHIFT, i] = scale, bias[channel] - mean * scale
            lines[_MEAN, i], lines[_INVERSE_DEVIATION, i] = mean, inverse_deviation
        unbiased_variance = variance * count / max(count - 1, 1)
        running_mean[channel] += momentum * offset
        running_variance[channel] += momentum * (unbiased_variance - running_variance[channel])

    for part in numba.prange(_PARTS):
        for start in _line_starts(part, len(input), line):
            stop = start + line
            y, x, added = result[start:stop], input[start:stop], residual[start:stop]
            for i in range(len(x)):
                value = _activation(x, added, lines, i)
                y[i] = narrow(floor if value < floor else value, y)
    return lines


@cached_njit(parallel=True, fastmath={"contract"})
def _backward(
    input_grad: np.ndarray,
    residual_grad: np.ndarray,
    grad: np.ndarray,
    input: np.ndarray,
    residual: np.ndarray,
    floor: float,
    lines: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the first two, and return the gradients of the weight and the bias."""
    line = lines.shape[1]
    channels = line // _LINE_PIXELS
    count, sums = len(input) // channels, _zeroed_sums(line)
    for part in numba.prange(_PARTS):
        plain, weighted = sums[0, part], sums[1, part]
        for start in _line_starts(part, len(input), line):
            stop = start + line
            dy, x, added = grad[start:stop], input[start:stop], residual[start:stop]
            for i in range(len(x)):
                passed = widen(dy[i]) * np.float32(_activation(x, added, lines, i) > floor)
                plain[i] += passed
                weighted[i] += passed * (widen(x[i]) - lines[_MEAN, i])

    weight_grad, bias_grad = np.empty(channels, np.float32), np.empty(channels, np.float32)
    # What the gradient loses through the batch's mean, and through its variance.
    by_mean, by_variance = np.empty(line, np.float32), np.empty(line, np.float32)
    for channel in range(channels):
        scale, inverse_deviation = lines[_SCALE, channel], lines[_INVERSE_DEVIATION, channel]
        bias_grad[channel] = _channel_total(sums[0], channel)
        weight_grad[channel] = _channel_total(sums[1], channel) * inverse_deviation
        for i in range(channel, line, channels):
            by_mean[i] = scale * bias_grad[channel] / count
            by_variance[i] = scale * weight_grad[channel] * inverse_deviation / count

    for part in numba.prange(_PARTS):
        for start in _line_starts(part, len(input), line):
            stop = start + line
            dy, x, added = grad[start:stop], input[start:stop], residual[start:stop]
            dx, d_added = input_grad[start:stop], residual_grad[start:stop]
            for i in range(len(x)):
                passed = widen(dy[i]) * np.float32(_activation(x, added, lines, i) > floor)
                lost = by_mean[i] + by_variance[i] * (widen(x[i]) - lines[_MEAN, i])
                dx[i] = narrow(passed * lines[_SCALE, i] - lost, dx)
                if len(added):
                    d_added[i] = narrow(passed, dx)
    return weight_grad, bias_grad

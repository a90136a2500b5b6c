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

# Sums are taken in this many fixed parts, so that they do not depend on the thread count.
_PARTS = 16
# A line is this many pixels. Per-channel values are repeated to its length, so each loop is flat.
_LINE_PIXELS = 8


def batch_norm_relu(
    input: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None, relu: bool
) -> Tensor:
    """Return `norm(input) + residual`, through a ReLU if `relu`, and update `norm`'s statistics.

    `input` and `residual` are float32 or bfloat16 [B,C,H,W].
    """
    return _BatchNormRelu.apply(input, norm.weight, norm.bias, residual, norm, relu)


def elements_of(tensor: Tensor) -> np.ndarray:
    """Return [B,C,H,W] as a flat array in channels_last order, with bfloat16 as its bits."""
    flat = tensor.detach().permute(0, 2, 3, 1).reshape(-1).contiguous()
    return (flat.view(torch.int16) if flat.dtype == torch.bfloat16 else flat).numpy()


class _BatchNormRelu(torch.autograd.Function):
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
        x, added = elements_of(input), _elements_or_none(residual, input)
        count = len(x) // len(weight)
        # Sums about the running mean lose no digits to a large offset.
        running_mean, running_variance = norm.running_mean.numpy(), norm.running_var.numpy()
        offset, square = _totals(_sum_moments(x, _lines(running_mean))) / count
        mean, variance = running_mean + offset, (square - offset**2).clip(0)
        inverse_deviation = (variance + norm.eps) ** -0.5
        scale = weight.detach().numpy() * inverse_deviation
        affine = _lines(scale, bias.detach().numpy() - mean * scale, mean)
        result = torch.empty_like(input, memory_format=torch.channels_last)
        floor = np.float32(0 if relu else -np.inf)
        _normalize(elements_of(result), x, added, affine, floor)

        unbiased_variance = variance * count / max(count - 1, 1)
        running_mean += norm.momentum * offset
        running_variance += norm.momentum * (unbiased_variance - running_variance)
        norm.num_batches_tracked.numpy()[...] += 1
        ctx.save_for_backward(input, residual)
        ctx.constants = affine, floor, scale, inverse_deviation, count
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        input, residual = ctx.saved_tensors
        affine, floor, scale, inverse_deviation, count = ctx.constants
        operands = elements_of(grad), elements_of(input), _elements_or_none(residual, input)
        bias_grad, centred_sum = _totals(_sum_gradients(*operands, affine, floor))
        weight_grad = centred_sum * inverse_deviation
        # What the gradient loses through the batch's mean, and through its variance.
        through = _lines(scale * bias_grad, scale * weight_grad * inverse_deviation) / count
        input_grad = torch.empty_like(input, memory_format=torch.channels_last)
        residual_grad = None if residual is None else torch.empty_like(input_grad)
        results = elements_of(input_grad), _elements_or_none(residual_grad, input)
        _backpropagate(*results, *operands, affine, through, floor)
        parameter_grads = (torch.from_numpy(a.astype(np.float32)) for a in (weight_grad, bias_grad))
        return input_grad, *parameter_grads, residual_grad, None, None


def _elements_or_none(tensor: Tensor | None, like: Tensor) -> np.ndarray:
    """An empty array stands for none, so that one compiled kernel serves both cases."""
    return elements_of(like[:0] if tensor is None else tensor)


def _lines(*per_channel: np.ndarray) -> np.ndarray:
    return np.tile(np.array(per_channel, np.float32), _LINE_PIXELS)


def _totals(sums: np.ndarray) -> np.ndarray:
    """Add up [2,parts,line] by channel."""
    return sums.reshape(2, _PARTS * _LINE_PIXELS, -1).sum(axis=1, dtype=np.float64)


@numba.njit(inline="always")
def _line_starts(part: int, total: int, line: int) -> range:
    lines = -(-total // line)
    return range(lines * np.int64(part) // _PARTS * line, lines * (part + 1) // _PARTS * line, line)


@cached_njit(parallel=True, fastmath={"contract"})
def _sum_moments(input: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    line = pivots.shape[1]
    sums = np.empty((2, _PARTS, line), np.float32)
    for part in numba.prange(_PARTS):
        pivot, first, second = pivots[0], sums[0, part], sums[1, part]
        for i in range(line):
            first[i] = second[i] = 0
        for start in _line_starts(part, len(input), line):
            x = input[start : start + line]
            for i in range(len(x)):
                centred = widen(x[i]) - pivot[i]
                first[i] += centred
                second[i] += centred * centred
    return sums


@numba.njit(inline="always")
def _activation(x: np.ndarray, added: np.ndarray, affine: np.ndarray, i: int) -> np.float32:
    """The value before the ReLU. The compiler lifts the test out of the loop."""
    value = widen(x[i]) * affine[0, i] + affine[1, i]
    return value + widen(added[i]) if len(added) else value


@cached_njit(parallel=True, fastmath={"contract"})
def _normalize(
    result: np.ndarray, input: np.ndarray, residual: np.ndarray, affine: np.ndarray, floor: float
) -> None:
    line = affine.shape[1]
    for part in numba.prange(_PARTS):
        for start in _line_starts(part, len(input), line):
            stop = start + line
            y, x, added = result[start:stop], input[start:stop], residual[start:stop]
            for i in range(len(x)):
                value = _activation(x, added, affine, i)
                y[i] = narrow(floor if value < floor else value, y)


@cached_njit(parallel=True, fastmath={"contract"})
def _sum_gradients(
    grad: np.ndarray, input: np.ndarray, residual: np.ndarray, affine: np.ndarray, floor: float
) -> np.ndarray:
    line = affine.shape[1]
    sums = np.empty((2, _PARTS, line), np.float32)
    for part in numba.prange(_PARTS):
        plain, weighted = sums[0, part], sums[1, part]
        for i in range(line):
            plain[i] = weighted[i] = 0
        for start in _line_starts(part, len(input), line):
            stop = start + line
            dy, x, added = grad[start:stop], input[start:stop], residual[start:stop]
            for i in range(len(x)):
                passed = widen(dy[i]) * np.float32(_activation(x, added, affine, i) > floor)
                plain[i] += passed
                weighted[i] += passed * (widen(x[i]) - affine[2, i])
    return sums


@cached_njit(parallel=True, fastmath={"contract"})
def _backpropagate(
    input_grad: np.ndarray,
    residual_grad: np.ndarray,
    grad: np.ndarray,
    input: np.ndarray,
    residual: np.ndarray,
    affine: np.ndarray,
    through: np.ndarray,
    floor: float,
) -> None:
    line = affine.shape[1]
    for part in numba.prange(_PARTS):
        for start in _line_starts(part, len(input), line):
            stop = start + line
            dy, x, added = grad[start:stop], input[start:stop], residual[start:stop]
            dx, d_added = input_grad[start:stop], residual_grad[start:stop]
            for i in range(len(x)):
                passed = widen(dy[i]) * np.float32(_activation(x, added, affine, i) > floor)
                lost = through[0, i] + through[1, i] * (widen(x[i]) - affine[2, i])
                dx[i] = narrow(passed * affine[0, i] - lost, dx)
                if len(added):
                    d_added[i] = narrow(passed, dx)

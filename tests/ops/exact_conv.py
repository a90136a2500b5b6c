"""Sums of small whole numbers are exact in any order, so our bits must match torch's."""

from math import nan

import torch
import torch.nn.functional as F

from facedet_fast import conv2d_unfold

FORMATS = [torch.contiguous_format, torch.channels_last]


def whole_numbers(shape, rng, dtype=torch.bfloat16):
    """In either memory format, or as a slice of a tensor whose other elements are NaN."""
    values = torch.randint(-4, 5, tuple(shape)).to(dtype)
    memory_format = FORMATS[rng.integers(2)]
    if rng.random() < 0.7:
        return values.to(memory_format=memory_format)
    dim, step = int(rng.integers(4)), int(rng.integers(1, 3))
    sizes = list(shape)
    sizes[dim] = sizes[dim] * step + 1
    larger = torch.full(sizes, nan, dtype=dtype).to(memory_format=memory_format)
    return larger[(slice(None),) * dim + (slice(1, None, step),)].copy_(values)


def with_gradients(convolve, image, weight, bias, grad, *options, **keywords):
    operands = image.detach().requires_grad_(), weight.detach().requires_grad_()
    result = convolve(*operands, bias, *options, **keywords)
    return result, *torch.autograd.grad(result, operands, grad)


def assert_rounded_once(tensors, *options):
    ours = with_gradients(conv2d_unfold, *tensors, *options, algorithm="im2col")
    wide = (None if tensor is None else tensor.double().contiguous() for tensor in tensors)
    for value, exact in zip(ours, with_gradients(F.conv2d, *wide, *options), strict=True):
        torch.testing.assert_close(value, exact.to(value.dtype), atol=0, rtol=0, equal_nan=True)

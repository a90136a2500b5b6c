"""Runs torch's OpInfo samples for conv2d and unfold through our ops, and prints how many."""

from functools import partial

import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing._internal.common_methods_invocations import op_db

from facedet_fast import conv2d_unfold, im2col

OURS = {"nn.functional.conv2d": conv2d_unfold, "nn.functional.unfold": im2col}


def call_with(op, arguments, options, *tensors):
    """`op` on `arguments`, with these in place of its tensors."""
    remaining = iter(tensors)
    return op(*(next(remaining) if torch.is_tensor(a) else a for a in arguments), **options)


def check_sample(ours, torchs, sample):
    arguments = sample.input, *sample.args
    tensors = [argument for argument in arguments if torch.is_tensor(argument)]
    function = partial(call_with, ours, arguments, sample.kwargs)
    result, expected = function(*tensors), torchs(*arguments, **sample.kwargs)
    torch.testing.assert_close(result, expected)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(result, tensors, grad), torch.autograd.grad(expected, tensors, grad)
    )
    gradcheck(function, tensors, fast_mode=True, check_batched_grad=True)
    gradgradcheck(function, tensors, fast_mode=True, check_batched_grad=True)


torch.manual_seed(0)
for info in op_db:
    if info.name in OURS:
        samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
        for sample in samples:
            check_sample(OURS[info.name], info.op, sample)
            check_sample(OURS[info.name], info.op, sample.noncontiguous())
        print(len(samples))

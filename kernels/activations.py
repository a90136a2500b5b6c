"""The activations that a convolution can fuse. NaN passes through each."""

import triton
import triton.language as tl


@triton.jit
def _relu6(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))


@triton.jit
def activate(x: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif NAME == "relu6":
        x = _relu6(x)
    elif NAME == "leaky_relu":
        x = tl.where(x < 0, x * 0.01, x)
    elif NAME == "hardswish":
        x = x * _relu6(x + 3) / 6
    elif NAME == "silu":
        x = x / (1 + tl.exp(-x))
    elif NAME == "sigmoid":
        x = 1 / (1 + tl.exp(-x))
    else:
        tl.static_assert(NAME is None, "unknown activation")
    return x

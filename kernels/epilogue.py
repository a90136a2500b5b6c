"""What a convolution fuses into its store: bias, shortcut and activation. NaN passes through."""

import triton
import triton.language as tl

from facedet_fast.kernels.taps import aligned, element


@triton.jit
def _relu6(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))


@triton.jit
def _activate(x: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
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


@triton.jit
def finish(
    total: tl.tensor,
    target: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    shortcut_strides: tl.tuple,
    channel: tl.tensor,
    place: tl.tuple,
    channel_present: tl.tensor,
    pixel_present: tl.tensor,
    RUN: tl.constexpr,
    SHORTCUT_SHIFT: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    present = channel_present & pixel_present
    if bias is not None:
        total += tl.load(bias + channel, channel_present, 0.0).to(total.dtype)
    if shortcut is not None:
        coarse = place[0], place[1] >> SHORTCUT_SHIFT, place[2] >> SHORTCUT_SHIFT
        added = element(shortcut, aligned(shortcut_strides, RUN), channel, coarse)
        total += tl.load(added, present, 0.0).to(total.dtype)
    tl.store(target, _activate(total, ACTIVATION), present)

"""A plan in 8-bit integers: unsigned activations and signed weights, each scaled by channel."""

from typing import NamedTuple

import numpy as np

from facedet_fast.detector.layers import IMAGE, PIXEL_MEAN, PIXEL_SCALE
from facedet_fast.detector.plan import Plan

# A channel that was nearly silent in calibration may not be on other photographs. Finer steps
# for it would also make the weights that read it coarser.
_LOWEST_CEILING_SHARE = 0.5
# Clipping an activation costs far more than coarser steps do.
_HEADROOM = 1.4
# 255 * 128 fits in 16 bits, and rounding may add one to each of the eight weights of such a sum.
_SHORT_SUM_LIMIT = 128 - 8


class Quantized(NamedTuple):
    """A layer's result, in its own steps, is `sum * scale + bias + shortcut * shortcut_scale`."""

    weight: np.ndarray  # int8 [outputs,inputs,kernel,kernel]
    bias: np.ndarray
    scale: np.ndarray
    shortcut_scale: np.ndarray | None


def can_quantize(plan: Plan) -> bool:
    """Whether every activation is unsigned, and it and each row of the stem fill whole vectors."""
    return plan.layers[0].kernel == plan.layers[0].stride == 4 and all(
        layer.kind == "head" or (layer.kind == "relu" and layer.channels % 16 == 0)
        for layer in plan.layers
    )


def quantize(plan: Plan, sum_bits: int) -> dict[str, Quantized]:
    """Return each layer by name, for sums of 32 or 16 bits. The first reads pixels as they are."""
    steps = {IMAGE: np.full(3, 1 / PIXEL_SCALE, np.float32)}
    quantized = {}
    for layer in plan.layers:
        weight, bias, ceiling = plan.folded[layer.name]
        weight = weight * steps[layer.source][:, None, None]
        unit = np.maximum(_units(weight, sum_bits), 1e-20)
        weight /= unit[:, None, None, None]
        integers = _rounded(weight)
        if layer.source == IMAGE:
            bias = bias - PIXEL_MEAN * unit * integers.sum(axis=(1, 2, 3), dtype=np.float32)
        step = steps[layer.name] = np.ones_like(bias) if ceiling is None else _steps(ceiling)
        shortcut_scale = steps[layer.shortcut] / step if layer.shortcut else None
        quantized[layer.name] = Quantized(integers, bias / step, unit / step, shortcut_scale)
    return quantized


def _units(weight: np.ndarray, sum_bits: int) -> np.ndarray:
    """Return each filter's finest step with which no input can overflow a sum."""
    if sum_bits == 32:
        return np.abs(weight).max(axis=(1, 2, 3)) / np.float32(127)
    padded = np.pad(weight.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -weight.shape[1] % 4)])
    # The low pairs of four words share one sum, and their high pairs another.
    members = np.float32(np.arange(16)[:, None] // 2 % 2 == (0, 1))
    sixteens = padded.reshape(len(weight), -1, 16)
    of_one_sign = (np.abs(sixteens) @ members + np.abs(sixteens @ members)) / 2
    return of_one_sign.max(axis=(1, 2)) / np.float32(_SHORT_SUM_LIMIT)


def _rounded(weight: np.ndarray) -> np.ndarray:
    """Carries each tap's error to the next. Neighbouring pixels are alike, so the errors cancel."""
    integers = np.empty(weight.shape, np.int8)
    carried = np.zeros(weight.shape[:2], np.float32)
    for row in range(weight.shape[2]):
        for column in range(weight.shape[3])[:: -1 if row % 2 else 1]:
            carried += weight[:, :, row, column]
            rounded = integers[:, :, row, column] = np.rint(carried).clip(-127, 127)
            carried -= rounded
    return integers


def _steps(ceiling: np.ndarray) -> np.ndarray:
    lowest = max(_LOWEST_CEILING_SHARE * float(ceiling.max()), 1e-6)
    return np.maximum(ceiling, lowest) * np.float32(_HEADROOM / 255)

"""A plan in 8-bit integers: unsigned activations and signed weights, each scaled by channel."""

from typing import NamedTuple

import numpy as np

from facedet_fast.detector.layers import IMAGE, PIXEL_MEAN, PIXEL_SCALE
from facedet_fast.detector.plan import Plan

# A channel that was nearly silent in calibration may not be on other photographs.
_LOWEST_CEILING_SHARE = 0.1
# Clipping an activation costs far more than coarser steps do.
_HEADROOM = 1.4


class Quantized(NamedTuple):
    """A layer's result, in its own steps, is `sum * scale + bias + shortcut * shortcut_scale`."""

    weight: np.ndarray  # int8 [outputs,inputs,kernel,kernel]
    bias: np.ndarray
    scale: np.ndarray
    shortcut_scale: np.ndarray | None


def can_quantize(plan: Plan) -> bool:
    """Whether every activation is unsigned and fills whole vectors, and no pixel is padding."""
    return plan.layers[0].padding == 0 and all(
        layer.kind == "head" or (layer.kind == "relu" and layer.channels % 16 == 0)
        for layer in plan.layers
    )


def quantize(plan: Plan) -> dict[str, Quantized]:
    """Return each layer by name. The first reads the pixels as they are."""
    steps = {IMAGE: np.full(3, 1 / PIXEL_SCALE, np.float32)}
    quantized = {}
    for layer in plan.layers:
        weight, bias, ceiling = plan.folded[layer.name]
        weight = weight * steps[layer.source][:, None, None]
        unit = np.maximum(np.abs(weight).max(axis=(1, 2, 3)), 1e-20) / np.float32(127)
        weight /= unit[:, None, None, None]
        integers = _rounded(weight)
        if layer.source == IMAGE:
            bias = bias - PIXEL_MEAN * unit * integers.sum(axis=(1, 2, 3), dtype=np.float32)
        step = steps[layer.name] = np.ones_like(bias) if ceiling is None else _steps(ceiling)
        shortcut_scale = steps[layer.shortcut] / step if layer.shortcut else None
        quantized[layer.name] = Quantized(integers, bias / step, unit / step, shortcut_scale)
    return quantized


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

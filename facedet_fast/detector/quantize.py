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
_LARGEST_FACTOR = 16  # 32 bits then hold the sums of 3x3 layers with up to 3,600 channels


class Quantized(NamedTuple):
    """A layer's result, in its own steps, is `sum * scale + bias + shortcut * shortcut_scale`."""

    weight: np.ndarray  # int8 [outputs,inputs,kernel,kernel]
    bias: np.ndarray
    scale: np.ndarray
    shortcut_scale: np.ndarray | None
    factors: np.ndarray | None  # for 16-bit sums: int16 [outputs,runs of 16 weights,2]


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
        unit, integers, factors = (_for_wide_sums if sum_bits == 32 else _for_short_sums)(weight)
        if layer.source == IMAGE:
            totals = whole_weight(integers, factors).sum(axis=(1, 2, 3), dtype=np.float32)
            bias = bias - PIXEL_MEAN * unit * totals
        step = steps[layer.name] = np.ones_like(bias) if ceiling is None else _steps(ceiling)
        shortcut_scale = steps[layer.shortcut] / step if layer.shortcut else None
        quantized[layer.name] = Quantized(
            integers, bias / step, unit / step, shortcut_scale, factors
        )
    return quantized


def whole_weight(weight: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
    """Return a layer's integers times their factors."""
    return weight if factors is None else weight * _by_weight(factors, weight.shape)


def _for_wide_sums(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, None]:
    """Return each filter's unit, the integers, and no factors."""
    unit = np.maximum(np.abs(weight).max(axis=(1, 2, 3)), 1e-20) / np.float32(127)
    return unit, _rounded(weight / unit[:, None, None, None], np.ones_like(weight)), None


def _for_short_sums(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_for_wide_sums`, with each sum's steps as fine as no input can overflow."""
    padded = np.pad(weight.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -weight.shape[1] % 4)])
    # The low pairs of four words share one sum, and their high pairs another.
    members = np.float32(np.arange(16)[:, None] // 2 % 2 == (0, 1))
    runs = padded.reshape(len(weight), -1, 16)
    steps = (np.abs(runs) @ members + np.abs(runs @ members)) / np.float32(2 * _SHORT_SUM_LIMIT)
    unit = np.maximum(steps.max(axis=(1, 2)), 1e-20) / np.float32(_LARGEST_FACTOR)
    factors = np.ceil(steps / unit[:, None, None]).clip(1, _LARGEST_FACTOR).astype(np.int16)
    integers = _rounded(weight / unit[:, None, None, None], _by_weight(factors, weight.shape))
    return unit, integers, factors


def _by_weight(factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    spread = factors.astype(np.float32)[..., np.arange(16) // 2 % 2]
    return spread.reshape(shape[0], *shape[2:], -1)[..., : shape[1]].transpose(0, 3, 1, 2)


def _rounded(weight: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Carries each tap's error to the next. Neighbouring pixels are alike, so the errors cancel."""
    integers = np.empty(weight.shape, np.int8)
    carried = np.zeros(weight.shape[:2], np.float32)
    for row in range(weight.shape[2]):
        for column in range(weight.shape[3])[:: -1 if row % 2 else 1]:
            tap, step = weight[:, :, row, column], steps[:, :, row, column]
            rounded = np.rint(tap / step + (carried / step).clip(-0.5, 0.5)).clip(-127, 127)
            integers[:, :, row, column] = rounded
            carried += tap - rounded * step
    return integers


def _steps(ceiling: np.ndarray) -> np.ndarray:
    lowest = max(_LOWEST_CEILING_SHARE * float(ceiling.max()), 1e-6)
    return np.maximum(ceiling, lowest) * np.float32(_HEADROOM / 255)

"""A plan in 8-bit integers: unsigned activations and signed weights, each scaled by channel.

VNNI and Arm sum products in 32 bits. Without VNNI, `vpmaddubsw` multiplies bytes and adds them in
pairs, and four of its results are added in 16 bits before they are widened. So a run of 16 weights
feeds two 16-bit sums: one takes the low pair of each of its four words, and one the high pair.
Each sum's weights are made small enough for it, and a whole factor makes up for that.
"""

from typing import NamedTuple

import numpy as np

from facedet_fast.graph.folding import Plan, check_finite
from facedet_fast.graph.image_graph import Graph
from facedet_fast.graph.nodes import IMAGE, Conv

# A channel that was nearly silent in calibration may not be on other photographs. A finer scale
# for it would also make the weights that read it coarser.
_LOWEST_SHARE_OF_MAX = 0.5
# Clipping an activation costs far more than a coarser scale does.
_HEADROOM = 1.4

_RUN = 16
_SUM_OF_WEIGHT = np.array([0, 0, 1, 1] * 4)  # which of its run's two sums each weight feeds
# A sum cannot overflow if 255 * (the total of its positive weights) < 2**15, and likewise for the
# negative ones. So each total may be 128, less one for rounding each of the eight weights.
_SHORT_SUM_LIMIT = 128 - 8
_LARGEST_FACTOR = 16
# Of one filter, so that 32 bits hold its sum: each eight weights add up to 2**15 times a factor.
_MOST_WEIGHTS = 8 * 2**31 // (2**15 * _LARGEST_FACTOR)


class Quantized(NamedTuple):
    """A node's result, in its own scale, is `sum * scale + bias + residual * residual_scale`."""

    weight: np.ndarray  # int8 [outputs,kernel,kernel,inputs]
    bias: np.ndarray
    scale: np.ndarray
    residual_scale: np.ndarray | None
    factors: np.ndarray | None  # for 16-bit sums: int16 [outputs,runs,2]


def can_quantize(graph: Graph) -> bool:
    """Whether the activations are unsigned, they and the stem fill whole runs, and sums fit."""
    if not graph.nodes[0].kernel == graph.nodes[0].stride == 4:
        return False
    for node in graph.nodes:
        if not isinstance(node, Conv):
            return False
        if node.kernel**2 * graph.grids[node.input].channels > _MOST_WEIGHTS:
            return False
        if node.name in graph.outputs:
            if node.activation:
                return False
        elif node.activation != "relu" or node.channels % _RUN:
            return False
    return True


def with_rgbx_stem(plan: Plan) -> Plan:
    """Return the plan with zero weights for a fourth channel of the image, as the CPU reads it."""
    name = plan.graph.nodes[0].name
    stem = plan.folded[name]
    weight = np.concatenate([stem.weight, np.zeros_like(stem.weight[..., :1])], axis=-1)
    return Plan(plan.graph, plan.folded | {name: stem._replace(weight=weight)})


@np.errstate(all="ignore")  # what is not finite is reported by name
def quantize(plan: Plan, sum_bits: int) -> dict[str, Quantized]:
    """Return each node by name, for sums of 32 or 16 bits. The first reads RGBX bytes as they are.

    `plan` must be one that `can_quantize` accepts, from `with_rgbx_stem`.
    """
    graph, quantized = plan.graph, {}
    scales = {IMAGE: np.full(4, 1 / graph.pixel_scale, np.float32)}
    for node in graph.nodes:
        assert isinstance(node, Conv)
        weight, bias, activation_max = plan.folded[node.name]
        weight = weight * scales[node.input]
        unit, integers, factors = (_for_wide_sums if sum_bits == 32 else _for_short_sums)(weight)
        if node.input == IMAGE:
            totals = whole_weight(integers, factors).sum(axis=(1, 2, 3), dtype=np.float32)
            bias = bias - graph.pixel_mean * unit * totals
        scale = np.ones_like(bias) if activation_max is None else _byte_scale(activation_max)
        scales[node.name] = scale
        quantized[node.name] = Quantized(
            integers,
            bias=check_finite(node.name, bias / scale),
            scale=check_finite(node.name, unit / scale),
            residual_scale=scales[node.residual] / scale if node.residual else None,
            factors=factors,
        )
    return quantized


def whole_weight(weight: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
    """Return a node's integers times their factors."""
    return weight if factors is None else weight * _by_weight(factors, weight.shape)


def _for_wide_sums(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, None]:
    """Return the value of a 1 in each filter, the integers, and no factors. Spoils `weight`."""
    unit = np.maximum(np.abs(weight).max(axis=(1, 2, 3)), 1e-20) / np.float32(127)
    weight /= unit[:, None, None, None]
    return unit, _rounded(weight, np.ones((1, *weight.shape[1:3], 1), np.float32)), None


def _for_short_sums(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_for_wide_sums`, with the least factors that keep each sum within its limit."""
    runs, by_sum = (
        weight.reshape(len(weight), -1, _RUN),
        np.eye(2, dtype=np.float32)[_SUM_OF_WEIGHT],
    )
    # The larger of the positive and the negative total is (sum of |w| + |sum of w|) / 2.
    doubled_totals = np.abs(runs) @ by_sum + np.abs(runs @ by_sum)
    finest_units = doubled_totals / np.float32(2 * _SHORT_SUM_LIMIT)
    unit = np.maximum(finest_units.max(axis=(1, 2)), 1e-20) / np.float32(_LARGEST_FACTOR)
    factors = np.ceil(finest_units / unit[:, None, None]).clip(1, _LARGEST_FACTOR).astype(np.int16)
    weight /= unit[:, None, None, None]
    return unit, _rounded(weight, _by_weight(factors, weight.shape)), factors


def _by_weight(factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return factors.astype(np.float32).take(_SUM_OF_WEIGHT, axis=-1).reshape(shape)


def _rounded(weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Carries each tap's error to the next. Neighbouring pixels are alike, so the errors cancel."""
    outputs, rows, columns, inputs = weight.shape
    integers = np.empty(weight.shape, np.int8)
    carried = np.zeros((outputs, inputs), np.float32)
    for row in range(rows):
        back_and_forth = reversed(range(columns)) if row % 2 else range(columns)
        for column in back_and_forth:
            tap, factor = weight[:, row, column], factors[:, row, column]
            rounded = np.rint(tap / factor + (carried / factor).clip(-0.5, 0.5)).clip(-127, 127)
            integers[:, row, column] = rounded
            carried += tap - rounded * factor
    return integers


def _byte_scale(activation_max: np.ndarray) -> np.ndarray:
    """The value of a 1 in each channel's bytes."""
    lowest = max(_LOWEST_SHARE_OF_MAX * float(activation_max.max()), 1e-6)
    return np.maximum(activation_max, lowest) * np.float32(_HEADROOM / 255)

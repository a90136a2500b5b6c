"""A trained network as the kernels run it: each convolution with its BatchNorm folded in."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from facedet_fast.graph.image_graph import Graph
from facedet_fast.graph.nodes import Conv

# The last part of the name of a ReLU's tensor of calibration maxima, which int8 needs.
ACTIVATION_MAX = "activation_max"
_NORM_EPSILON = 1e-5


class Folded(NamedTuple):
    """One convolution's parameters, in float32."""

    weight: np.ndarray  # [outputs,kernel,kernel,inputs]
    bias: np.ndarray  # [outputs]
    activation_max: np.ndarray | None  # after a ReLU, the highest value seen in each channel


class Plan(NamedTuple):
    """A graph, and the parameters of each of its convolutions by name."""

    graph: Graph
    folded: dict[str, Folded]


def fold(graph: Graph, tensors: Mapping[str, np.ndarray], prefix: str = "") -> Plan:
    """Return the plan of a graph and the tensors that `GraphModule.export` gave.

    Their names in `tensors` start with `prefix`.

    Raises:
        ValueError: a tensor is missing, has the wrong shape, or is not finite.
    """
    with np.errstate(all="ignore"):  # what is not finite is reported by name
        folded = {
            node.name: _fold(node, graph.grids[node.input].channels, tensors, prefix)
            for node in graph.nodes
            if isinstance(node, Conv)
        }
    return Plan(graph, folded)


def _fold(node: Conv, inputs: int, tensors: Mapping[str, np.ndarray], prefix: str) -> Folded:
    own = prefix + node.name

    def stored(part: str, *filter_shape: int) -> np.ndarray:
        name, shape = f"{own}.{part}", (node.channels, *filter_shape)
        if name not in tensors:
            raise ValueError(f"tensor {name!r} is missing")
        if tensors[name].shape != shape:
            raise ValueError(f"tensor {name!r} has shape {tensors[name].shape}, not {shape}")
        return tensors[name]

    def per_channel(part: str) -> np.ndarray:
        return check_finite(f"{own}.{part}", stored(part).astype(np.float32))

    weight = stored("conv.weight", inputs, node.kernel, node.kernel)
    weight = weight.transpose(0, 2, 3, 1).astype(np.float32, order="C")
    if node.batch_norm:
        parts = "running_mean", "running_var", "weight", "bias"
        mean, variance, gain, shift = (per_channel(f"norm.{part}") for part in parts)
        scale, bias = batch_norm_affine(mean, variance, gain, shift, _NORM_EPSILON)
        weight = scale_filters(weight, scale)
    else:
        bias = per_channel("conv.bias")
    activation_max = per_channel(ACTIVATION_MAX) if node.activation == "relu" else None
    return Folded(check_finite(own, weight), check_finite(own, bias), activation_max)


def batch_norm_affine(
    mean: np.ndarray, variance: np.ndarray, gain: np.ndarray, shift: np.ndarray, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the bias of each channel that a BatchNorm in eval mode amounts to."""
    scale = gain / np.sqrt(variance + epsilon)
    return scale, shift - mean * scale


def scale_filters(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return `weight` [outputs,...] times each output's scale."""
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))


def check_finite(name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, or raise a ValueError that names them."""
    if not np.isfinite(values).all():
        raise ValueError(f"the numbers of {name!r} are not all finite")
    return values

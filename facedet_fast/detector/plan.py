"""A single-stage network as the kernels run it: layers with BatchNorm folded in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from facedet_fast.detector.layers import (
    FACE_HEIGHTS,
    HEAD_CHANNELS,
    IMAGE,
    Grid,
    Layer,
    LayerKind,
    grids,
)
from facedet_fast.detector.weights import Weights

_NORM_EPSILON = 1e-5


class Folded(NamedTuple):
    weight: np.ndarray  # float32 [outputs,inputs,kernel,kernel]
    bias: np.ndarray  # float32 [outputs]
    ceiling: np.ndarray | None  # after a ReLU, the highest value seen in each channel


@dataclass(frozen=True, eq=False)
class Plan:
    """`folded` has an entry for every layer but the pools."""

    layers: list[Layer]
    grids: dict[str, Grid]
    folded: dict[str, Folded]

    @classmethod
    def of(cls, listed: Sequence[Mapping[str, Any]], tensors: Mapping[str, np.ndarray]) -> Self:
        """Build the plan of a weights file's list of layers and its tensors."""
        layers = [Layer(**fields) for fields in listed]
        plan = cls(layers, grids(layers), {})
        for layer in layers:
            plan._check(layer)
            if layer.kind != "pool":
                plan.folded[layer.name] = _fold(layer, plan.grids[layer.source].channels, tensors)
        if not plan.heads:
            raise ValueError("the network has no head")
        return plan

    @classmethod
    def of_weights(cls, weights: Weights) -> Self:
        try:
            return cls.of(weights.header["layers"], weights.tensors)
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            raise weights.misfit(error) from error

    @property
    def heads(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.kind == "head"]

    def enlarges_shortcut(self, layer: Layer) -> bool:
        """Whether the layer's shortcut has half its resolution."""
        return self.grids[layer.shortcut or layer.name].stride != self.grids[layer.name].stride

    def _check(self, layer: Layer) -> None:
        channels, stride, _ = self.grids[layer.name]
        shortcut = self.grids[layer.shortcut or layer.name]
        if (
            layer.kind not in get_args(LayerKind)
            or (layer.source == IMAGE) != (layer is self.layers[0])
            or (shortcut.channels != channels or shortcut.stride not in (stride, 2 * stride))
            or (layer.shortcut and layer.kind in ("head", "pool"))
            or (layer.kind == "head" and (channels != HEAD_CHANNELS or stride not in FACE_HEIGHTS))
        ):
            raise ValueError(f"layer {layer.name!r} cannot be run")


def _fold(layer: Layer, inputs: int, tensors: Mapping[str, np.ndarray]) -> Folded:
    def tensor(name: str, *shape: int) -> np.ndarray:
        value = tensors[f"{layer.name}.{name}"].astype(np.float32)
        if value.shape != (layer.channels, *shape) or not np.isfinite(value).all():
            raise ValueError(f"{layer.name}.{name} is not finite, or has the wrong shape")
        return value

    weight = tensor("conv.weight", inputs, layer.kernel, layer.kernel)
    if layer.kind == "head":
        return Folded(weight, tensor("conv.bias"), None)
    scale = tensor("norm.weight") / np.sqrt(tensor("norm.running_var") + _NORM_EPSILON)
    weight *= scale[:, None, None, None]
    bias = tensor("norm.bias") - tensor("norm.running_mean") * scale
    return Folded(weight, bias, tensor("ceiling") if layer.kind == "relu" else None)

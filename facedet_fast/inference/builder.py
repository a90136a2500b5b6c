"""Collects the calls of a trace that will be one native run, as the nodes of a `TensorGraph`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from facedet_fast.capture.operations import name_of
from facedet_fast.graph.fusion import fuse
from facedet_fast.graph.nodes import Affine, Input, Node, ScaleChannels, inputs_of, output_channels
from facedet_fast.graph.tensor_graph import Parameters, TensorGraph, TensorPlan
from facedet_fast.inference.layouts import LayoutRule, element_wise


class Unsupported(Exception):
    """A call stays in torch. The message says why."""


class Feature(NamedTuple):
    """A tensor of the trace that is the result of a node of the graph."""

    name: str
    channels: int
    is_pixel: bool = False  # it is known to be 1x1
    is_flat: bool = False  # it is one pixel, and torch sees it as [B,C]


class RunBuilder:
    """One run.

    Args:
        earlier: what the runs before it knew of their tensors. It adds its own.
    """

    def __init__(self, earlier: dict[fx.Node, Feature]) -> None:
        self.earlier = earlier
        self.values: dict[fx.Node, Any] = {}  # of the calls: a Feature, or what a rule makes up
        # Calls that return a view or a size. If something outside needs one, torch makes it.
        self.views: set[fx.Node] = set()
        self.inputs: dict[fx.Node, Feature] = {}
        self.nodes: dict[str, Node] = {}
        self.layouts: dict[str, LayoutRule] = {}
        self.device: torch.device | None = None
        self._channels: dict[str, int] = {}
        self._parameters: dict[str, Parameters] = {}

    def feature(self, argument: Any) -> Feature:
        """Return a call's argument as a node's result, making it an input of the run if needed."""
        if not isinstance(argument, fx.Node) or argument.op == "get_attr":
            raise Unsupported("its input is a constant")
        if argument in self.values:
            if not isinstance(self.values[argument], Feature):
                raise Unsupported("its input is computed by torch")
            return self.values[argument]
        if argument not in self.inputs:
            known = self.earlier.get(argument) or Feature("", _channels_read_from(argument))
            if known.is_flat or not known.channels:
                raise Unsupported("its input is computed by torch")
            self.inputs[argument] = known._replace(name=argument.name)
            self.nodes[argument.name] = Input(argument.name, known.channels)
            self._channels[argument.name] = known.channels
        return self.inputs[argument]

    def image(self, argument: Any) -> Feature:
        """As `feature`, for a call that needs [B,C,H,W]."""
        feature = self.feature(argument)
        if feature.is_flat:
            raise Unsupported("its input is not [B,C,H,W]")
        return feature

    def array(self, argument: Any) -> np.ndarray:
        """Return the values of a call's constant argument."""
        tensor = constant_of(argument)
        if tensor is None:
            raise Unsupported("its weights depend on the input")
        is_dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
        if not is_dense or tensor.dtype != torch.float32:
            raise Unsupported("its weights are not plain float32")
        if tensor.device.type not in ("cpu", "cuda") or self.device not in (None, tensor.device):
            raise Unsupported(f"its weights are on {tensor.device}")
        self.device = tensor.device
        return tensor.detach().clone().numpy(force=True)

    def add(
        self,
        node: Node,
        like: Feature,
        layout: LayoutRule | None = None,
        parameters: Parameters | None = None,
    ) -> Feature:
        """Add a node, and return its result. It has the sides and the memory format of `like`."""
        if parameters is not None:
            if not all(np.isfinite(array).all() for array in parameters):
                raise Unsupported("its weights are not all finite")
            self._parameters[node.name] = parameters
        self.nodes[node.name] = node
        if isinstance(node, Affine | ScaleChannels) and isinstance(self.nodes[like.name], Input):
            layout = (element_wise(like.name),)
        self.layouts[node.name] = (like.name,) if layout is None else layout
        self._channels[node.name] = output_channels(node, self._channels)
        return like._replace(name=node.name, channels=self._channels[node.name])

    def plan(self, outputs: list[str]) -> TensorPlan:
        """Return the fused plan of the nodes that `outputs` need."""
        needed = set(outputs)
        for node in reversed(self.nodes.values()):
            if node.name in needed:
                needed.update(inputs_of(node))
        nodes = tuple(node for node in self.nodes.values() if node.name in needed)
        return fuse(TensorPlan(TensorGraph(nodes, tuple(outputs)), self._parameters))


def constant_of(argument: Any) -> Tensor | None:
    """The tensor that an argument always is, if any."""
    return argument.meta.get("value") if isinstance(argument, fx.Node) else None


def _channels_read_from(tensor: fx.Node) -> int:
    """The channels that a convolution or BatchNorm expects a tensor to have, or else 0."""
    for call in tensor.users:
        if call.op != "call_function" or len(call.args) < 2 or call.args[0] is not tensor:
            continue
        name, weight = name_of(call), constant_of(call.args[1])
        if name == "conv2d" and weight is not None and weight.ndim == 4:
            groups: Any = call.args[6] if len(call.args) > 6 else call.kwargs.get("groups", 1)
            return weight.shape[1] * groups if isinstance(groups, int) else 0
        if name == "batch_norm" and weight is not None and tensor.meta["rank"] == 4:
            return weight.numel()
        if name == "pad" and len(call.args[1:]) and tensor.meta["rank"] == 4:
            return _channels_read_from(call)
    return 0

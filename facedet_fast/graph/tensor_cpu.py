"""A plan of tensors on the CPU: one native call runs every node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from facedet_fast import _core
from facedet_fast.graph import nodes
from facedet_fast.graph.tensor_graph import TensorPlan
from facedet_fast.ops.arrays import Array
from facedet_fast.ops.backends.cpu import ACTIVATIONS, as_buffer
from facedet_fast.ops.runtime import get_num_threads

# In the order of their enum in csrc/problems.h.
_ACTIVATIONS = (*ACTIVATIONS, "hardsigmoid", "gelu")


class CpuTensorNetwork:
    """Holds a plan's weights, packed for the instruction set that is active when it is made."""

    def __init__(self, plan: TensorPlan) -> None:
        self._names = [node.name for node in plan.graph.nodes]
        position = {name: nth for nth, name in enumerate(self._names)}
        layers = [_native_layer(node, plan, position) for node in plan.graph.nodes]
        self._native = _core.TensorNetwork(layers=layers)

    def sizes(self, rows: Mapping[str, int], columns: Mapping[str, int]) -> Any:
        """Return what `run` needs to know of one shape, from the graph's `sides`."""
        return self._native.sizes(
            rows=[rows[name] for name in self._names],
            columns=[columns[name] for name in self._names],
        )

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Any) -> None:
        """Fill `outputs`. All are float32 [B,C,H,W], of any strides."""
        sources, targets = list(map(as_buffer, inputs)), list(map(as_buffer, outputs))
        self._native.run(sources, targets, sizes, get_num_threads())


def _native_layer(node: nodes.Node, plan: TensorPlan, position: dict[str, int]) -> _core.Layer:
    layer, channels = _core.Layer, plan.graph.channels[node.name]
    if isinstance(node, nodes.Input):
        return layer.input(channels=channels)
    fields: dict[str, Any] = {"is_output": node.name in plan.graph.outputs}
    if isinstance(node, nodes.GatherChannels):
        parts = [(position[name], first, length) for name, first, length in node.parts]
        return layer.gather_channels(parts=parts, **fields)
    fields["input"] = position[node.input]
    if isinstance(node, nodes.PermuteChannels):
        return layer.permute_channels(order=np.array(node.order, np.int32), **fields)

    fields["channels"] = channels
    if isinstance(node, nodes.WindowNode):
        window = nodes.window_of(node)
        fields |= {"kernel": window.kernel, "stride": window.stride, "padding": window.padding[:2]}
    if isinstance(node, nodes.Conv | nodes.Affine):
        fields |= {
            "activation": _ACTIVATIONS.index(node.activation),
            "slope": node.slope,
            "residual": position[node.residual] if node.residual else None,
        }
    match node:
        case nodes.Conv():
            weight, bias = plan.parameters[node.name]
            return layer.conv(
                weight=weight,
                bias=bias,
                dilation=window.dilation,
                groups=node.groups,
                residual_after_activation=node.residual_after_activation,
                **fields,
            )
        case nodes.Affine():
            scale, shift = plan.parameters.get(node.name, (None, None))
            return layer.affine(scale=scale, bias=shift, **fields)
        case nodes.MaxPool():
            return layer.max_pool(**fields)
        case nodes.AveragePool():
            return layer.average_pool(count_padding=node.count_padding, **fields)
        case nodes.GlobalAveragePool():
            return layer.global_average_pool(**fields)
        case nodes.ScaleChannels():
            return layer.scale_channels(gate=position[node.gate], **fields)
        case nodes.Upsample():
            return layer.upsample(factor=node.factor, **fields)
